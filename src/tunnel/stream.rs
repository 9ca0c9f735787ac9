//! One byte stream of a link, between its frames and a pipe.
//!
//! Each side sends exactly one `End`, and only once it holds none of the stream's bytes. So when the opener has sent
//! and seen an `End`, both sides have room for another stream.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;

use super::{
    budget::Lease,
    frame::{FlowId, Frame, violation},
    signals::{Bell, Signals},
    window::{Allowance, Moment, Window},
};
use crate::{
    limits::{KIB, MAX_PIECE_BYTES},
    message::Reason,
    pipe::Pipe,
};

/// With every stream open, the floors come to half of a link's 32 MiB.
const FLOOR_BYTES: usize = 4 * KIB;

enum State {
    Open(Pipe),
    /// The local holder has left, and the peer has been told. Its last frames are passed over.
    Ended,
    /// The peer has ended, and the local holder may still be reading. The flag rises when it lets go.
    Draining(Arc<AtomicBool>),
    Closed,
}

struct Release(Arc<AtomicBool>, Waker);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
        self.1.wake_by_ref();
    }
}

pub struct Stream {
    id: FlowId,
    state: State,
    bell: Arc<Bell>,
    waker: Waker,
    sent_fin: bool,
    pub window: Window,
    pub allowance: Allowance,
    pub waits_for_turn: bool,
}

impl Stream {
    pub fn new(id: FlowId, pipe: Pipe, signals: Arc<Signals>, lease: Lease) -> Self {
        let bell = Bell::new(signals, id);
        let stream = Self {
            id,
            state: State::Open(pipe),
            waker: bell.clone().into(),
            bell,
            sent_fin: false,
            window: Window::new(FLOOR_BYTES, lease),
            allowance: Allowance::new(FLOOR_BYTES),
            waits_for_turn: false,
        };
        stream.ring();
        stream
    }

    pub fn ring(&self) {
        self.waker.wake_by_ref();
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// Whether credit may still be spent or given back.
    pub fn is_sending(&self) -> bool {
        matches!(self.state, State::Open(_)) && !self.sent_fin
    }

    pub fn handle_data(&mut self, bytes: Bytes) -> Result<(), Reason> {
        self.window.receive(bytes.len())?;
        if let State::Open(pipe) = &self.state {
            pipe.push(bytes);
        }
        Ok(())
    }

    pub fn handle_fin(&mut self) {
        self.window.finish();
        if let State::Open(pipe) = &self.state {
            pipe.finish();
        }
    }

    pub fn handle_end(&mut self, reason: Option<Reason>) -> Result<(), Reason> {
        self.window.finish();
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Open(pipe) => {
                let released = Arc::<AtomicBool>::default();
                pipe.keep(Box::new(Release(released.clone(), self.waker.clone())));
                self.leave(pipe, reason);
                self.state = State::Draining(released);
                Ok(())
            }
            State::Ended => Ok(()),
            State::Draining(_) | State::Closed => Err(violation("it ended a stream twice")),
        }
    }

    pub fn abort(mut self, reason: &Reason) {
        if let State::Open(pipe) = std::mem::replace(&mut self.state, State::Closed) {
            self.leave(pipe, Some(reason.clone()));
        }
    }

    fn leave(&mut self, pipe: Pipe, reason: Option<Reason>) {
        pipe.keep(Box::new(self.window.take_lease()));
        if let Some(reason) = reason {
            pipe.reset(reason);
        }
    }

    /// Answers the bell with the frames that need no turn.
    pub fn write_upkeep(&mut self, now: Moment, batch: &mut Vec<u8>) {
        self.bell.answer();
        match &self.state {
            State::Open(pipe) => {
                self.window.drain(pipe.drained(&self.waker));
                self.window.write_credit(self.id, now, batch);
                if !self.sent_fin {
                    self.allowance.write_yield(self.id, batch);
                }
            }
            State::Draining(released) if released.load(SeqCst) => {
                Frame::End(self.id, None).write(batch);
                self.state = State::Closed;
            }
            _ => {}
        }
    }

    /// Writes at most one piece, and says whether another turn is wanted.
    pub fn write_turn(&mut self, batch: &mut Vec<u8>) -> bool {
        let State::Open(pipe) = &self.state else { return false };
        let most = self.allowance.credit().min(MAX_PIECE_BYTES);
        let left = match pipe.poll_take(&mut Context::from_waker(&self.waker), most) {
            Poll::Pending => None,
            Poll::Ready(Ok(Some(piece))) if piece.is_empty() => {
                self.allowance.write_blocked(self.id, batch);
                None
            }
            Poll::Ready(Ok(Some(piece))) => {
                self.allowance.spend(piece.len());
                Frame::Data(self.id, piece.len() as u32).write(batch);
                batch.extend_from_slice(&piece);
                return true;
            }
            Poll::Ready(Ok(None)) => {
                if !std::mem::replace(&mut self.sent_fin, true) {
                    Frame::Fin(self.id).write(batch);
                }
                pipe.left()
            }
            Poll::Ready(Err(reason)) => Some(reason),
        };
        if let Some(reason) = left {
            let is_clean = self.sent_fin && self.window.is_finished();
            Frame::End(self.id, (!is_clean).then_some(reason)).write(batch);
            self.state = State::Ended;
            drop(self.window.take_lease());
        }
        false
    }
}
