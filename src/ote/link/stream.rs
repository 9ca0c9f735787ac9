//! Carries a plain child's link from the cluster that it dialled to the root, as one stream through the tree.
//!
//! That way only the root decides which names a plain peer gets, and the clusters between the two need not know of it.
//! On the stream a message is the lengths of its head and its body, each in four big-endian bytes, and then the two.

use std::{future::poll_fn, time::Duration};

use bytes::{Buf, Bytes};

use super::{Inbox, Link, LinkEnds, Queue, ended};
use crate::{
    limits::MIB,
    message::{Code, Reason},
    ote::{
        budgets::{Account, Reservation},
        wire::{MAX_MESSAGE_BYTES, Message},
    },
    pipe::Pipe,
};

/// A message that has stopped coming must give its reservation back.
const STALLED_AFTER: Duration = Duration::from_secs(120);

pub fn start(pipe: Pipe, account: Account) -> Link {
    let (link, LinkEnds { inbox, queue, closing }) = Link::new(account.clone());
    tokio::spawn(async move {
        let reason = tokio::select! {
            // An owner that closes the link also drops its channels, and the reason that it gave says more.
            biased;
            reason = closing => reason.unwrap_or_else(|_| ended()),
            Err(reason) = read_all(&pipe, &inbox, &account) => reason,
            Err(reason) = write_all(&pipe, queue) => reason,
        };
        pipe.reset(reason.clone());
        let _ = inbox.send(Err(reason)).await;
    });
    link
}

async fn read_all(pipe: &Pipe, inbox: &Inbox, account: &Account) -> Result<(), Reason> {
    loop {
        inbox.send(Ok(read(pipe, account).await?)).await.map_err(|_| ended())?;
    }
}

async fn write_all(pipe: &Pipe, mut queue: Queue) -> Result<(), Reason> {
    loop {
        let (message, _permits) = queue.recv().await.ok_or_else(ended)?;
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

pub async fn read(pipe: &Pipe, account: &Account) -> Result<Message, Reason> {
    let mut lengths = read_exact(pipe, 8, &mut None, account, 8).await?;
    let (head, body) = (lengths.get_u32() as usize, lengths.get_u32() as usize);
    let (total, mut reservation) = (head.saturating_add(body), None);
    if total > MAX_MESSAGE_BYTES {
        return Err(Reason::new(Code::TOO_LARGE, format!("a plain message is over {} MiB", MAX_MESSAGE_BYTES / MIB)));
    }
    let Message { head, .. } = Message::decode(read_exact(pipe, head, &mut reservation, account, total).await?)?;
    let body = read_exact(pipe, body, &mut reservation, account, total).await?;
    Ok(Message { head, body: reservation.into_iter().fold(body, |body, reservation| reservation.attach_to(body)) })
}

/// Reads a part of a message of `total` bytes. It starts `reservation` if it has to gather pieces.
async fn read_exact<'a>(
    pipe: &Pipe,
    length: usize,
    reservation: &mut Option<Reservation<'a>>,
    account: &'a Account,
    total: usize,
) -> Result<Bytes, Reason> {
    if length == 0 {
        return Ok(Bytes::new());
    }
    let next = async |most| poll_fn(|cx| pipe.poll_take(cx, most)).await?.ok_or_else(ended);
    let mut piece = next(length).await?;
    // Only a link in this process hands over a long part whole, and then it is counted already.
    if piece.len() == length {
        return Ok(piece);
    }
    let (mut bytes, reservation) = (Vec::new(), reservation.get_or_insert_with(|| Reservation::new(account)));
    loop {
        reservation.grow(piece.len(), total).await?;
        bytes.extend_from_slice(&piece);
        if bytes.len() == length {
            return Ok(bytes.into());
        }
        let stalled = |_| Reason::new(Code::TIMEOUT, format!("a plain message stalled for {STALLED_AFTER:?}"));
        piece = tokio::time::timeout(STALLED_AFTER, next(length - bytes.len())).await.map_err(stalled)??;
    }
}
