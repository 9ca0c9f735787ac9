//! What a small exchange looks like on the wire. Each carries its own number, so a wrong or stale answer shows.

use std::{borrow::Cow, io::Write};

use httparse::Status;

pub const PAYLOAD_BYTES: usize = 128;

#[derive(Clone, Copy)]
pub enum Protocol {
    /// A POST that the backend echoes.
    Http,
    /// The same POST, as a request of the operator API to the cluster `site`.
    Api,
    /// A message to the subject `echo`, answered at the inbox of this number.
    Nats(u64),
}

fn payload(serial: u64) -> String {
    format!("{serial:016x}").repeat(PAYLOAD_BYTES / 16)
}

impl Protocol {
    pub fn ask(self, serial: u64, out: &mut Vec<u8>) {
        let payload = payload(serial);
        let post = |path: &str, body: &str, out: &mut Vec<u8>| {
            write!(out, "POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        };
        match self {
            Self::Http => post("/", &payload, out),
            Self::Api => {
                let request = format!(r#"{{"destination":"backend","method":"POST","uri":"/","body":"{payload}"}}"#);
                post("/v1/requests", &format!(r#"{{"targets":{{"clusters":"site"}},"request":{request}}}"#), out)
            }
            Self::Nats(inbox) => write!(out, "PUB echo inbox.{inbox} {PAYLOAD_BYTES}\r\n{payload}\r\n"),
        }
        .unwrap();
    }

    /// The length of the answer at the start of `bytes`, once it is whole. Panics unless it answers `serial`.
    pub fn check(self, serial: u64, bytes: &[u8]) -> Option<usize> {
        let (length, is_right) = match self {
            Self::Http => http_message(bytes).map(|(length, body)| (length, *body == *payload(serial).as_bytes()))?,
            Self::Api => {
                #[derive(serde::Deserialize)]
                struct Line<'a> {
                    code: u16,
                    body: &'a str,
                }
                let (length, line) = http_message(bytes)?;
                let line = serde_json::from_slice::<Line>(&line);
                (length, line.is_ok_and(|line| line.code == 200 && line.body == payload(serial)))
            }
            Self::Nats(_) => {
                nats_message(bytes).map(|(length, _, body)| (length, body == payload(serial).as_bytes()))?
            }
        };
        assert!(is_right, "a wrong answer to request {serial}: {}", String::from_utf8_lossy(&bytes[..length]));
        Some(length)
    }
}

/// A line without its end, and what follows it.
fn line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    Some((bytes[..end].trim_ascii_end(), &bytes[end + 1..]))
}

/// The length and the body of the request or response at the start of `bytes`, once it is whole.
pub fn http_message(bytes: &[u8]) -> Option<(usize, Cow<'_, [u8]>)> {
    let (mut headers, (_, rest)) = ([httparse::EMPTY_HEADER; 16], line(bytes)?);
    let Status::Complete((length, headers)) = httparse::parse_headers(rest, &mut headers).unwrap() else { return None };
    let mut at = bytes.len() - rest.len() + length;
    if let Some(header) = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        let end = at + str::from_utf8(header.value).unwrap().parse::<usize>().unwrap();
        return Some((end, bytes.get(at..end)?.into()));
    }
    let mut body = Vec::new();
    loop {
        let Status::Complete((skip, size)) = httparse::parse_chunk_size(&bytes[at..]).unwrap() else { return None };
        let chunk = bytes.get(at + skip..at + skip + size as usize + 2)?;
        body.extend_from_slice(&chunk[..size as usize]);
        at += skip + chunk.len();
        if size == 0 {
            return Some((at, body.into()));
        }
    }
}

/// The length up to the end of the first `MSG`, its reply subject if it has one, and its payload.
pub fn nats_message(bytes: &[u8]) -> Option<(usize, Option<&str>, &[u8])> {
    let mut rest = bytes;
    loop {
        let (head, after) = line(rest)?;
        let head = str::from_utf8(head).unwrap();
        assert!(!head.starts_with("-ERR"), "NATS says {head}");
        if let Some((fields, size)) = head.strip_prefix("MSG ").and_then(|fields| fields.rsplit_once(' ')) {
            let size: usize = size.parse().unwrap();
            let end = bytes.len() - after.get(size + 2..)?.len();
            return Some((end, fields.split(' ').nth(2), &after[..size]));
        }
        rest = after;
    }
}
