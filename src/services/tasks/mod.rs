//! Queued tasks at a site, which go through a journal so that each attempt runs at most once.

pub mod journal;
mod resumable;
mod runner;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use self::resumable::{
    MAX_DIRECT_BYTES, ResumableOrder, ResumableReply, RunResumableTask, STAGE_INTERVAL, StageBody,
};
pub(super) use self::runner::Runner;
use super::definition::{Handler, Notice, NoticeHandler, Outcome, Response, Service};
use crate::{
    limits::{KIB, MAX_UP_PAYLOAD_BYTES},
    message::{
        Kind,
        codec::{self, Malformed},
        task::{Attempt, Ending, Order, Reply},
    },
    pipe::Pipe,
};

/// A longer body follows the response in a stream. The other fields are far smaller than the KiB that is left.
const MAX_INLINE_BODY_BYTES: usize = MAX_UP_PAYLOAD_BYTES - KIB;

pub struct RunTask;

impl Service for RunTask {
    const KIND: Kind = Kind::TASK;
    const RESPONSE_KIND: Kind = Kind::TASK_RESULT;
    type Request = Order;
    type Response = Reply;
}

impl Handler<RunTask> for Runner {
    async fn handle(self, request: Order) -> Outcome<RunTask> {
        let mut value = self.respond(request).await?;
        let stream = match &mut value {
            Reply::Ended(Ending { result: Ok(answer), .. }) if answer.body.len() > MAX_INLINE_BODY_BYTES => {
                Some(Pipe::holding(std::mem::take(&mut answer.body)))
            }
            _ => None,
        };
        Ok(Response { value, stream })
    }
}

/// Stops an attempt that was cancelled, if the site is running it.
pub struct AbortTask;

impl Notice for AbortTask {
    const KIND: Kind = Kind::BREAK_OFF;
    type Payload = Attempt;

    fn encode(attempt: &Attempt) -> Bytes {
        codec::encode(attempt)
    }

    fn decode(bytes: &[u8]) -> Result<Attempt, Malformed> {
        codec::decode(bytes)
    }
}

impl NoticeHandler<AbortTask> for Runner {
    fn handle(&self, attempt: Attempt, _: Option<Pipe>) {
        self.abort(&attempt);
    }
}
