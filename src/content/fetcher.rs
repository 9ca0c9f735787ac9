//! Fetches the pieces that a process lacks into its cache, for all its transfers over one stream.
//!
//! It writes the digest of each piece that it wants, and reads the answers in the same order.

use std::{
    convert::Infallible,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::future::{BoxFuture, Either, select};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Cache,
    schedule::{Next, Schedule},
};
use crate::{
    message::{ClusterName, Code, Reason, content::Digest},
    pipe::{Pipe, read_framed},
};

/// How long the cache of a relay that served wrong bytes is passed over.
const DISTRUST_FOR: Duration = Duration::from_secs(24 * 3600);

/// Where pieces come from, and the clock. The simulator has its own.
pub trait Source: Send + Sync {
    /// The cluster at the other end of the link.
    fn peer(&self) -> ClusterName;

    /// Opens a stream to [`Content::serve`](super::Content::serve). With `past_peer`, to the root's, sealed.
    fn open(&self, past_peer: bool) -> BoxFuture<'_, Pipe>;

    fn now(&self) -> Instant {
        crate::identity::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }
}

#[derive(Clone, Default)]
pub struct Fetcher(Arc<Shared>);

#[derive(Default)]
struct Shared {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

fn interrupted(reason: Reason) -> Reason {
    match reason.code {
        Code::NO_PATH => reason,
        _ => Reason::new(Code::NO_PATH, format!("the transfer was interrupted: {reason}")),
    }
}

impl Fetcher {
    fn update<T>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let result = change(&mut self.0.schedule.lock());
        self.0.changed.notify_one();
        result
    }

    pub fn set_rate(&self, bytes_per_second: Option<u64>) {
        self.update(|schedule| schedule.bytes_per_second = bytes_per_second);
    }

    /// Ends once the piece is in the cache. An error is `NOT_FOUND` or `NO_PATH`.
    pub fn fetch(&self, digest: Digest, turn: &mut u64) -> impl Future<Output = Result<(), Reason>> + use<> {
        let arrived = self.update(|schedule| schedule.want(digest, turn));
        async { arrived.await.unwrap_or_else(|_| Err(Reason::new(Code::NO_PATH, "the controller is stopping"))) }
    }

    pub async fn run(self, cache: Cache, source: impl Source) -> Infallible {
        let mut distrusted: Option<(ClusterName, Instant)> = None;
        loop {
            while self.0.schedule.lock().is_empty() {
                self.0.changed.notified().await;
            }
            let peer = source.peer();
            let past_peer = distrusted.as_ref().is_some_and(|(name, until)| *name == peer && source.now() < *until);
            let pipe = source.open(past_peer).await;
            let (asking, receiving) = (pin!(self.ask(&pipe, &source)), pin!(self.receive(&pipe, &cache, &source)));
            let (Either::Left((mut reason, _)) | Either::Right((mut reason, _))) = select(asking, receiving).await;
            if reason.code == Code::CORRUPT {
                cache.metrics().wrong_pieces.inc();
                tracing::warn!(from = %peer, "a piece of content came with wrong bytes; that cluster's cache is passed over");
                reason = Reason::new(Code::CORRUPT, format!("{peer} served wrong bytes"));
                distrusted = Some((peer, source.now() + DISTRUST_FOR));
            }
            self.0.schedule.lock().handle_broken(&interrupted(reason));
        }
    }

    async fn ask(&self, pipe: &Pipe, source: &impl Source) -> Reason {
        loop {
            let next = self.0.schedule.lock().next(source.now());
            match next {
                Next::Ask(digest) => pipe.push(Bytes::copy_from_slice(&digest.0)),
                Next::Wait(until) => drop(select(pin!(self.0.changed.notified()), source.sleep_until(until)).await),
                Next::Close => return Reason::new(Code::CANCELLED, "nothing is wanted"),
                Next::Stalled => return Reason::new(Code::TIMEOUT, "no piece came for ten minutes"),
            }
        }
    }

    async fn receive(&self, pipe: &Pipe, cache: &Cache, source: &impl Source) -> Reason {
        loop {
            let answer = match read_framed::<Result<Bytes, Reason>>(pipe).await {
                Ok(answer) => answer,
                Err(reason) => return interrupted(reason),
            };
            let awaited = self.0.schedule.lock().awaited();
            let answer = match (answer, awaited) {
                (Ok(piece), Some(digest)) if Digest::of(&piece) == digest => {
                    let length = piece.len();
                    cache.metrics().fetched_bytes.inc_by(length as u64);
                    // If the disk has no room, its readers find it in memory.
                    let _ = cache.put(digest, piece).await;
                    Ok(length)
                }
                (Err(reason), Some(_)) if reason.code == Code::NOT_FOUND => Err(reason),
                (Err(reason), Some(_)) => Err(interrupted(reason)),
                _ => return Reason::new(Code::CORRUPT, ""),
            };
            self.update(|schedule| schedule.handle_answer(answer, source.now()));
        }
    }
}
