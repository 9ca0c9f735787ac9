//! A link that carries OTE-Stack's messages, over a websocket or over a stream through the tree.
//!
//! Its task reads and writes independently. What waits to be written is bounded in bytes, and an owner that stops
//! receiving stops its own peer alone.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::{MAX_MESSAGE_BYTES, Message};
use crate::{
    limits::{KIB, MIB},
    message::{Code, Reason},
};

/// Room for the largest message and as much again.
const MAX_QUEUED_KIB: usize = 2 * MAX_MESSAGE_BYTES / KIB;

/// Dropping it closes the link.
pub struct Link {
    inbox: mpsc::Receiver<Result<Message, Reason>>,
    outbox: Outbox,
    closing: oneshot::Sender<Reason>,
}

#[derive(Clone)]
pub struct Outbox {
    queue: mpsc::UnboundedSender<(Message, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

pub(super) type Inbox = mpsc::Sender<Result<Message, Reason>>;
pub(super) type Queue = mpsc::UnboundedReceiver<(Message, OwnedSemaphorePermit)>;

/// The task's side of a [`Link`].
pub(super) struct Ends {
    pub inbox: Inbox,
    pub queue: Queue,
    pub closing: oneshot::Receiver<Reason>,
}

pub(super) fn ended() -> Reason {
    Reason::new(Code::CONNECTION_LOST, "the plain link has ended")
}

impl Link {
    pub(super) fn new() -> (Self, Ends) {
        let ((inbox, received), (queued, queue)) = (mpsc::channel(1), mpsc::unbounded_channel());
        let (close, closing) = oneshot::channel();
        let outbox = Outbox { queue: queued, room: Arc::new(Semaphore::new(MAX_QUEUED_KIB)) };
        (Self { inbox: received, outbox, closing: close }, Ends { inbox, queue, closing })
    }

    /// The next message, or why the link has ended. Safe to cancel.
    pub async fn recv(&mut self) -> Result<Message, Reason> {
        self.inbox.recv().await.unwrap_or_else(|| Err(ended()))
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Tells the peer why.
    pub fn close(self, reason: Reason) {
        let _ = self.closing.send(reason);
    }

    /// Passes messages both ways until either link ends, and closes the other for the same reason.
    pub async fn splice(mut self, mut other: Self) -> Reason {
        async fn pass(from: &mut Link, to: Outbox) -> Reason {
            loop {
                match from.recv().await {
                    // If that link has ended, the other direction hears why.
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

fn weight(message: &Message) -> u32 {
    ((message.body.len() + message.head.selector.len()) / KIB + 1).min(MAX_QUEUED_KIB) as u32
}

impl Outbox {
    /// Never waits. An error means that the message has not left.
    pub fn try_send(&self, message: Message) -> Result<(), Reason> {
        let room = self.room.clone().try_acquire_many_owned(weight(&message)).map_err(|_| {
            let limit = MAX_QUEUED_KIB * KIB / MIB;
            Reason::new(Code::OVERLOADED, format!("{limit} MiB already wait for a slow plain link; try again later"))
        })?;
        self.queue.send((message, room)).map_err(|_| ended())
    }

    pub async fn send(&self, message: Message) -> Result<(), Reason> {
        let room = self.room.clone().acquire_many_owned(weight(&message)).await.map_err(|_| ended())?;
        self.queue.send((message, room)).map_err(|_| ended())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_waits_for_one_peer_has_64_mib() {
        let (link, mut ends) = Link::new();
        let message = Message { head: Default::default(), body: vec![0; MIB - 1].into() };
        let send = || link.outbox().try_send(message.clone());
        (0..64).for_each(|_| send().unwrap());
        assert!(send().unwrap_err().to_string().contains("64 MiB"));
        drop(ends.queue.try_recv().unwrap());
        send().unwrap();
    }
}
