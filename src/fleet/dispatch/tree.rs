//! The tunnel back end: seals a request and sends it down the tree, and pairs each cluster with its one answer.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};

use super::{Payload, PendingAnswer, not_leader, not_sent};
use crate::{
    admission::Owner,
    channel::{ClusterMessage, Down, LinkId},
    fleet::{Registry, registry::Way},
    identity::{random, unix_now},
    limits::transfer_time,
    message::{
        ClusterName, Code, Kind, Route, message_id,
        payload::{NoAnswer, Path},
        sealed::WrappedKey,
    },
    net::Address,
    pipe::Hold,
    seal::{Addressee, AnswerKey, Rejections, RootSeal, SealedBody, read_answer},
};

/// The root has no link up, so all that it sends down comes from this one.
const LINK: LinkId = LinkId(0);
/// How long a sealed message is good for, beyond the time that its sender waits or that a slow link needs for it.
const LIFETIME_MARGIN: Duration = Duration::from_secs(120);

type Waiters = HashMap<ClusterName, oneshot::Sender<ClusterMessage>>;

#[derive(Clone)]
pub struct Tree(Arc<Shared>);

struct Shared {
    down: mpsc::Sender<Down>,
    registry: Registry,
    sequence: AtomicU64,
    /// Who has yet to answer each request.
    waiting: Mutex<HashMap<u64, Waiters>>,
    seal: Mutex<RootSeal>,
    rejections: Rejections,
}

/// Room for one message in `edge_to_cluster`.
pub struct Slot<'a>(&'a Tree, mpsc::Permit<'a, Down>);

/// Shared by the replies to one request. When the last is dropped, whoever has not answered is told to stop.
struct CancelGuard(Tree, u64);

impl Drop for CancelGuard {
    fn drop(&mut self) {
        let Self(tree, id) = self;
        let unanswered = tree.0.waiting.lock().remove(id);
        if unanswered.is_some_and(|unanswered| !unanswered.is_empty()) {
            tree.post(ClusterMessage::cancel(*id), None);
        }
    }
}

/// The sites that one request is for, by the kind of message that they need.
#[derive(Default)]
pub struct Targets {
    unsealed: Vec<ClusterName>,
    sealed: Vec<Addressee>,
    below_older_relays: Vec<Addressee>,
}

impl Targets {
    pub fn push(&mut self, name: ClusterName, way: Way) {
        match way.seal_key {
            None => self.unsealed.push(name),
            Some(key) if way.has_older_relay => self.below_older_relays.push(Addressee { name, key }),
            Some(key) => self.sealed.push(Addressee { name, key }),
        }
    }
}

impl Tree {
    pub async fn attach(
        down: mpsc::Sender<Down>,
        address: Option<Address>,
        registry: Registry,
        seal: RootSeal,
        rejections: Rejections,
    ) -> Self {
        let path = Path { names: vec![ClusterName::root()], address, ..Path::default() };
        for item in [Down::Attached(LINK), Down::Path(path)] {
            let _ = down.send(item).await;
        }
        // The sequence starts at random, as relays may still hold requests of an earlier term.
        let (sequence, waiting, seal) = (u64::from_le_bytes(random()).into(), Mutex::default(), Mutex::new(seal));
        let tree = Self(Arc::new(Shared { down, registry, sequence, waiting, seal, rejections }));
        tree.0.registry.term().spawn(tree.clone().forget_removed());
        tree
    }

    async fn forget_removed(self) {
        let mut changes = self.0.registry.subscribe();
        loop {
            let removed = changes.next().await.into_iter().filter(|name| self.0.registry.backend(name).is_none());
            removed.for_each(|name| self.0.seal.lock().forget(&name));
        }
    }

    pub fn new_id(&self, owner: &Owner) -> u64 {
        message_id(owner, self.0.sequence.fetch_add(1, Ordering::Relaxed))
    }

    /// `None` if this root no longer leads. That is checked after the wait, so use the slot without waiting again.
    pub async fn reserve(&self) -> Option<Slot<'_>> {
        let permit = self.0.down.reserve().await.ok()?;
        self.0.registry.term().leads().is_ok().then_some(Slot(self, permit))
    }

    pub fn post(&self, message: ClusterMessage, hold: Option<Hold>) {
        if let Err(TrySendError::Full(item)) = self.0.down.try_send(Down::Message(LINK, message)) {
            let down = self.0.down.clone();
            self.0.registry.term().spawn(async move {
                let _ = down.send(item).await;
                drop(hold);
            });
        }
    }

    pub fn deliver(&self, mut answer: ClusterMessage) {
        // A slow client must not hold a link's credit.
        answer.hold = None;
        let Route::Answer(names) = &answer.head.route else { return };
        let mut waiting = self.0.waiting.lock();
        let Some(waiters) = waiting.get_mut(&answer.head.id) else { return };
        if let [name] = &names[..] {
            if let Some(waiter) = waiters.remove(name) {
                let _ = waiter.send(answer);
            }
            return;
        }
        let failure = answer.read().ok().filter(|_| answer.head.kind == Kind::NO_ANSWER);
        let failure = failure
            .unwrap_or_else(|| NoAnswer::unknown(Code::PROTOCOL, "a relay gave one answer for several clusters"));
        for waiter in names.iter().filter_map(|name| waiters.remove(name)) {
            let mut copy = ClusterMessage::new(Kind::NO_ANSWER, answer.head.id, Route::Answer(Vec::new()), &failure);
            (copy.head.hops, copy.child) = (answer.head.hops, answer.child.clone());
            let _ = waiter.send(copy);
        }
    }

    /// Opens a report from `site`, or refuses it. Control messages are passed as they are.
    pub fn open_report(&self, site: &ClusterName, mut report: ClusterMessage) -> Option<ClusterMessage> {
        if report.head.kind.is_control() {
            return Some(report);
        }
        let key = self.0.registry.read().get(site).filter(|record| record.offline.is_none())?.seal_key;
        let opened = self.0.seal.lock().open_report(site, key, &mut report, unix_now());
        match opened {
            Ok(()) => return Some(report),
            Err(rejection) => self.0.rejections.refuse(rejection, "a report", site, report),
        };
        None
    }

    pub fn close(&self) {
        self.0.waiting.lock().clear();
    }

    async fn await_answer(
        guard: Arc<CancelGuard>,
        name: ClusterName,
        key: Option<AnswerKey>,
        answer: oneshot::Receiver<ClusterMessage>,
    ) -> Result<ClusterMessage, NoAnswer> {
        let answer = answer.await.map_err(|_| NoAnswer::maybe_run(not_leader()))?;
        let Shared { registry, rejections, .. } = &*guard.0.0;
        read_answer(&name, key, answer, rejections, || registry.read().path(&name).into_iter().cloned().collect())
    }
}

fn expiry(timeout: Option<Duration>, payload_bytes: usize) -> Duration {
    unix_now() + timeout.unwrap_or_default().max(transfer_time(payload_bytes)) + LIFETIME_MARGIN
}

impl Slot<'_> {
    pub fn notice(self, notice: ClusterMessage, name: &ClusterName, way: Way) {
        let Self(Tree(tree), permit) = self;
        let Some(key) = way.seal_key else { return permit.send(Down::Message(LINK, notice)) };
        let (body, target) = (SealedBody::new(&notice.payload), Addressee { name: name.clone(), key });
        let expires = expiry(None, notice.payload.len());
        let sealed = tree.seal.lock().seal_notice(notice, &body, &target, &way.first_hop, expires);
        permit.send(Down::Message(LINK, sealed));
    }

    /// Gives one reply for each target. `timeout` is how long the caller waits for them, if it knows.
    pub async fn request(
        self,
        owner: &Owner,
        kind: Kind,
        payload: &mut Payload,
        targets: Targets,
        timeout: Option<Duration>,
    ) -> Vec<(ClusterName, PendingAnswer)> {
        let Targets { unsealed, mut sealed, below_older_relays } = targets;
        let (tree, bytes, mut slot, mut replies) = (self.0, payload.len(), Some(self), Vec::new());
        if let Some(slot) = slot.take_if(|_| !unsealed.is_empty()) {
            let route = Route::Request(unsealed.clone());
            let request = ClusterMessage::raw(kind, tree.new_id(owner), route, payload.plain());
            replies.extend(slot.send(request, unsealed.into_iter().map(|name| (name, None))));
        }
        // An older relay passes every key of a message to each target. With no more bytes of keys than of body in one,
        // no link carries much over twice what it must.
        let key_bytes =
            WrappedKey::MAX_BYTES + below_older_relays.iter().map(|it| it.name.as_str().len()).max().unwrap_or(0);
        let body_bytes = if below_older_relays.is_empty() { 0 } else { payload.sealed().ciphertext.len() };
        let mut groups = below_older_relays.chunks((body_bytes / key_bytes).max(1));
        sealed.extend(groups.next().into_iter().flatten().cloned());
        for group in [&sealed[..]].into_iter().chain(groups).filter(|group| !group.is_empty()) {
            let (body, names) = (payload.sealed(), group.iter().map(|target| target.name.clone()));
            let Some(slot) = (if slot.is_some() { slot.take() } else { tree.reserve().await }) else {
                replies.extend(names.map(|name| not_sent(name, not_leader())));
                continue;
            };
            let (id, expires) = (tree.new_id(owner), expiry(timeout, bytes));
            let (request, keys) = tree.0.seal.lock().seal_request(kind, id, body, group, expires);
            replies.extend(slot.send(request, names.zip(keys.into_iter().map(Some))));
        }
        replies
    }

    fn send(
        self,
        request: ClusterMessage,
        targets: impl Iterator<Item = (ClusterName, Option<AnswerKey>)>,
    ) -> Vec<(ClusterName, PendingAnswer)> {
        let (Self(tree, permit), id, mut waiters) = (self, request.head.id, Waiters::new());
        let guard = Arc::new(CancelGuard(tree.clone(), id));
        let replies = Vec::from_iter(targets.map(|(name, key)| {
            let (sender, receiver) = oneshot::channel();
            waiters.insert(name.clone(), sender);
            (name.clone(), Tree::await_answer(guard.clone(), name, key, receiver).boxed())
        }));
        tree.0.waiting.lock().insert(id, waiters);
        permit.send(Down::Message(LINK, request));
        replies
    }
}
