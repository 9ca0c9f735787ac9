//! The payloads that open streams: gateway calls, forwarded connections and searches of logs.
//!
//! The root sends a notice of [`Kind::STREAM`](crate::message::Kind::STREAM) whose payload is an [`Open`], and may
//! write to its pipe at once, so a stream costs no round trip of its own. The site first writes one reply, with its
//! length before it. All other bytes are raw, and each direction ends as the pipe's does.

mod target;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use self::target::Target;
use crate::{
    message::{
        Reason,
        codec::{self, Malformed},
        logs::Logs,
        payload::Impersonation,
        reason::printable,
    },
    text,
};

const HTTP: u16 = 1;
const TCP: u16 = 2;
const LOGS: u16 = 3;

/// On the wire a kind and then its fields, so that a site can name a kind that it does not know.
#[derive(Debug, PartialEq)]
pub enum Open {
    Http(Http),
    Tcp(Tcp),
    Logs(Box<Logs>),
    Unknown(u16),
}

/// One request to the Kubernetes API. After the reply come the response's body, or the upgraded connection.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Http {
    pub method: String,
    pub uri: String,
    pub headers: Vec<(String, Bytes)>,
    pub sends: Sends,
    pub user: Option<Impersonation>,
}

/// What the root writes to the pipe of an [`Http`] stream.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Sends {
    Nothing,
    /// The request's body, and its length if that is known.
    Body(Option<u64>),
    /// Nothing until a reply of 101, and then this protocol.
    Upgrade(String),
}

/// One TCP connection.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Tcp {
    pub target: Target,
    pub user: Option<Impersonation>,
    /// Only says whether the target exists and may be used, and connects to nothing.
    pub dry_run: bool,
}

/// The head of the response. For a TCP stream, 200 and no headers.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub code: u16,
    pub headers: Vec<(String, Bytes)>,
}

/// Why a stream was not opened, with the HTTP status that stands for it.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Declined {
    pub code: u16,
    #[serde(deserialize_with = "printable")]
    pub text: String,
}

pub type OpenReply = Result<Opened, Declined>;

impl Open {
    pub fn encode(&self) -> Bytes {
        match self {
            Self::Http(http) => codec::encode(&(HTTP, http)),
            Self::Tcp(tcp) => codec::encode(&(TCP, tcp)),
            Self::Logs(logs) => codec::encode(&(LOGS, logs)),
            Self::Unknown(kind) => codec::encode(kind),
        }
    }

    pub fn decode(payload: &[u8]) -> Result<Self, Malformed> {
        match codec::decode_prefix(payload)? {
            (HTTP, used) => codec::decode(&payload[used..]).map(Self::Http),
            (TCP, used) => codec::decode(&payload[used..]).map(Self::Tcp),
            (LOGS, used) => codec::decode(&payload[used..]).map(Self::Logs),
            (kind, _) => Ok(Self::Unknown(kind)),
        }
    }
}

impl Opened {
    pub const CONNECTED: Self = Self { code: 200, headers: Vec::new() };
}

impl Declined {
    pub fn new(code: u16, text: impl AsRef<str>) -> Self {
        Self { code, text: text::line(text.as_ref()) }
    }
}

impl From<Reason> for Declined {
    fn from(reason: Reason) -> Self {
        let text = reason.to_string();
        Self { code: crate::message::payload::NoAnswer::maybe_run(reason).status(), text }
    }
}

/// Headers as they travel. A value need not be UTF-8.
pub fn wire_headers<'a>(
    headers: impl IntoIterator<Item = (&'a http::HeaderName, &'a http::HeaderValue)>,
) -> Vec<(String, Bytes)> {
    headers.into_iter().map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes()))).collect()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::{
        message::{
            Code,
            logs::{Entry, Source},
        },
        pipe::{Pipe, read_reply, write_reply},
    };

    #[test]
    fn released_forms_keep_their_bytes() {
        let user = || Some(Impersonation { user: "u".into(), groups: vec!["g".into()] });
        let http = |sends, user| {
            let headers = vec![("a".into(), Bytes::from_static(b"\xff"))];
            Open::Http(Http { method: "PUT".into(), uri: "/x".into(), headers, sends, user })
        };
        let tcp = |target: &str, user, dry_run| Open::Tcp(Tcp { target: target.parse().unwrap(), user, dry_run });
        let source = Source { pod: "p".into(), ..Source::default() };
        let (namespace, grep, seen) = (Some("n".into()), Some("g".into()), vec![(source.clone(), "t".into())]);
        let logs =
            Logs { namespace, grep, since_seconds: Some(5), tail: Some(6), follow: true, seen, ..Logs::default() };
        let entries = [
            Entry::Line { source, time: "t".into(), text: "l".into() },
            Entry::Cut { text: "c".into() },
            Entry::Failed { text: "f".into() },
            Entry::End,
        ];
        assert_eq!(codec::encode(&entries), &b"\x00\x00\x01p\x00\x01t\x01l\x01\x01c\x02\x01f\x03"[..]);
        for (open, bytes) in [
            (http(Sends::Nothing, user()), &b"\x01\x03PUT\x02/x\x01\x01a\x01\xff\x00\x01\x01u\x01\x01g"[..]),
            (http(Sends::Body(Some(7)), None), b"\x01\x03PUT\x02/x\x01\x01a\x01\xff\x01\x01\x07\x00"),
            (http(Sends::Upgrade("ws".into()), None), b"\x01\x03PUT\x02/x\x01\x01a\x01\xff\x02\x02ws\x00"),
            (tcp("ssh", None, true), b"\x02\x03ssh\x00\x01"),
            (tcp("svc/a/b:1", user(), false), b"\x02\x09svc/a/b:1\x01\x01u\x01\x01g\x00"),
            (
                Open::Logs(Box::new(logs)),
                b"\x03\x00\x01\x01n\x00\x00\x00\x01\x01g\x01\x05\x01\x06\x00\x01\x01\x00\x01p\x00\x01t",
            ),
            (Open::Unknown(9), b"\x09"),
        ] {
            assert_eq!(open.encode(), bytes);
            assert_eq!(Open::decode(&[bytes, b"a later extension"].concat()).unwrap(), open);
        }
        for (reply, bytes) in [
            (Ok(Opened::CONNECTED), &b"\0\0\0\x03\x00\xc8\x00"[..]),
            (Err(Declined::new(404, "no")), b"\0\0\0\x07\x01\xfb\x94\x01\x02no"),
        ] {
            let (site, root) = Pipe::pair();
            write_reply(&site, &reply);
            assert_eq!(root.recv().now_or_never(), Some(Ok(Some(Bytes::from_static(bytes)))));
            site.push([bytes, b"body"].concat().into());
            assert_eq!(read_reply(&root).now_or_never(), Some(Ok(reply)));
            assert_eq!(root.recv().now_or_never(), Some(Ok(Some("body".into()))));
        }
    }

    #[test]
    fn a_reply_that_is_cut_forged_or_missing_is_a_refusal() {
        for bytes in [&b""[..], b"\0\0", b"\0\0\0\x03\x00", b"\xff\xff\xff\xff", b"\0\0\0\x01\x07"] {
            let (site, root) = Pipe::pair();
            site.push(bytes.into());
            site.finish();
            assert_eq!(Declined::from(read_reply(&root).now_or_never().unwrap().unwrap_err()).code, 502);
        }
        let (site, root) = Pipe::pair();
        site.reset(Reason::new(Code::OFFLINE, "gone"));
        assert_eq!(read_reply(&root).now_or_never(), Some(Err(Reason::new(Code::OFFLINE, "gone"))));
    }
}
