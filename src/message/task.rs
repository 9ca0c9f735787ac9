//! The payloads of queued tasks, which a site runs at most once.
//!
//! A task takes two exchanges. The root first asks about the attempt, and the site says what became of it, or hands out
//! a ticket. The root then stores that it is sending the attempt to that process, and sends it with the ticket. A
//! ticket works once, in one process, until the next is issued: so no late copy of an order can run, whatever has
//! happened to the site's disk.

use std::{fmt, str::FromStr, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    limits::MIB,
    message::{
        Reason,
        payload::{NoAnswer, Request},
    },
    text,
};

/// What is kept of one cluster's answer.
pub const MAX_KEPT_ANSWER_BYTES: usize = MIB;
const MAX_ID_BYTES: usize = 64;

/// Lower-case letters, digits and `-`, so that a Kubernetes UID is one. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct TaskId(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("\"{0}\" is not a task id, which has up to 64 lower-case letters, digits and '-'; see `task list`")]
pub struct TaskIdError(String);

impl TaskId {
    pub fn from_random(bytes: [u8; 8]) -> Self {
        Self(format!("{:016x}", u64::from_le_bytes(bytes)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TaskId {
    type Err = TaskIdError;

    fn from_str(id: &str) -> Result<Self, TaskIdError> {
        let fits = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-';
        let well_formed = (1..=MAX_ID_BYTES).contains(&id.len()) && id.bytes().all(fits);
        if well_formed { Ok(Self(id.into())) } else { Err(TaskIdError(text::line(id))) }
    }
}

impl TryFrom<String> for TaskId {
    type Error = TaskIdError;

    fn try_from(id: String) -> Result<Self, TaskIdError> {
        id.parse()
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// What runs at most once at a site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub task: TaskId,
    /// From 1, and one more with each retry.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Random at each start of the site.
    pub process: u64,
    pub number: u64,
}

impl Ticket {
    /// What the root hands itself for a plain cluster. No site counts that far.
    pub const NO_JOURNAL: Self = Self { process: 0, number: u64::MAX };
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub ticket: Ticket,
    /// The attempt's place in the root's order of submission.
    pub serial: u64,
    /// What is left of the TTL. The site counts it from when it issued the ticket, so time in transit is spent too.
    pub start_within_millis: u64,
    pub timeout_millis: u64,
    /// How much of the answer's body the root has room for.
    pub keep_bytes: u64,
}

/// The payload of [`Kind::TASK`](crate::message::Kind::TASK).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "orders are never kept in numbers")]
pub enum Order {
    Ask(Attempt),
    Run(Attempt, Terms, Request),
}

/// The payload of [`Kind::TASK_RESULT`](crate::message::Kind::TASK_RESULT). The body of an answer may follow in a
/// stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// The journal does not hold the attempt. It has dropped entries up to the serial `forgotten`.
    Ready {
        ticket: Ticket,
        forgotten: u64,
    },
    /// The order's ticket is not the current one, which says nothing of the attempt.
    AskAgain,
    /// The ticket was good and the attempt did not run, but may be offered again.
    Declined(Reason),
    Ended(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub result: Result<Kept, NoAnswer>,
    pub millis: u64,
}

/// What is kept of an answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub code: u16,
    pub body: Bytes,
    pub truncated: bool,
}

impl Kept {
    /// Cuts the body to `limit` bytes. Text is cut between characters, so that it stays text.
    pub fn cut(&mut self, limit: usize) {
        if self.body.len() > limit {
            let end = match str::from_utf8(&self.body[..limit]) {
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                _ => limit,
            };
            // A copy, or the slice would keep the whole body in memory.
            (self.body, self.truncated) = (Bytes::copy_from_slice(&self.body[..end]), true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Code, codec};

    #[test]
    fn text_is_cut_between_characters() {
        let cut = |body: &'static [u8], limit| {
            let mut kept = Kept { code: 200, body: body.into(), truncated: false };
            kept.cut(limit);
            (kept.body.to_vec(), kept.truncated)
        };
        assert_eq!(cut("aé".as_bytes(), 3), ("aé".into(), false));
        assert_eq!(cut("aé".as_bytes(), 2), ("a".into(), true));
        assert_eq!(cut(b"\xff\xc3\xa9", 2), (b"\xff\xc3".into(), true));
    }

    #[test]
    fn the_released_forms_keep_their_bytes() {
        let (attempt, ticket) = (Attempt { task: "t".parse().unwrap(), number: 1 }, Ticket { process: 2, number: 3 });
        let terms = Terms { ticket, serial: 4, start_within_millis: 5, timeout_millis: 6, keep_bytes: 7 };
        let (destination, method, uri) = ("d".into(), "M".into(), "/".into());
        let request = Request { destination, method, uri, headers: Vec::new(), body: "b".into(), user: None };
        let orders: [(_, &[u8]); 2] = [
            (Order::Ask(attempt.clone()), b"\0\x01t\x01"),
            (Order::Run(attempt, terms, request), b"\x01\x01t\x01\x02\x03\x04\x05\x06\x07\x01d\x01M\x01/\0\x01b\0"),
        ];
        for (order, bytes) in orders {
            assert_eq!((&codec::encode(&order)[..], codec::decode(bytes).as_ref()), (bytes, Ok(&order)));
        }
        let ended = |result| Reply::Ended(Ending { result, millis: 9 });
        let replies: [(_, &[u8]); 5] = [
            (Reply::Ready { ticket, forgotten: 8 }, b"\0\x02\x03\x08"),
            (Reply::AskAgain, b"\x01"),
            (Reply::Declined(Reason::new(Code::STORAGE, "r")), b"\x02\x13\x01r"),
            (ended(Ok(Kept { code: 200, body: "b".into(), truncated: true })), b"\x03\0\xc8\x01b\x01\x09"),
            (ended(Err(NoAnswer::unknown(Code::TIMEOUT, "r"))), b"\x03\x01\x01\x0f\x01r\x09"),
        ];
        for (reply, bytes) in replies {
            assert_eq!((&codec::encode(&reply)[..], codec::decode(bytes).as_ref()), (bytes, Ok(&reply)));
        }
    }
}
