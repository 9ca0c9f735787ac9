//! Gateway calls and forwarded connections.

use bytes::Bytes;

use super::definition::{Notice, NoticeHandler};
use crate::{
    message::{Kind, codec::Malformed, stream::Open},
    pipe::Pipe,
    shim::Shim,
};

pub struct OpenStream;

impl Notice for OpenStream {
    const KIND: Kind = Kind::STREAM;
    type Payload = Open;

    fn encode(open: &Open) -> Bytes {
        open.encode()
    }

    fn decode(bytes: &[u8]) -> Result<Open, Malformed> {
        Open::decode(bytes)
    }
}

impl NoticeHandler<OpenStream> for Shim {
    fn handle(&self, open: Open, stream: Option<Pipe>) {
        if let Some(pipe) = stream {
            self.serve_stream(open, pipe);
        }
    }
}
