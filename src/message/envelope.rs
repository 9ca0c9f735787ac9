//! `ClusterMessage`: a frozen head that relays route on, and a payload that they never look into.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    ClusterName, Reason,
    codec::{self, Malformed},
    limits::MAX_UP_PAYLOAD_BYTES,
    payload::NoAnswer,
    pipe::Pipe,
};

/// What a payload is. An open set: a relay carries kinds that it does not know, by their [`Route`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind(pub u16);

/// Each constant names its route, then its type in [`payload`](super::payload).
impl Kind {
    /// Hop up, `Vec<Delta>`.
    pub const ROUTES: Self = Self(1);
    /// Hop down, `Path`.
    pub const PATH: Self = Self(2);
    /// Hop down, the root's signed statement.
    pub const STATEMENT: Self = Self(3);
    /// Hop down, the root's signed time. Also a notice, as the reply to [`Kind::ASK_TIME`].
    pub const TIME: Self = Self(4);
    /// Report, empty. The id is the nonce.
    pub const ASK_TIME: Self = Self(5);
    /// Report, a petition to enrol or to renew.
    pub const PETITION: Self = Self(6);
    /// Notice with the petition's id, `Result<Issued, Reason>`.
    pub const VERDICT: Self = Self(7);
    /// Notice, `Challenge`. The id is the nonce.
    pub const CHALLENGE: Self = Self(8);
    /// Report with the challenge's id, a signature.
    pub const PROOF: Self = Self(9);
    /// Notice, `CatchUp`.
    pub const CATCH_UP: Self = Self(10);
    /// Report, `Conflict`.
    pub const CONFLICT: Self = Self(11);
    /// Hop down, the root's statement as its difference from the one that the child holds.
    pub const AMENDMENT: Self = Self(12);
    /// Hop up, empty: an amendment did not fit, so the statement must come whole.
    pub const ASK_STATEMENT: Self = Self(13);
    /// Report from the cluster that a plain OTE-Stack child has dialled, the child's name and listener.
    pub const PLAIN_HELLO: Self = Self(32);
    /// Notice with the hello's id, `Result<(), Reason>`. With `Ok`, its stream carries the child's link.
    pub const PLAIN_LINK: Self = Self(33);

    /// Request, `Request`.
    pub const REQUEST: Self = Self(256);
    /// Answer from one cluster, `Answer`.
    pub const ANSWER: Self = Self(257);
    /// Answer for any number of clusters, `NoAnswer`.
    pub const NO_ANSWER: Self = Self(258);
    /// Cancel, empty.
    pub const CANCEL: Self = Self(259);
    /// Request, empty. Answered by an `Answer` whose body is the cluster's clock, in decimal Unix milliseconds.
    pub const PROBE: Self = Self(260);
    /// Request, a queued task in [`task`](super::task), which the site runs at most once.
    pub const TASK: Self = Self(261);
    /// Answer from one cluster, what became of a task.
    pub const TASK_RESULT: Self = Self(262);
    /// Notice that carries a stream, in [`stream`](super::stream).
    pub const STREAM: Self = Self(263);
    /// Notice, an `Attempt` that was cancelled. A site that is running it breaks it off.
    pub const BREAK_OFF: Self = Self(264);
    /// Request, a `Pull` in [`inventory`](super::inventory).
    pub const INVENTORY_PULL: Self = Self(270);
    /// Answer from one cluster, an `Update`.
    pub const INVENTORY_UPDATE: Self = Self(271);
    /// Report, empty: a pull would find something new. Repeated until one comes.
    pub const INVENTORY_NEWS: Self = Self(272);
    /// Report, empty. Its stream holds one edge report from a remote shim, and the root ends it once it has that.
    pub const EDGE_REPORT: Self = Self(288);

    /// Kinds below 256 keep the tree together, so a link sends them before all else, in order.
    pub fn is_control(self) -> bool {
        self.0 < 256
    }
}

/// How a message travels. Closed: every later kind of message takes one of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Route {
    /// For the peer on this link.
    Hop,
    /// Down to these clusters, each of which owes one answer.
    Request(Vec<ClusterName>),
    /// Up the way that the request with this id came, on behalf of these clusters.
    Answer(Vec<ClusterName>),
    /// Down the way that the request with this id went; no more answers are wanted.
    Cancel,
    /// Down to one cluster, which owes no answer.
    Notice(ClusterName),
    /// Up to the root, from this cluster.
    Report(ClusterName),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub kind: Kind,
    pub id: u64,
    pub route: Route,
    /// Links crossed so far, which ends a message that a passing loop would carry for ever.
    pub hops: u8,
}

/// Something that is dropped when a message has left the process, such as the credit of the link that brought it.
/// This is what bounds the queues on the way up.
pub type Hold = Box<dyn Send + Sync>;

pub struct ClusterMessage {
    pub head: Head,
    pub payload: Bytes,
    /// A byte stream that follows the message from link to link, such as the body of a large answer.
    pub stream: Option<Pipe>,
    pub hold: Option<Hold>,
}

impl ClusterMessage {
    pub fn new(kind: Kind, id: u64, route: Route, payload: &impl Serialize) -> Self {
        Self::raw(kind, id, route, codec::encode(payload))
    }

    /// A message whose payload is encoded already.
    pub fn raw(kind: Kind, id: u64, route: Route, payload: Bytes) -> Self {
        Self { head: Head { kind, id, route, hops: 0 }, payload, stream: None, hold: None }
    }

    pub fn cancel(id: u64) -> Self {
        Self::raw(Kind::CANCEL, id, Route::Cancel, Bytes::new())
    }

    /// Says for all of `names` why there is no answer, in as many messages as it takes.
    pub fn no_answers(id: u64, names: impl IntoIterator<Item = ClusterName>, why: &NoAnswer) -> Vec<Self> {
        let payload = codec::encode(why);
        let (mut groups, mut room) = (Vec::<Vec<ClusterName>>::new(), 0);
        for name in names {
            // A length takes up to three bytes.
            let bytes = name.as_str().len() + 3;
            if bytes > room {
                groups.push(Vec::new());
                room = MAX_UP_PAYLOAD_BYTES - payload.len();
            }
            room -= bytes;
            groups.last_mut().expect("a group was just started").push(name);
        }
        groups.into_iter().map(|names| Self::raw(Kind::NO_ANSWER, id, Route::Answer(names), payload.clone())).collect()
    }

    /// Drops the message, and tells whoever holds the other end of its stream why.
    pub fn refuse(self, reason: Reason) {
        if let Some(stream) = self.stream {
            stream.reset(reason);
        }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Malformed> {
        codec::decode(&self.payload)
    }

    /// What goes on the wire before the payload.
    pub fn encode_head(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        codec::append(&(&self.head, self.payload.len() as u64), &mut bytes);
        bytes
    }

    pub fn decode(bytes: Bytes) -> Result<Self, Malformed> {
        let ((head, length), used) = codec::decode_prefix::<(Head, u64)>(&bytes)?;
        let payload = bytes.slice(used..);
        if payload.len() as u64 != length {
            return Err(Malformed(format!("a payload of {} bytes was declared as {length}", payload.len())));
        }
        Ok(Self { head, payload, stream: None, hold: None })
    }
}

impl std::fmt::Debug for ClusterMessage {
    /// Leaves out the payload, which may hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} with {} bytes", self.head, self.payload.len())
    }
}
