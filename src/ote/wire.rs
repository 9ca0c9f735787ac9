//! OTE-Stack's protobuf messages.

use bytes::Bytes;
use prost::Message as _;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    limits::{KIB, MIB},
    message::{Code, Reason},
};

/// A plain link cannot split a message, so this also bounds an answer and an edge report.
pub const MAX_MESSAGE_BYTES: usize = 32 * MIB;
/// Bounds the id and the names in a head, because they are copied into each answer. A selector may be longer.
const MAX_FIELD_BYTES: usize = KIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
#[repr(i32)]
pub enum Command {
    /// Also any command that this release does not know.
    Reserved = 0,
    ClusterRegist = 1,
    ClusterUnregist = 2,
    NeighborRoute = 3,
    SubTreeRoute = 4,
    ControlReq = 7,
    ControlResp = 8,
    EdgeReport = 9,
    ControlMultiReq = 10,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Head {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(enumeration = "Command", tag = "2")]
    pub command: i32,
    #[prost(string, tag = "3")]
    pub selector: String,
    #[prost(string, tag = "4")]
    pub cluster: String,
    #[prost(string, tag = "5")]
    pub parent: String,
}

impl Head {
    pub fn of(command: Command) -> Self {
        Self { command: command.into(), ..Self::default() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Envelope {
    #[prost(message, optional, tag = "1")]
    head: Option<Head>,
    #[prost(bytes = "bytes", tag = "2")]
    body: Bytes,
}

/// Both of OTE-Stack's tasks: that of a `ControlReq` has at most one body, and that of a `ControlMultiReq` any number.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Task {
    #[prost(string, tag = "1")]
    pub destination: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(string, tag = "3")]
    pub uri: String,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub bodies: Vec<Bytes>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Response {
    #[prost(int64, tag = "1")]
    pub timestamp: i64,
    #[prost(int32, tag = "2")]
    pub code: i32,
    #[prost(bytes = "bytes", tag = "3")]
    pub body: Bytes,
}

#[derive(Clone, PartialEq)]
pub struct Message {
    pub head: Head,
    pub body: Bytes,
}

pub fn unix_seconds() -> i64 {
    crate::identity::unix_now().as_secs() as i64
}

pub fn bad(what: &str, fault: impl std::fmt::Display) -> Reason {
    Reason::new(Code::PROTOCOL, format!("the plain peer sent bad {what}: {fault}"))
}

pub fn request_from_child() -> Reason {
    Reason::new(Code::PROTOCOL, "the plain child sent a request, and requests travel only down")
}

impl Message {
    pub fn with_json(head: Head, body: &impl Serialize) -> Self {
        Self { head, body: serde_json::to_vec(body).expect("these bodies have only text for keys").into() }
    }

    pub fn with_protobuf(head: Head, body: &impl prost::Message) -> Self {
        Self { head, body: body.encode_to_vec().into() }
    }

    pub fn decode(bytes: Bytes) -> Result<Self, Reason> {
        let Envelope { head, body } = Envelope::decode(bytes).map_err(|error| bad("protobuf", error))?;
        let head = head.ok_or_else(|| bad("protobuf", "a message has no head"))?;
        if [&head.id, &head.cluster, &head.parent].iter().any(|field| field.len() > MAX_FIELD_BYTES) {
            return Err(bad("protobuf", "an id or a name is over 1 KiB"));
        }
        Ok(Self { head, body })
    }

    /// The message without its body. The result decodes as a message of its own.
    pub fn encode_head(&self) -> Vec<u8> {
        Envelope { head: Some(self.head.clone()), body: Bytes::new() }.encode_to_vec()
    }

    /// All that comes before the bytes of the body, so that many links can share one body.
    pub fn encode_start(&self) -> Vec<u8> {
        let mut start = self.encode_head();
        if !self.body.is_empty() {
            prost::encoding::encode_key(2, prost::encoding::WireType::LengthDelimited, &mut start);
            prost::encoding::encode_varint(self.body.len() as u64, &mut start);
        }
        start
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Reason> {
        serde_json::from_slice(&self.body).map_err(|error| bad("JSON", error))
    }

    pub fn task(&self) -> Result<Task, Reason> {
        let mut task = Task::decode(self.body.clone()).map_err(|error| bad("protobuf", error))?;
        if self.head.command() == Command::ControlReq {
            // Protobuf leaves out an empty field, and takes the last of one that is repeated.
            task.bodies = vec![task.bodies.pop().unwrap_or_default()];
        }
        Ok(task)
    }

    pub fn response(&self) -> Result<Response, Reason> {
        Response::decode(self.body.clone()).map_err(|error| bad("protobuf", error))
    }
}
