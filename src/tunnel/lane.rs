//! One ordered queue of messages each way, with its own credit.

use std::{collections::BTreeMap, sync::Arc};

use bytes::{Buf, Bytes};

use super::{
    budget::Lease,
    frame::{FlowId, Frame, violation},
    signals::{Receipt, Signals},
    window::{Allowance, Moment, Window},
};
use crate::{
    channel::ClusterMessage,
    limits::{KIB, MAX_PIECE_BYTES},
    message::{Reason, Route},
    pipe::{Hold, Pipe},
};

pub const LANES: usize = 3;
/// Goes before everything else.
pub const CONTROL: usize = 0;
pub const SMALL: usize = 1;
/// Messages that may have to wait: down, those of many pieces; up, those that need room for a stream.
pub const SLOW: usize = 2;

const FLOOR_BYTES: usize = 32 * KIB;
/// Charged for each message, for what holding it costs beside its bytes.
const MESSAGE_COST_BYTES: usize = 128;

pub struct Outgoing {
    head: Bytes,
    payload: Bytes,
    pub stream: Option<Pipe>,
    _hold: Option<Hold>,
    request: Option<u64>,
    is_answer: bool,
    /// What it adds to the lane's `queued_bytes`.
    pub weight: usize,
}

impl Outgoing {
    pub fn new(message: ClusterMessage) -> Self {
        let head = Bytes::from(message.encode_head());
        Self {
            weight: head.len() + message.payload.len() + MESSAGE_COST_BYTES,
            request: matches!(message.head.route, Route::Request(_)).then_some(message.head.id),
            is_answer: matches!(message.head.route, Route::Answer(_) | Route::Report(_)),
            head,
            payload: message.payload,
            stream: message.stream,
            _hold: message.hold,
        }
    }

    /// The bytes that are still to be written.
    pub fn remaining(&self) -> usize {
        self.head.len() + self.payload.len()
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
    /// The last piece of a message, which opened a stream.
    Opened {
        id: FlowId,
        pipe: Pipe,
        awaits_reply: bool,
    },
}

pub struct Lane {
    index: usize,
    signals: Arc<Signals>,
    queue: BTreeMap<u64, Outgoing>,
    next_place: u64,
    /// The place of each queued request, so that a cancel can withdraw it.
    requests: BTreeMap<u64, u64>,
    /// The place of the message that the peer has a part of.
    begun: Option<u64>,
    assembly: Vec<u8>,
    /// The bytes of `assembly` that the window still counts.
    uncredited: usize,
    pub queued_bytes: usize,
    pub window: Window,
    pub allowance: Allowance,
    pub waits_for_turn: bool,
}

impl Lane {
    pub fn new(index: usize, signals: Arc<Signals>, lease: Lease) -> Self {
        Self {
            index,
            signals,
            queue: BTreeMap::new(),
            next_place: 0,
            requests: BTreeMap::new(),
            begun: None,
            assembly: Vec::new(),
            uncredited: 0,
            queued_bytes: 0,
            window: Window::new(FLOOR_BYTES, lease),
            allowance: Allowance::new(FLOOR_BYTES),
            waits_for_turn: false,
        }
    }

    pub fn id(&self) -> FlowId {
        FlowId(self.index as u64)
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, message: Outgoing) {
        self.queued_bytes += message.weight;
        self.requests.extend(message.request.map(|id| (id, self.next_place)));
        self.queue.insert(self.next_place, message);
        self.next_place += 1;
    }

    fn remove(&mut self, place: u64) -> Option<Outgoing> {
        let message = self.queue.remove(&place)?;
        self.queued_bytes -= message.weight;
        if let Some(id) = message.request {
            self.requests.remove(&id);
        }
        Some(message)
    }

    /// Takes back a request that the peer does not have whole.
    pub fn withdraw(&mut self, request: u64) -> Option<Outgoing> {
        self.remove(*self.requests.get(&request)?)
    }

    /// Empties the queue, and names the requests that never left.
    pub fn abort(&mut self, reason: &Reason) -> impl Iterator<Item = u64> + use<> {
        std::mem::take(&mut self.queue).into_values().for_each(|message| message.refuse(reason));
        self.queued_bytes = 0;
        std::mem::take(&mut self.requests).into_keys()
    }

    pub fn write_upkeep(&mut self, now: Moment, batch: &mut Vec<u8>) {
        self.window.drain(self.signals.take_drained(self.index));
        // A message may be larger than the window, so its pieces earn credit as they come, but only while no earlier
        // message is still held.
        if self.window.unread() == self.uncredited {
            self.window.drain(std::mem::take(&mut self.uncredited));
        }
        self.window.write_credit(self.id(), now, batch);
        self.allowance.write_yield(self.id(), batch);
        if self.begun.take_if(|place| !self.queue.contains_key(place)).is_some() {
            Frame::Abandon(self.id()).write(batch);
        }
    }

    /// Must follow `write_upkeep`. `next_stream` is `None` while the peer has no room for a stream.
    pub fn write_piece(&mut self, next_stream: Option<FlowId>, batch: &mut Vec<u8>) -> Written {
        let id = self.id();
        let Some((&place, message)) = self.queue.iter_mut().next() else { return Written::Nothing };
        let length = message.remaining().min(MAX_PIECE_BYTES);
        let is_last = length == message.remaining();
        let cost = length + if is_last { MESSAGE_COST_BYTES } else { 0 };
        if message.stream.is_some() && next_stream.is_none() {
            return Written::Nothing;
        }
        if cost > self.allowance.credit() {
            self.allowance.write_blocked(id, batch);
            return Written::Nothing;
        }
        self.allowance.spend(cost);
        let opened = next_stream.filter(|_| message.stream.is_some());
        if is_last { Frame::Message(id, length as u32, opened) } else { Frame::Data(id, length as u32) }.write(batch);
        message.copy_to(batch, length);
        let awaits_reply = !message.is_answer;
        self.begun = (!is_last).then_some(place);
        let pipe = if is_last { self.remove(place).and_then(|message| message.stream) } else { None };
        opened.zip(pipe).map_or(Written::Piece, |(id, pipe)| Written::Opened { id, pipe, awaits_reply })
    }

    pub fn handle_piece(&mut self, piece: &[u8], max_message_bytes: usize) -> Result<(), Reason> {
        if self.assembly.len() + piece.len() > max_message_bytes {
            return Err(violation("a message is too long"));
        }
        self.window.receive(piece.len())?;
        self.uncredited += piece.len();
        self.assembly.extend_from_slice(piece);
        Ok(())
    }

    /// Completes the message whose pieces have been handled.
    pub fn handle_message(&mut self) -> Result<ClusterMessage, Reason> {
        self.window.receive(MESSAGE_COST_BYTES)?;
        let bytes = std::mem::take(&mut self.uncredited) + MESSAGE_COST_BYTES;
        let mut message = ClusterMessage::decode(std::mem::take(&mut self.assembly).into())?;
        message.head.hops = message.head.hops.saturating_add(1);
        message.hold = Some(Box::new(Receipt { signals: self.signals.clone(), lane: self.index, bytes }));
        Ok(message)
    }

    pub fn handle_abandon(&mut self) {
        self.assembly = Vec::new();
        self.window.drain(std::mem::take(&mut self.uncredited));
    }
}
