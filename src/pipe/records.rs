//! Lets the end of a pipe that a link holds read and write records, while the other end sees only their content.
//!
//! The work is done as the link takes and gives bytes. So it needs no task and no buffer of its own, and a slow reader
//! still holds back its own sender.

use std::task::{Context, Poll, ready};

use bytes::Bytes;

use super::{Pipe, Shared, wake};
use crate::message::Reason;

/// An empty record is the clean end of its direction, and nothing else is.
pub trait RecordCodec: Send {
    /// How much content fits a record of up to `wire_bytes`.
    fn capacity(&self, wire_bytes: usize) -> usize;
    /// The content is the two parts, joined.
    fn encode(&mut self, content: [&[u8]; 2]) -> Bytes;
    /// Takes bytes until it has a whole record, and returns its content. `None` once `wire` is empty.
    fn decode(&mut self, wire: &mut Bytes) -> Result<Option<Bytes>, Reason>;
    /// The bytes that it holds of a record which is not yet whole.
    fn buffered(&self) -> usize;
    /// Records that the link's bytes did not end where the records do, and gives the reason.
    fn reject(&mut self) -> Reason;
    fn encode_reset(&self, reason: &Reason) -> Reason;
    fn decode_reset(&mut self, reason: Reason) -> Reason;
}

pub(super) struct Records {
    pub codec: Box<dyn RecordCodec>,
    /// The side that the link holds.
    pub side: usize,
    /// Bytes from the link that have not yet been counted as read.
    uncredited: usize,
    has_sent_end: bool,
}

impl Records {
    fn new(codec: Box<dyn RecordCodec>, side: usize, uncredited: usize) -> Option<Box<Self>> {
        Some(Box::new(Self { codec, side, uncredited, has_sent_end: false }))
    }
}

impl Pipe {
    /// For the end that is about to be given to a link.
    pub fn encode_for_link(&self, codec: Box<dyn RecordCodec>) {
        let earlier = std::mem::replace(&mut self.shared.lock().records, Records::new(codec, self.side, 0));
        assert!(earlier.is_none(), "a stream that came over a link needs a pipe of its own to leave over another");
    }

    /// For the end that a link has given out, before anything is read from it or written to it. What the link has
    /// written already, up to its end or its reset, goes through the codec now.
    pub fn decode_from_link(&self, codec: Box<dyn RecordCodec>) {
        let (shared, link) = (&mut *self.shared.lock(), 1 - self.side);
        let written = &mut shared.directions[link];
        written.freeze_tail();
        written.unread = 0;
        let (chunks, has_finished) = (std::mem::take(&mut written.chunks), std::mem::take(&mut written.finished));
        shared.records = Records::new(codec, link, std::mem::take(&mut written.consumed));
        let left = shared.left.take();
        chunks.into_iter().for_each(|chunk| shared.push_records(chunk));
        if has_finished {
            shared.finish(link);
        }
        if let Some(reason) = left {
            shared.leave(link, || reason);
        }
    }
}

impl Shared {
    pub(super) fn is_link(&self, side: usize) -> bool {
        self.records.as_ref().is_some_and(|records| records.side == side)
    }

    pub(super) fn push_records(&mut self, mut wire: Bytes) {
        let Some(Records { codec, side, uncredited, .. }) = self.records.as_deref_mut() else { return };
        let written = &mut self.directions[*side];
        *uncredited += wire.len();
        let mut outcome = Ok(());
        while outcome.is_ok() && self.left.is_none() && !wire.is_empty() {
            outcome = match written.finished {
                true => Err(codec.reject()),
                false => codec.decode(&mut wire).map(|content| match content {
                    Some(end) if end.is_empty() => written.finish(),
                    Some(content) => written.append(content),
                    None => {}
                }),
            };
        }
        if written.unread == 0 {
            wake(&mut written.writer);
        }
        if let Err(reason) = outcome {
            self.fail(reason);
        }
    }

    /// The link's own end of a direction proves nothing.
    pub(super) fn finish_records(&mut self) {
        if let Some(records) = self.records.as_mut().filter(|it| !self.directions[it.side].finished) {
            let reason = records.codec.reject();
            self.fail(reason);
        }
    }

    /// Resets both ends. The link must not go on to send a clean end for bytes that are discarded here.
    fn fail(&mut self, reason: Reason) {
        let Some(link) = self.records.as_ref().map(|records| records.side) else { return };
        self.left = Some(reason);
        self.directions[1 - link].finished = false;
        self.discard_after_leaving(link);
    }

    /// A record may be longer than the window, so its parts count as read at once, but only while nothing else is unread.
    pub(super) fn take_consumed_records(&mut self) -> usize {
        let Some(Records { codec, side, uncredited, .. }) = self.records.as_deref_mut() else { return 0 };
        let unread = self.directions[*side].unread;
        let consumed = uncredited.saturating_sub(if unread == 0 { 0 } else { unread + codec.buffered() });
        *uncredited -= consumed;
        consumed
    }

    pub(super) fn poll_record(&mut self, cx: &mut Context<'_>, max: usize) -> Poll<Result<Option<Bytes>, Reason>> {
        let Self { records: Some(records), directions, left, .. } = self else { return Poll::Ready(Ok(None)) };
        let from = &mut directions[1 - records.side];
        let unread = ready!(from.poll_unread(cx, left.as_ref()));
        let has_content = unread.map_err(|reason| records.codec.encode_reset(&reason))?;
        Poll::Ready(Ok(match records.codec.capacity(max) {
            _ if records.has_sent_end => None,
            0 => Some(Bytes::new()),
            capacity if has_content => {
                // A full piece from another link is a little too long for a record, and would otherwise make two.
                let first = from.take(capacity);
                let second = if first.len() < capacity && from.is_readable() {
                    from.take(capacity - first.len())
                } else {
                    Bytes::new()
                };
                Some(records.codec.encode([&first, &second]))
            }
            _ => {
                records.has_sent_end = true;
                Some(records.codec.encode([&[], &[]]))
            }
        }))
    }
}
