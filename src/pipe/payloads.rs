//! What is framed on a pipe: replies, such as a site's to the opening of a stream, and the body of a task's answer.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use super::Pipe;
use crate::{
    limits::KIB,
    message::{Code, Reason, codec, stream::OpenReply, task::Kept},
};

/// More than the largest head that a site reads from a destination.
const MAX_REPLY_BYTES: usize = 256 * KIB;
const LENGTH_BYTES: usize = 4;

/// A value with its length before it.
pub fn framed(value: &impl Serialize) -> Bytes {
    let mut bytes = vec![0; LENGTH_BYTES];
    codec::append(value, &mut bytes);
    let length = (bytes.len() - LENGTH_BYTES) as u32;
    bytes[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    bytes.into()
}

/// Takes one value and no byte after it, or says why none came.
pub async fn read_framed<T: DeserializeOwned>(pipe: &Pipe) -> Result<T, Reason> {
    let length =
        read_exactly(pipe, LENGTH_BYTES).await?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_REPLY_BYTES {
        return Err(Reason::new(Code::PROTOCOL, format!("the other end began a reply of {length} bytes")));
    }
    codec::decode(&read_exactly(pipe, length).await?).map_err(Reason::from)
}

pub fn write_reply(pipe: &Pipe, reply: &OpenReply) {
    pipe.push(framed(reply));
}

pub async fn read_reply(pipe: &Pipe) -> Result<OpenReply, Reason> {
    read_framed(pipe).await
}

pub async fn read_exactly(pipe: &Pipe, length: usize) -> Result<Vec<u8>, Reason> {
    let (mut bytes, cut) = (Vec::new(), || Reason::new(Code::PROTOCOL, "the other end sent no whole reply"));
    while bytes.len() < length {
        let chunk = std::future::poll_fn(|cx| pipe.poll_take(cx, length - bytes.len())).await?;
        bytes.extend_from_slice(&chunk.ok_or_else(cut)?);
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
