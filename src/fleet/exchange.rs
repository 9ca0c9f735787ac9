//! Sends a request down the tree, and pairs each cluster with its one answer.
//!
//! Nothing here keeps time: whoever stops waiting drops its reply, and that cancels the request at the site.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{mpsc::error::TrySendError, oneshot};

use super::{Fleet, LINK};
use crate::{
    channel::{ClusterMessage, Down},
    identity::random,
    message::{ClusterName, Code, Kind, Reason, Route, payload::NoAnswer},
    pipe::{Hold, Pipe},
};

pub type Answered = Result<ClusterMessage, NoAnswer>;
pub type Reply = BoxFuture<'static, Answered>;

pub struct Exchanges {
    next_id: AtomicU64,
    /// Who has yet to answer each request.
    waiting: Mutex<HashMap<u64, HashMap<ClusterName, oneshot::Sender<Answered>>>>,
}

impl Default for Exchanges {
    /// Ids start at random, as relays may still hold requests of an earlier term.
    fn default() -> Self {
        Self { next_id: AtomicU64::new(u64::from_le_bytes(random())), waiting: Mutex::default() }
    }
}

impl Exchanges {
    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    pub fn deliver(&self, mut message: ClusterMessage) {
        // A slow client must not hold a link's credit, nor pin the buffer that a small answer arrived in.
        message.hold = None;
        message.payload = Bytes::copy_from_slice(&message.payload);
        let Route::Answer(names) = &message.head.route else { return };
        let mut waiting = self.waiting.lock();
        let Some(waiting) = waiting.get_mut(&message.head.id) else { return };
        match (&names[..], unwrap_failure(&message)) {
            ([name], None) => drop(waiting.remove(name).map(|reply| reply.send(Ok(message)))),
            (names, failure) => {
                let shared = || NoAnswer::unknown(Code::PROTOCOL, "a relay gave one answer for several clusters");
                let failure = failure.unwrap_or_else(shared);
                for reply in names.iter().filter_map(|name| waiting.remove(name)) {
                    let _ = reply.send(Err(failure.clone()));
                }
            }
        }
    }

    pub fn clear(&self) {
        self.waiting.lock().clear();
    }
}

fn unwrap_failure(message: &ClusterMessage) -> Option<NoAnswer> {
    let unreadable = |error| NoAnswer { may_have_run: true, reason: Reason::from(error) };
    (message.head.kind == Kind::NO_ANSWER).then(|| message.read().unwrap_or_else(unreadable))
}

fn deposed(may_have_run: bool) -> NoAnswer {
    let reason = Reason::new(Code::NOT_LEADER, "this root is stopping or no longer leads; try again in a few seconds");
    NoAnswer { may_have_run, reason }
}

/// Shared by the replies to one message. When the last is gone, whoever has not answered is told to stop.
struct Open {
    fleet: Fleet,
    id: u64,
}

impl Drop for Open {
    fn drop(&mut self) {
        let unanswered = self.fleet.0.exchanges.waiting.lock().remove(&self.id);
        if unanswered.is_some_and(|unanswered| !unanswered.is_empty()) {
            self.fleet.post(ClusterMessage::cancel(self.id), None);
        }
    }
}

impl Fleet {
    /// Sends a request of any kind to one cluster. It has no deadline, and dropping it cancels.
    pub async fn ask(&self, kind: Kind, payload: Bytes, name: ClusterName) -> Answered {
        self.ask_each(kind, &payload, &[name]).await.swap_remove(0).await
    }

    /// One message for all of `names`, which must differ, and a reply for each in the same order.
    pub(super) async fn ask_each(&self, kind: Kind, payload: &Bytes, names: &[ClusterName]) -> Vec<Reply> {
        let failed = |failure| std::future::ready(Err(failure)).boxed();
        // The lease is checked after the wait for room, and nothing waits from there to the send.
        let Some(room) = self.0.down.reserve().await.ok().filter(|_| self.leads().is_ok()) else {
            return names.iter().map(|_| failed(deposed(false))).collect();
        };
        let open = Arc::new(Open { fleet: self.clone(), id: self.0.exchanges.new_id() });
        let request = |names| ClusterMessage::raw(kind, open.id, Route::Request(names), payload.clone());
        let (mut waiting, mut routed) = (HashMap::new(), Vec::new());
        let mut plain = self.ask_plain(kind, payload, names);
        let replies = names.iter().map(|name| {
            if let Some(reply) = plain.remove(name) {
                return reply;
            }
            if let Err(reason) = self.reachable(name) {
                return failed(NoAnswer { may_have_run: false, reason });
            }
            if name.is_root() {
                let (local, request) = (self.0.config.local.clone(), request(vec![name.clone()]));
                return Box::pin(async move {
                    let answer = local.answer(request).await;
                    unwrap_failure(&answer).map_or(Ok(answer), Err)
                });
            }
            if let Some(agent) = self.0.state.lock().imports.agent(name) {
                let request = request(vec![name.clone()]);
                return Box::pin(async move {
                    let answer = agent.answer(request).await?;
                    unwrap_failure(&answer).map_or(Ok(answer), Err)
                });
            }
            let ((sender, receiver), open) = (oneshot::channel(), open.clone());
            waiting.insert(name.clone(), sender);
            routed.push(name.clone());
            Box::pin(async move {
                let _open = open;
                receiver.await.unwrap_or_else(|_| Err(deposed(true)))
            })
        });
        let replies = replies.collect();
        if !routed.is_empty() {
            self.0.exchanges.waiting.lock().insert(open.id, waiting);
            room.send(Down::Message(LINK, request(routed)));
        }
        replies
    }

    /// Sends a message that needs no answer. If it cannot be sent, its stream is reset with the reason.
    pub async fn notice(&self, name: ClusterName, kind: Kind, payload: Bytes, stream: Option<Pipe>) {
        let room = self.0.down.reserve().await.ok().filter(|_| self.leads().is_ok());
        let room = match self.reachable(&name).and(room.ok_or_else(|| deposed(false).reason)) {
            Ok(room) => room,
            Err(reason) => return stream.into_iter().for_each(|stream| stream.reset(reason.clone())),
        };
        if self.is_plain(&name) {
            return stream.map_or((), |stream| self.notice_plain(name, kind, &payload, stream));
        }
        let mut message = ClusterMessage::raw(kind, self.0.exchanges.new_id(), Route::Notice(name.clone()), payload);
        message.stream = stream;
        let agent = self.0.state.lock().imports.agent(&name);
        if name.is_root() {
            self.0.config.local.notice(message);
        } else if let Some(agent) = agent {
            agent.notice(message);
        } else {
            room.send(Down::Message(LINK, message));
        }
    }

    /// Sends without waiting. `hold` is kept until there is room, which is what bounds the messages that wait.
    pub(super) fn post(&self, message: ClusterMessage, hold: Option<Hold>) {
        if let Err(TrySendError::Full(item)) = self.0.down.try_send(Down::Message(LINK, message)) {
            let down = self.0.down.clone();
            self.spawn(async move {
                let _ = down.send(item).await;
                drop(hold);
            });
        }
    }

    pub(super) fn reachable(&self, name: &ClusterName) -> Result<(), Reason> {
        let text = match self.0.state.lock().registry.get(name).map(|record| (record.since, &record.offline)) {
            Some((since, Some(reason))) => format!("{name} is offline since {since}: {reason}"),
            None if !name.is_root() => format!("{name} was removed from the fleet"),
            _ => return Ok(()),
        };
        Err(Reason::new(Code::OFFLINE, text))
    }
}
