//! The multiplexer: messages and streams in, batches of frames out, and the reverse. It has no socket or clock.
//!
//! Handling a frame never waits for a write: a peer may send only what it has credit for, and the frames that it earns
//! are made when a batch is written, not queued.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;

use super::{
    budget::{Lease, Pool},
    frame::{FULL_BATCH_BYTES, FlowId, Frame, MAX_BATCH_BYTES, violation},
    lane::{CONTROL, LANES, Lane, Outgoing, SLOW, SMALL, Written},
    signals::Signals,
    stream::Stream,
    window::{Allowance, Moment, Window},
};
use crate::{
    channel::ClusterMessage,
    limits::{MAX_DOWN_MESSAGE_BYTES, MAX_PIECE_BYTES, MAX_UP_MESSAGE_BYTES, MIB},
    message::{Code, Reason, Route},
    pipe::{COPY_BELOW_BYTES, Pipe},
};

const MAX_QUEUED_BYTES: usize = 32 * MIB;
/// Requests and notices stop here, which leaves room for the messages that cannot be refused.
const MAX_REFUSABLE_BYTES: usize = 28 * MIB;
/// How many times its own size a piece may keep in memory. With this, a full piece is never copied.
const MAX_PINNED: usize = MAX_BATCH_BYTES / MAX_PIECE_BYTES;
/// How long bulk flows keep their queues short after a small exchange: longer than the pause between two keystrokes.
const SHARED_FOR: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Parent,
    Child,
}

impl Side {
    fn other(self) -> Self {
        if self == Self::Parent { Self::Child } else { Self::Parent }
    }

    fn opener_of(stream: FlowId) -> Self {
        if stream.0.is_multiple_of(2) { Self::Parent } else { Self::Child }
    }

    /// A child has room for the answers of two whole requests whose clients have stopped reading, and more.
    pub(super) fn max_streams(self) -> usize {
        if self == Self::Parent { 1536 } else { 2560 }
    }

    fn max_message_bytes(self) -> usize {
        if self == Self::Parent { MAX_DOWN_MESSAGE_BYTES } else { MAX_UP_MESSAGE_BYTES }
    }
}

pub struct Mux {
    side: Side,
    signals: Arc<Signals>,
    pool: Arc<Pool>,
    lanes: [Lane; LANES],
    streams: BTreeMap<FlowId, Stream>,
    /// Open streams, by the side that opened them.
    open: [usize; 2],
    /// Streams whose messages are still queued.
    promised: usize,
    next_stream: FlowId,
    turns: VecDeque<FlowId>,
    pong_due: bool,
    may_have_surplus: bool,
    closing: Option<Reason>,
    now: Moment,
    shared_until: Duration,
}

impl Mux {
    #[cfg(any(test, fuzzing))]
    pub fn new(side: Side) -> Self {
        Self::drawing_on(side, Pool::for_link())
    }

    pub(super) fn drawing_on(side: Side, pool: Arc<Pool>) -> Self {
        let signals = Arc::<Signals>::default();
        Self {
            side,
            lanes: std::array::from_fn(|index| Lane::new(index, signals.clone(), Lease::new(pool.clone()))),
            signals,
            pool,
            streams: BTreeMap::new(),
            open: [0; 2],
            promised: 0,
            next_stream: FlowId(if side == Side::Parent { 4 } else { 5 }),
            turns: VecDeque::new(),
            pong_due: false,
            may_have_surplus: false,
            closing: None,
            now: Moment::default(),
            shared_until: Duration::ZERO,
        }
    }

    pub fn signals(&self) -> &Arc<Signals> {
        &self.signals
    }

    pub fn handle_time(&mut self, since_start: Duration) {
        self.now = Moment { time: since_start, is_shared: since_start < self.shared_until };
    }

    pub fn is_busy(&self) -> bool {
        !self.streams.is_empty() || self.lanes.iter().any(|lane| !lane.is_empty())
    }

    /// Queues a message, or resets its stream and says why not. If the peer would never learn of the loss, as with an
    /// answer or a route, the link closes too.
    pub fn send(&mut self, message: ClusterMessage) -> Result<(), Reason> {
        if message.head.route == Route::Cancel
            && let Some(request) = self.lanes.iter_mut().find_map(|lane| lane.withdraw(message.head.id))
        {
            self.promised -= usize::from(request.stream.is_some());
            self.signals.task.wake();
            return Ok(());
        }
        let is_refusable = matches!(message.head.route, Route::Request(_) | Route::Notice(_));
        let is_control = message.head.kind.is_control();
        // What a child passes up is still charged to the link that brought it.
        let is_charged_below = self.side == Side::Child && message.hold.is_some();
        let mut message = Outgoing::new(message);
        if is_charged_below {
            message.weight = 0;
        }
        let limit = if is_refusable { MAX_REFUSABLE_BYTES } else { MAX_QUEUED_BYTES };
        if let Err(reason) = self.admit(&message, limit) {
            message.refuse(&reason);
            if !is_refusable {
                self.close(reason.clone());
            }
            return Err(reason);
        }
        let may_wait = message.remaining() > MAX_PIECE_BYTES || (self.side == Side::Child && message.stream.is_some());
        let lane = match (is_control, may_wait) {
            (true, _) => CONTROL,
            (false, false) => SMALL,
            (false, true) => SLOW,
        };
        self.promised += usize::from(message.stream.is_some());
        self.lanes[lane].push(message);
        self.signals.task.wake();
        Ok(())
    }

    fn admit(&self, message: &Outgoing, limit: usize) -> Result<(), Reason> {
        let (max_bytes, max_streams) = (self.side.max_message_bytes(), self.side.max_streams());
        // A child's streams are answers, which end soon, so they wait for room. A parent's may last for days.
        let opens = self.side == Side::Parent && message.stream.is_some();
        if let Some(reason) = &self.closing {
            Err(reason.clone())
        } else if message.remaining() > max_bytes {
            Err(Reason::new(Code::TOO_LARGE, format!("a message on this link holds at most {max_bytes} bytes")))
        } else if self.lanes.iter().map(|lane| lane.queued_bytes).sum::<usize>() + message.weight > limit {
            let text = format!("{} MiB already wait for a slow link; try again later", limit / MIB);
            Err(Reason::new(Code::OVERLOADED, text))
        } else if opens && self.open[self.side as usize] + self.promised >= max_streams {
            let text = format!("a link on the way already carries its limit of {max_streams} streams; close some");
            Err(Reason::new(Code::OVERLOADED, text))
        } else {
            Ok(())
        }
    }

    /// The first reason stands.
    pub fn close(&mut self, reason: Reason) {
        self.closing.get_or_insert(reason);
        self.signals.task.wake();
    }

    pub fn closing(&self) -> Option<&Reason> {
        self.closing.as_ref()
    }

    /// Resets every stream and drops every message. Returns the ids of the requests that never left.
    pub fn abort(&mut self, reason: &Reason) -> Vec<u64> {
        self.closing.get_or_insert_with(|| reason.clone());
        std::mem::take(&mut self.streams).into_values().for_each(|stream| stream.abort(reason));
        self.lanes.iter_mut().flat_map(|lane| lane.abort(reason)).collect()
    }

    /// Takes a websocket message. An error ends the link: it is the peer's own reason if it said goodbye.
    pub fn handle_batch(&mut self, mut batch: Bytes, mut deliver: impl FnMut(ClusterMessage)) -> Result<(), Reason> {
        let batch_bytes = batch.len();
        while !batch.is_empty() {
            let (frame, mut bytes) = Frame::read(&mut batch)?;
            // A piece that waits in a pipe keeps its whole batch in memory, though its window counts the piece alone.
            if (COPY_BELOW_BYTES..batch_bytes / MAX_PINNED).contains(&bytes.len()) {
                bytes = Bytes::copy_from_slice(&bytes);
            }
            tracing::trace!(?frame, "received a frame");
            if let Some(message) = self.handle_frame(frame, bytes)? {
                deliver(message);
            }
        }
        Ok(())
    }

    fn handle_frame(&mut self, frame: Frame, bytes: Bytes) -> Result<Option<ClusterMessage>, Reason> {
        let max_message_bytes = self.side.other().max_message_bytes();
        if let Frame::Data(id, _) | Frame::Message(id, ..) = frame {
            let lane = self.lanes.iter().find(|lane| lane.id() == id).map(|lane| &lane.window);
            if lane.or_else(|| self.streams.get(&id).map(|stream| &stream.window)).is_some_and(|it| !it.is_bulk()) {
                self.shared_until = self.now.time + SHARED_FOR;
            }
        }
        match frame {
            Frame::Ping => self.pong_due = true,
            Frame::Pong => {}
            Frame::Data(id, _) if id.0 < LANES as u64 => self.lane(id)?.handle_piece(&bytes, max_message_bytes)?,
            Frame::Data(id, _) => self.stream(id)?.handle_data(bytes)?,
            Frame::Message(id, _, stream) => {
                let lane = self.lane(id)?;
                lane.handle_piece(&bytes, max_message_bytes)?;
                let mut message = lane.handle_message()?;
                message.stream = stream.map(|id| self.accept_stream(id)).transpose()?;
                return Ok(Some(message));
            }
            Frame::Abandon(id) => self.lane(id)?.handle_abandon(),
            Frame::Credit(id, bytes) => {
                self.flow(id)?.1.grant(bytes as usize)?;
                self.may_have_surplus = true;
            }
            Frame::Blocked(id) => self.flow(id)?.0.want_more(),
            Frame::Yield(id, bytes) => self.flow(id)?.0.take_back(bytes as usize)?,
            Frame::Fin(id) => self.stream(id)?.handle_fin(),
            Frame::End(id, reason) => {
                self.stream(id)?.handle_end(reason)?;
                self.forget_if_closed(id);
            }
            Frame::Close(reason) => return Err(reason),
        }
        Ok(None)
    }

    fn lane(&mut self, id: FlowId) -> Result<&mut Lane, Reason> {
        self.lanes.iter_mut().find(|lane| lane.id() == id).ok_or_else(|| violation("it named an unknown lane"))
    }

    fn stream(&mut self, id: FlowId) -> Result<&mut Stream, Reason> {
        self.streams.get_mut(&id).ok_or_else(|| violation("it named an unknown stream"))
    }

    /// The credit of a lane or a stream, which will be looked at again in the next batch.
    fn flow(&mut self, id: FlowId) -> Result<(&mut Window, &mut Allowance), Reason> {
        if id.0 < LANES as u64 {
            return self.lane(id).map(|lane| (&mut lane.window, &mut lane.allowance));
        }
        let stream = self.stream(id)?;
        stream.ring();
        Ok((&mut stream.window, &mut stream.allowance))
    }

    fn accept_stream(&mut self, id: FlowId) -> Result<Pipe, Reason> {
        let peer = self.side.other();
        if id.0 < LANES as u64 || Side::opener_of(id) != peer || self.streams.contains_key(&id) {
            return Err(violation("it opened a stream with an id that is not its to use"));
        }
        if self.open[peer as usize] >= peer.max_streams() {
            return Err(violation("it opened too many streams"));
        }
        let (near, far) = Pipe::pair();
        self.add_stream(id, near, false);
        Ok(far)
    }

    fn add_stream(&mut self, id: FlowId, pipe: Pipe, awaits_reply: bool) {
        let mut stream = Stream::new(id, pipe, self.signals.clone(), Lease::new(self.pool.clone()));
        if awaits_reply {
            // Credit that goes out with the opening spares most replies a round trip.
            stream.window.want_more();
        }
        self.open[Side::opener_of(id) as usize] += 1;
        self.streams.insert(id, stream);
    }

    fn forget_if_closed(&mut self, id: FlowId) {
        if self.streams.get(&id).is_some_and(Stream::is_closed) {
            self.streams.remove(&id);
            self.open[Side::opener_of(id) as usize] -= 1;
        }
    }

    pub fn take_pong_due(&mut self) -> bool {
        std::mem::take(&mut self.pong_due)
    }

    pub fn wants_sweep(&self) -> bool {
        self.may_have_surplus
    }

    /// Called every few seconds while it is wanted: flows that stood still since the last call give back their credit.
    pub fn sweep(&mut self) {
        self.may_have_surplus = false;
        for lane in &mut self.lanes {
            self.may_have_surplus |= lane.allowance.sweep();
        }
        for stream in self.streams.values_mut().filter(|stream| stream.is_sending()) {
            if stream.allowance.sweep() {
                self.may_have_surplus = true;
                stream.ring();
            }
        }
    }

    /// Adds frames until `batch` has reached `full` bytes or nothing more can be sent: credit and control messages
    /// first, then the other lanes and the streams in turn.
    pub fn write_batch(&mut self, batch: &mut Vec<u8>, full: usize) {
        let full = full.min(FULL_BATCH_BYTES);
        self.write_stream_upkeep(batch, full);
        for lane in &mut self.lanes {
            lane.write_upkeep(self.now, batch);
        }
        while batch.len() < full && self.write_lane(CONTROL, batch) {}
        for lane in &mut self.lanes[SMALL..] {
            if !lane.is_empty() && !std::mem::replace(&mut lane.waits_for_turn, true) {
                self.turns.push_back(lane.id());
            }
        }
        while batch.len() < full
            && let Some(id) = self.turns.pop_front()
        {
            if self.write_turn(id, batch) {
                self.turns.push_back(id);
            } else if self.turns.is_empty() {
                // A stream that this batch opened can have its first bytes in it too.
                self.write_stream_upkeep(batch, full);
            }
        }
    }

    /// The last batch of a link. A child's last answers go with it; a parent's requests had better not start.
    pub fn write_goodbye(&mut self, batch: &mut Vec<u8>, reason: &Reason) {
        for lane in CONTROL..=if self.side == Side::Child { SMALL } else { CONTROL } {
            self.lanes[lane].write_upkeep(self.now, batch);
            while batch.len() < FULL_BATCH_BYTES && self.write_lane(lane, batch) {}
        }
        Frame::Close(reason.clone()).write(batch);
    }

    fn write_stream_upkeep(&mut self, batch: &mut Vec<u8>, full: usize) {
        while batch.len() < full
            && let Some(id) = self.signals.next_stream()
        {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.write_upkeep(self.now, batch);
            if !std::mem::replace(&mut stream.waits_for_turn, true) {
                self.turns.push_back(id);
            }
            self.forget_if_closed(id);
        }
    }

    /// Says whether the flow wants another turn.
    fn write_turn(&mut self, id: FlowId, batch: &mut Vec<u8>) -> bool {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.waits_for_turn = stream.write_turn(batch);
            return stream.waits_for_turn;
        }
        if id.0 >= LANES as u64 {
            return false;
        }
        let (lane, end) = (id.0 as usize, batch.len() + MAX_PIECE_BYTES);
        while batch.len() < end && self.write_lane(lane, batch) {}
        self.lanes[lane].waits_for_turn = batch.len() >= end;
        self.lanes[lane].waits_for_turn
    }

    fn write_lane(&mut self, lane: usize, batch: &mut Vec<u8>) -> bool {
        let has_room = self.open[self.side as usize] < self.side.max_streams();
        match self.lanes[lane].write_piece(has_room.then_some(self.next_stream), batch) {
            Written::Nothing => return false,
            Written::Piece => {}
            Written::Opened { id, pipe, awaits_reply } => {
                self.promised -= 1;
                self.next_stream.0 += 2;
                self.add_stream(id, pipe, awaits_reply);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests;
