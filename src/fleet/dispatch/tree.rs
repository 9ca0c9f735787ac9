//! The tunnel back end: sends a request down the tree, and pairs each cluster with its one answer.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{
    mpsc::{self, error::TrySendError},
    oneshot,
};

use super::{PendingAnswer, not_leader};
use crate::{
    admission::Owner,
    channel::{ClusterMessage, Down, LinkId},
    fleet::Term,
    identity::random,
    message::{
        ClusterName, Code, Kind, Route, message_id,
        payload::{NoAnswer, Path},
    },
    net::Address,
    pipe::Hold,
};

/// The root has no link up, so all that it sends down comes from this one.
const LINK: LinkId = LinkId(0);

type Waiters = HashMap<ClusterName, oneshot::Sender<Result<ClusterMessage, NoAnswer>>>;

#[derive(Clone)]
pub struct Tree(Arc<Shared>);

struct Shared {
    down: mpsc::Sender<Down>,
    term: Term,
    sequence: AtomicU64,
    /// Who has yet to answer each request.
    waiting: Mutex<HashMap<u64, Waiters>>,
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

impl Tree {
    pub async fn attach(down: mpsc::Sender<Down>, address: Option<Address>, term: Term) -> Self {
        let path = Path { names: vec![ClusterName::root()], address, ..Path::default() };
        for item in [Down::Attached(LINK), Down::Path(path)] {
            let _ = down.send(item).await;
        }
        // The sequence starts at random, as relays may still hold requests of an earlier term.
        Self(Arc::new(Shared { down, term, sequence: u64::from_le_bytes(random()).into(), waiting: Mutex::default() }))
    }

    pub fn new_id(&self, owner: &Owner) -> u64 {
        message_id(owner, self.0.sequence.fetch_add(1, Ordering::Relaxed))
    }

    /// `None` if this root no longer leads. That is checked after the wait, so use the slot without waiting again.
    pub async fn reserve(&self) -> Option<Slot<'_>> {
        let permit = self.0.down.reserve().await.ok()?;
        self.0.term.leads().is_ok().then_some(Slot(self, permit))
    }

    pub fn post(&self, message: ClusterMessage, hold: Option<Hold>) {
        if let Err(TrySendError::Full(item)) = self.0.down.try_send(Down::Message(LINK, message)) {
            let down = self.0.down.clone();
            self.0.term.spawn(async move {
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
            return drop(waiters.remove(name).map(|waiter| waiter.send(Ok(answer))));
        }
        let failure = answer.read().ok().filter(|_| answer.head.kind == Kind::NO_ANSWER);
        let failure = failure
            .unwrap_or_else(|| NoAnswer::unknown(Code::PROTOCOL, "a relay gave one answer for several clusters"));
        names.iter().filter_map(|name| waiters.remove(name)).for_each(|waiter| drop(waiter.send(Err(failure.clone()))));
    }

    pub fn close(&self) {
        self.0.waiting.lock().clear();
    }
}

impl Slot<'_> {
    pub fn send(self, message: ClusterMessage) {
        self.1.send(Down::Message(LINK, message));
    }

    pub fn request(
        self,
        owner: &Owner,
        kind: Kind,
        payload: Bytes,
        names: Vec<ClusterName>,
    ) -> Vec<(ClusterName, PendingAnswer)> {
        let (tree, id, mut waiters) = (self.0, self.0.new_id(owner), Waiters::new());
        let guard = Arc::new(CancelGuard(tree.clone(), id));
        let replies = Vec::from_iter(names.iter().map(|name| {
            let ((sender, receiver), guard) = (oneshot::channel(), guard.clone());
            waiters.insert(name.clone(), sender);
            let reply = async move {
                let _guard = guard;
                receiver.await.unwrap_or_else(|_| Err(NoAnswer { may_have_run: true, reason: not_leader() }))
            };
            (name.clone(), reply.boxed())
        }));
        if !names.is_empty() {
            tree.0.waiting.lock().insert(id, waiters);
            self.send(ClusterMessage::raw(kind, id, Route::Request(names), payload));
        }
        replies
    }
}
