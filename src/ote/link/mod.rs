//! A link that carries OTE-Stack's messages, over a websocket or over a stream through the tree.
//!
//! Its task reads and writes independently. An owner that stops receiving holds up only its own peer.

mod handshake;
mod rate;
pub mod stream;
mod websocket;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

pub use self::{
    handshake::{Dialled, Incoming, dial, identify},
    rate::Pacer,
    websocket::KeepAlive,
};
use super::{
    budgets::{Account, SHORT_MESSAGE_BYTES},
    wire::{MAX_MESSAGE_BYTES, Message},
};
use crate::{
    admission::Permit,
    limits::{KIB, MIB},
    message::{Code, Reason},
};

/// What may wait for one peer: the largest message and as much again. Unlike the process's budget, it counts a body
/// that other links share in full, so that one slow peer cannot keep all of those alive.
const MAX_QUEUED_KIB: usize = 2 * MAX_MESSAGE_BYTES / KIB;

/// Dropping it closes the link.
pub struct Link {
    inbox: mpsc::Receiver<Result<Message, Reason>>,
    outbox: Outbox,
    closing: oneshot::Sender<Reason>,
}

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<Queued>,
    queued_kib: Arc<Semaphore>,
    account: Account,
}

type Queued = (Message, (OwnedSemaphorePermit, Permit));
type Inbox = mpsc::Sender<Result<Message, Reason>>;
type Queue = mpsc::UnboundedReceiver<Queued>;

/// The task's side of a [`Link`].
struct LinkEnds {
    inbox: Inbox,
    queue: Queue,
    closing: oneshot::Receiver<Reason>,
}

pub fn ended() -> Reason {
    Reason::new(Code::CONNECTION_LOST, "the plain link has ended")
}

impl Link {
    fn new(account: Account) -> (Self, LinkEnds) {
        let ((inbox, received), (queued, queue)) = (mpsc::channel(1), mpsc::unbounded_channel());
        let (close, closing) = oneshot::channel();
        let outbox = Outbox { queue: queued, queued_kib: Arc::new(Semaphore::new(MAX_QUEUED_KIB)), account };
        (Self { inbox: received, outbox, closing: close }, LinkEnds { inbox, queue, closing })
    }

    /// The next message, or why the link has ended. Safe to cancel.
    pub async fn recv(&mut self) -> Result<Message, Reason> {
        self.inbox.recv().await.unwrap_or_else(|| Err(ended()))
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Ends the link, and tells the peer why.
    pub fn close(self, reason: Reason) {
        let _ = self.closing.send(reason);
    }

    /// Passes messages both ways until either link ends, and closes the other for the same reason.
    pub async fn splice(mut self, mut other: Self) -> Reason {
        async fn pass(from: &mut Link, to: Outbox) -> Reason {
            loop {
                match from.recv().await {
                    // A send fails only on a link that has ended, whose `recv` then gives the reason.
                    Ok(message) => drop(to.send(message).await),
                    Err(reason) => return reason,
                }
            }
        }
        let (back, forth) = (self.outbox.clone(), other.outbox.clone());
        let reason = tokio::select! {
            reason = pass(&mut self, forth) => reason,
            reason = pass(&mut other, back) => reason,
        };
        self.close(reason.clone());
        other.close(reason.clone());
        reason
    }
}

/// What a message counts for in its link's queue, in KiB, and in the process's budget, in bytes.
///
/// A long body that has other owners carries its own permit, from the link that it came over or from the code that
/// sends it to many links. So the process counts it once.
fn weights(Message { head, body }: &Message) -> (u32, usize) {
    let is_counted = body.len() > SHORT_MESSAGE_BYTES && !body.is_unique();
    let kib = ((head.selector.len() + body.len()) / KIB + 1).min(MAX_QUEUED_KIB);
    (kib as u32, KIB + head.selector.len() + if is_counted { 0 } else { body.len() })
}

impl Outbox {
    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Never waits. An error means that the message has not left.
    pub fn try_send(&self, message: Message) -> Result<(), Reason> {
        let ((kib, bytes), Account { budgets, owner }) = (weights(&message), &self.account);
        let place = self.queued_kib.clone().try_acquire_many_owned(kib).map_err(|_| {
            let limit = MAX_QUEUED_KIB * KIB / MIB;
            Reason::new(Code::OVERLOADED, format!("{limit} MiB already wait for a slow plain link; try again later"))
        })?;
        let memory = budgets.outgoing.try_acquire(owner, bytes)?;
        self.queue.send((message, (place, memory))).map_err(|_| ended())
    }

    pub async fn send(&self, message: Message) -> Result<(), Reason> {
        let ((kib, bytes), Account { budgets, owner }) = (weights(&message), &self.account);
        let place = self.queued_kib.clone().acquire_many_owned(kib).await.map_err(|_| ended())?;
        let memory = budgets.outgoing.acquire(owner, bytes).await;
        self.queue.send((message, (place, memory))).map_err(|_| ended())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ote::{Budgets, wire::Head};

    #[test]
    fn what_waits_for_one_peer_has_64_mib() {
        let (link, mut ends) = Link::new(Budgets::new().of_peer("a"));
        let message = Message { head: Default::default(), body: vec![0; MIB - 1].into() };
        let send = || link.outbox().try_send(message.clone());
        (0..64).for_each(|_| send().unwrap());
        assert!(send().unwrap_err().to_string().contains("64 MiB"));
        drop(ends.queue.try_recv().unwrap());
        send().unwrap();
    }

    #[test]
    fn peers_that_read_nothing_share_one_budget_and_leave_room_for_another() {
        let budgets = Budgets::new();
        let links = Vec::from_iter((0..20).map(|peer| Link::new(budgets.of_peer(&peer.to_string()))));
        let send =
            |link: &Link, bytes| link.outbox().try_send(Message { head: Head::default(), body: vec![0; bytes].into() });
        let queued: usize =
            links[1..].iter().map(|(link, _)| (0..64).filter(|_| send(link, 4 * MIB).is_ok()).count()).sum();
        assert!((32..64).contains(&queued), "{queued} messages of 4 MiB");
        send(&links[0].0, MIB).unwrap();
    }
}
