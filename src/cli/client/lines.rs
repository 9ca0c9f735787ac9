//! A reply that is one JSON value a line, read as it comes.

use bytes::BytesMut;
use http::Response;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::Body;

pub struct Lines {
    body: Body,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end, so that a long line is searched once.
    searched: usize,
}

impl Lines {
    pub fn new(response: Response<Incoming>) -> Self {
        Self { body: Body::of(response), buffer: BytesMut::new(), searched: 0 }
    }

    /// Whether [`Lines::next`] has a line without waiting.
    pub fn has_more(&self) -> bool {
        self.buffer.trim_ascii_start().contains(&b'\n')
    }

    /// Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        loop {
            if let Some(end) = self.buffer[self.searched..].iter().position(|byte| *byte == b'\n') {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + end + 1);
                // An empty line only keeps the connection alive.
                if line.len() > 1 {
                    return super::parse(&line).map(Some);
                }
                continue;
            }
            self.searched = self.buffer.len();
            match self.body.next().await? {
                Some(piece) => self.buffer.extend_from_slice(&piece),
                None if self.buffer.is_empty() => return Ok(None),
                None => anyhow::bail!(super::CUT),
            }
        }
    }
}
