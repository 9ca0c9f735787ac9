//! What is framed on a pipe: a site's reply to the opening of a stream, and the body of a task's answer.

use bytes::{BufMut, BytesMut};

use super::Pipe;
use crate::{
    limits::KIB,
    message::{Code, Reason, codec, stream::OpenReply, task::Kept},
};

/// More than the largest head that a site reads from a destination.
const MAX_REPLY_BYTES: usize = 256 * KIB;

pub fn write_reply(pipe: &Pipe, reply: &OpenReply) {
    let encoded = codec::encode(reply);
    let mut framed = BytesMut::with_capacity(4 + encoded.len());
    framed.put_u32(encoded.len() as u32);
    framed.put_slice(&encoded);
    pipe.push(framed.freeze());
}

/// Takes the site's reply and no byte after it, or says why none came.
pub async fn read_reply(pipe: &Pipe) -> Result<OpenReply, Reason> {
    let length = take(pipe, 4).await?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_REPLY_BYTES {
        return Err(Reason::new(Code::PROTOCOL, format!("the site began a reply of {length} bytes")));
    }
    codec::decode(&take(pipe, length).await?).map_err(Reason::from)
}

async fn take(pipe: &Pipe, length: usize) -> Result<Vec<u8>, Reason> {
    let mut bytes = Vec::new();
    while bytes.len() < length {
        let chunk = std::future::poll_fn(|cx| pipe.poll_take(cx, length - bytes.len())).await?;
        bytes.extend_from_slice(&chunk.ok_or_else(|| Reason::new(Code::PROTOCOL, "the site sent no whole reply"))?);
    }
    Ok(bytes)
}

/// Appends what `stream` holds to `kept`, up to `limit` bytes in all.
pub async fn read_kept(kept: &mut Kept, stream: Option<Pipe>, limit: usize) -> Result<(), Reason> {
    let mut outcome = Ok(());
    if let Some(stream) = stream {
        let mut body = kept.body.to_vec();
        while body.len() <= limit {
            match stream.recv().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                end => {
                    outcome = end.map(drop);
                    break;
                }
            }
        }
        kept.body = body.into();
    }
    kept.cut(limit);
    outcome
}
