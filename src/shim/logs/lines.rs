//! The body of a response as lines of bounded length.

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use hyper::body::Incoming;

pub struct Lines {
    body: Incoming,
    unread: Bytes,
    line: Line,
    limit: usize,
}

#[derive(Default)]
pub struct Line {
    /// Without its line end.
    pub bytes: Vec<u8>,
    /// How many more bytes it had.
    pub cut: usize,
}

impl Lines {
    pub fn new(body: Incoming, limit: usize) -> Self {
        Self { body, unread: Bytes::new(), line: Line::default(), limit }
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Line>, hyper::Error> {
        loop {
            let end = self.unread.iter().position(|byte| *byte == b'\n');
            let part = self.unread.split_to(end.unwrap_or(self.unread.len()));
            let kept = part.len().min(self.limit - self.line.bytes.len());
            self.line.bytes.extend_from_slice(&part[..kept]);
            self.line.cut += part.len() - kept;
            if end.is_some() {
                self.unread.advance(1);
                return Ok(Some(std::mem::take(&mut self.line)));
            }
            // A long log must not keep the thread from the links.
            tokio::task::coop::consume_budget().await;
            match self.body.frame().await.transpose()? {
                Some(frame) => self.unread = frame.into_data().unwrap_or_default(),
                None => return Ok(Some(std::mem::take(&mut self.line)).filter(|last| !last.bytes.is_empty())),
            }
        }
    }
}
