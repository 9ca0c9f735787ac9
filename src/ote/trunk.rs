//! Carries a plain child's link from the cluster that it dialled to the root, as one stream.
//!
//! So only the root decides which names a plain peer gets, and no cluster between the two knows of it. On the stream a
//! message is the lengths of its head and its body, each in four big-endian bytes, and then the two.

use std::{future::poll_fn, time::Duration};

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Link, MAX_MESSAGE_BYTES, Message,
    link::{Ends, Inbox, Queue, ended},
};
use crate::{
    limits::{KIB, MIB},
    message::{ClusterName, Code, Reason},
    net::Address,
    pipe::Pipe,
};

/// Long bodies that are put together from pieces, in the whole process, until they have been used.
static GATHERED_KIB: Semaphore = Semaphore::const_new(256 * MIB / KIB);
const SHORT_BYTES: usize = 64 * KIB;
/// A body that has stopped coming must give its room back.
const STALLED_AFTER: Duration = Duration::from_secs(120);

/// The payload of [`Kind::PLAIN_HELLO`](crate::message::Kind::PLAIN_HELLO).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub name: ClusterName,
    pub listen: Option<Address>,
}

struct Gathered {
    bytes: Vec<u8>,
    _room: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Gathered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub fn start(pipe: Pipe) -> Link {
    let (link, Ends { inbox, queue, closing }) = Link::new();
    tokio::spawn(async move {
        let reason = tokio::select! {
            // An owner that closes also drops its channels, and its reason is the better one.
            biased;
            reason = closing => reason.unwrap_or_else(|_| ended()),
            Err(reason) = pass_in(&pipe, &inbox) => reason,
            Err(reason) = pass_out(&pipe, queue) => reason,
        };
        pipe.reset(reason.clone());
        let _ = inbox.send(Err(reason)).await;
    });
    link
}

async fn pass_in(pipe: &Pipe, inbox: &Inbox) -> Result<(), Reason> {
    loop {
        inbox.send(Ok(read(pipe).await?)).await.map_err(|_| ended())?;
    }
}

async fn pass_out(pipe: &Pipe, mut queue: Queue) -> Result<(), Reason> {
    loop {
        let (message, _room) = queue.recv().await.ok_or_else(ended)?;
        write(pipe, message);
        poll_fn(|cx| pipe.poll_room(cx)).await?;
    }
}

pub fn write(pipe: &Pipe, message: Message) {
    let head = message.encode_head();
    let lengths = [head.len(), message.body.len()].map(|length| (length as u32).to_be_bytes());
    pipe.push([lengths.as_flattened(), &head].concat().into());
    pipe.push(message.body);
}

pub async fn read(pipe: &Pipe) -> Result<Message, Reason> {
    let mut lengths = take(pipe, 8).await?;
    let (head, body) = (lengths.get_u32() as usize, lengths.get_u32() as usize);
    if head + body > MAX_MESSAGE_BYTES {
        return Err(Reason::new(Code::TOO_LARGE, format!("a plain message is over {} MiB", MAX_MESSAGE_BYTES / MIB)));
    }
    let Message { head, .. } = Message::decode(take(pipe, head).await?)?;
    Ok(Message { head, body: take(pipe, body).await? })
}

async fn take(pipe: &Pipe, length: usize) -> Result<Bytes, Reason> {
    if length == 0 {
        return Ok(Bytes::new());
    }
    let next = async |most| poll_fn(|cx| pipe.poll_take(cx, most)).await?.ok_or_else(ended);
    let first = next(length).await?;
    if first.len() == length {
        return Ok(first);
    }
    let room = if length > SHORT_BYTES { GATHERED_KIB.acquire_many((length / KIB) as u32).await.ok() } else { None };
    let mut bytes = Vec::with_capacity(length);
    bytes.extend_from_slice(&first);
    while bytes.len() < length {
        let stalled = |_| Reason::new(Code::TIMEOUT, format!("a plain message stalled for {STALLED_AFTER:?}"));
        let piece = tokio::time::timeout(STALLED_AFTER, next(length - bytes.len())).await.map_err(stalled)??;
        bytes.extend_from_slice(&piece);
    }
    Ok(Bytes::from_owner(Gathered { bytes, _room: room }))
}
