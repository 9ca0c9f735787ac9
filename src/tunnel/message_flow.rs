//! One of a link's flows of messages: a send queue, the reassembly of what arrives, and flow control both ways.
//!
//! Owners take turns in the queue, and each owner's messages keep their order.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::{Buf, Bytes};

use super::{
    budget::WindowPermit,
    frame::{FlowId, Frame, violation},
    ready_queue::ReadyQueue,
    scheduler::{Priority, Standing},
    window::{LinkConditions, ReceiveWindow, SendWindow},
};
use crate::{
    admission::{Budget, Exhausted, Owner, Permit},
    channel::ClusterMessage,
    limits::KIB,
    message::{Reason, Route},
    pipe::{Hold, Pipe},
};

const INITIAL_WINDOW_BYTES: usize = 32 * KIB;
/// Charged for each message beside its bytes, for the memory that holding it takes.
pub const MESSAGE_COST_BYTES: usize = 128;

/// A message in a send queue.
pub struct Outgoing {
    head: Bytes,
    payload: Bytes,
    request: Option<u64>,
    pub owner: Owner,
    pub is_answer: bool,
    pub stream: Option<Pipe>,
    /// The place of `stream` among the link's open streams.
    pub stream_slot: Option<Permit>,
    pub queue_permit: Option<Permit>,
    pub hold: Option<Hold>,
}

impl Outgoing {
    pub fn new(message: ClusterMessage) -> Self {
        // An answer that holds no link's credit is this site's own. Nothing but a cancel bounds how many of those wait.
        let is_withdrawable = match message.head.route {
            Route::Answer(_) => message.hold.is_none(),
            ref route => matches!(route, Route::Request(_)),
        };
        Self {
            head: message.encode_head().into(),
            request: is_withdrawable.then_some(message.head.id),
            owner: message.head.owner(),
            is_answer: matches!(message.head.route, Route::Answer(_) | Route::Report(_)),
            payload: message.payload,
            stream: message.stream,
            stream_slot: None,
            queue_permit: None,
            hold: message.hold,
        }
    }

    /// The bytes that are still to be written.
    pub fn remaining(&self) -> usize {
        self.head.len() + self.payload.len()
    }

    /// Takes a slot for the message's stream, if it still needs one.
    pub fn reserve_stream(&mut self, streams: &Budget) -> Result<(), Exhausted> {
        if self.stream.is_some() && self.stream_slot.is_none() {
            self.stream_slot = Some(streams.try_acquire(&self.owner, 1)?);
        }
        Ok(())
    }

    pub fn refuse(self, reason: &Reason) {
        if let Some(stream) = self.stream {
            stream.reset(reason.clone());
        }
    }

    fn copy_to(&mut self, batch: &mut Vec<u8>, mut length: usize) {
        for part in [&mut self.head, &mut self.payload] {
            let taken = length.min(part.len());
            batch.extend_from_slice(&part[..taken]);
            part.advance(taken);
            length -= taken;
        }
    }
}

pub enum Written {
    Nothing,
    Piece,
    /// The last piece of a message, whose stream is now open.
    Opening {
        pipe: Pipe,
        slot: Option<Permit>,
        owner: Owner,
        is_answer: bool,
    },
}

/// The bytes of received messages that the process has finished with, for which the peer is owed credit.
struct Consumed {
    bytes: AtomicUsize,
    /// The link is woken once `bytes` reaches this.
    wake_at: AtomicUsize,
    link: Arc<ReadyQueue<FlowId>>,
}

/// Travels with a received message, and returns its credit when dropped.
struct CreditGuard(Arc<Consumed>, usize);

impl Drop for CreditGuard {
    fn drop(&mut self) {
        let Self(consumed, bytes) = self;
        if consumed.bytes.fetch_add(*bytes, SeqCst) + *bytes >= consumed.wake_at.load(SeqCst) {
            consumed.link.poller.wake();
        }
    }
}

/// The tag of a message's owner, and its number in the order of sending.
type QueueKey = (u32, u64);

pub struct MessageFlow {
    pub id: FlowId,
    /// Boxed, as a map that was once used keeps a node with room for eleven, also on an idle link.
    queue: BTreeMap<QueueKey, Box<Outgoing>>,
    next_number: u64,
    /// The tag of the owner whose turn was last.
    last_served: u32,
    /// The key of each queued request by its id, so that a cancel can withdraw it.
    requests: BTreeMap<u64, QueueKey>,
    /// The message of which the peer has some pieces.
    partly_sent: Option<QueueKey>,
    /// The pieces of the message that is arriving.
    reassembly: Vec<u8>,
    /// The bytes of `reassembly` that the receive window still counts.
    uncredited: usize,
    consumed: Arc<Consumed>,
    pub receive_window: ReceiveWindow,
    pub send_window: SendWindow,
    pub standing: Standing,
}

impl MessageFlow {
    pub fn new(id: FlowId, link: Arc<ReadyQueue<FlowId>>, permit: WindowPermit, priority: Priority) -> Self {
        Self {
            id,
            queue: BTreeMap::new(),
            next_number: 0,
            last_served: 0,
            requests: BTreeMap::new(),
            partly_sent: None,
            reassembly: Vec::new(),
            uncredited: 0,
            consumed: Arc::new(Consumed { bytes: 0.into(), wake_at: 0.into(), link }),
            receive_window: ReceiveWindow::new(INITIAL_WINDOW_BYTES, permit),
            send_window: SendWindow::new(INITIAL_WINDOW_BYTES),
            standing: Standing::new(priority),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, message: Outgoing) {
        let key = (message.owner.tag(), self.next_number);
        self.next_number += 1;
        self.requests.extend(message.request.map(|id| (id, key)));
        self.queue.insert(key, Box::new(message));
    }

    fn remove(&mut self, key: QueueKey) -> Option<Outgoing> {
        let message = self.queue.remove(&key)?;
        if let Some(id) = message.request {
            self.requests.remove(&id);
        }
        Some(*message)
    }

    /// Drops a request, or this site's answer to it, that has not been sent in full. Returns whether there was one.
    pub fn withdraw(&mut self, request: u64) -> bool {
        self.requests.get(&request).copied().and_then(|key| self.remove(key)).is_some()
    }

    /// Empties the queue, and returns the ids of the requests in it.
    pub fn abort(&mut self, reason: &Reason) -> impl Iterator<Item = u64> + use<> {
        std::mem::take(&mut self.queue).into_values().for_each(|message| message.refuse(reason));
        std::mem::take(&mut self.requests).into_keys()
    }

    /// Writes this flow's control frames, which need no turn from the scheduler.
    pub fn write_control(&mut self, conditions: LinkConditions, batch: &mut Vec<u8>) {
        // A little credit is not worth a wake for each message, unless the peer may be waiting for it.
        let can_wait = self.uncredited == 0 && self.receive_window.is_at_rest();
        self.consumed.wake_at.store(if can_wait { INITIAL_WINDOW_BYTES / 8 } else { 0 }, SeqCst);
        self.receive_window.consume(self.consumed.bytes.swap(0, SeqCst));
        // A message may be larger than the window, so its pieces earn credit as they come, but only while no earlier
        // message is still held.
        if self.receive_window.unread() == self.uncredited {
            self.receive_window.consume(std::mem::take(&mut self.uncredited));
        }
        self.receive_window.write_credit(self.id, conditions, batch);
        self.send_window.write_yield(self.id, batch);
        if self.partly_sent.take_if(|key| !self.queue.contains_key(key)).is_some() {
            Frame::Abandon(self.id).write(batch);
        }
    }

    /// The oldest message of the next owner in turn. An owner that waits for a stream slot is passed over.
    fn next_message(&mut self, streams: &Budget) -> Option<QueueKey> {
        let (mut tag, mut first_tried) = (self.last_served, None);
        loop {
            let key = *self.queue.range((tag + 1, 0)..).next().or(self.queue.first_key_value())?.0;
            if first_tried == Some(key) {
                return None;
            }
            if self.queue.get_mut(&key)?.reserve_stream(streams).is_ok() {
                return Some(key);
            }
            (tag, first_tried) = (key.0, first_tried.or(Some(key)));
        }
    }

    /// Must follow `write_control`. A stream that the message opens gets the id `next_stream`.
    pub fn write_piece(
        &mut self,
        streams: &Budget,
        next_stream: FlowId,
        piece_bytes: usize,
        batch: &mut Vec<u8>,
    ) -> Written {
        let Some(key) = self.partly_sent.or_else(|| self.next_message(streams)) else { return Written::Nothing };
        let Some(message) = self.queue.get_mut(&key) else { return Written::Nothing };
        let length = message.remaining().min(piece_bytes);
        let is_last = length == message.remaining();
        let cost = length + if is_last { MESSAGE_COST_BYTES } else { 0 };
        if cost > self.send_window.credit() {
            self.send_window.write_blocked(self.id, batch);
            return Written::Nothing;
        }
        self.send_window.spend(cost);
        match is_last {
            true => Frame::Message(self.id, length as u32, message.stream.as_ref().map(|_| next_stream)).write(batch),
            false => Frame::Data(self.id, length as u32).write(batch),
        }
        message.copy_to(batch, length);
        (self.last_served, self.partly_sent) = (key.0, (!is_last).then_some(key));
        match is_last.then(|| self.remove(key)).flatten() {
            Some(Outgoing { stream: Some(pipe), stream_slot: slot, owner, is_answer, .. }) => {
                Written::Opening { pipe, slot, owner, is_answer }
            }
            _ => Written::Piece,
        }
    }

    pub fn handle_piece(&mut self, piece: &[u8], max_message_bytes: usize) -> Result<(), Reason> {
        if self.reassembly.len() + piece.len() > max_message_bytes {
            return Err(violation("a message is too long"));
        }
        self.receive_window.receive(piece.len())?;
        self.uncredited += piece.len();
        self.reassembly.extend_from_slice(piece);
        Ok(())
    }

    /// Completes the message whose pieces have been handled.
    pub fn handle_message(&mut self) -> Result<ClusterMessage, Reason> {
        self.receive_window.receive(MESSAGE_COST_BYTES)?;
        let bytes = std::mem::take(&mut self.uncredited) + MESSAGE_COST_BYTES;
        let mut message = ClusterMessage::decode(std::mem::take(&mut self.reassembly).into())?;
        message.head.hops = message.head.hops.saturating_add(1);
        message.hold = Some(Box::new(CreditGuard(self.consumed.clone(), bytes)));
        Ok(message)
    }

    pub fn handle_abandon(&mut self) {
        self.reassembly = Vec::new();
        self.receive_window.consume(std::mem::take(&mut self.uncredited));
    }
}
