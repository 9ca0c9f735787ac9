//! Tasks whose large bodies and answers are content, and so resume after a break. Release 0.1.0 lacks these services.
//!
//! The body is fetched before the root asks for a ticket, so that a restart meanwhile leaves no doubt that the task has
//! not run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Runner;
use crate::{
    content::{Content, PIECE_BYTES},
    limits::MAX_REQUEST_BODY_BYTES,
    message::{
        Kind,
        content::{ContentRef, Secret},
        payload::NoAnswer,
        task::{Ending, Order, Reply},
    },
    services::definition::{Handler, Outcome, Service},
};

/// A body or an answer of up to one piece gains nothing as content, and travels with its message.
pub const MAX_DIRECT_BYTES: usize = PIECE_BYTES;
/// How long a site fetches before it says how far it has come.
pub const STAGE_INTERVAL: Duration = Duration::from_secs(30);

/// Has a site fetch a task's body into its cache. The response is the bytes so far, or `None` when it is ready.
pub struct StageBody;

impl Service for StageBody {
    const KIND: Kind = Kind::TASK_BODY;
    type Request = ContentRef;
    type Response = Option<u64>;
}

impl Handler<StageBody> for Content {
    async fn handle(self, body: ContentRef) -> Outcome<StageBody> {
        // Other content could keep pushing the first pieces out of memory, so it is read when the task is sent.
        if self.cache().check_room(body.size).await.is_err() {
            return Ok(None.into());
        }
        // The pieces that have been asked for still arrive after this has given up on them.
        match tokio::time::timeout(STAGE_INTERVAL, self.prefetch(body)).await {
            Ok(fetched) => fetched.map(|()| None.into()).map_err(NoAnswer::not_run),
            Err(_) => Ok(Some(self.held_bytes(body).await).into()),
        }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumableOrder {
    pub order: Order,
    /// Takes the place of the request's body.
    pub body: Option<ContentRef>,
    /// It is the same for each order about one attempt, so a site that has restarted makes the same pieces.
    pub answer_secret: Secret,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ResumableReply {
    pub reply: Reply,
    /// Takes the place of the answer's body. The root fetches it from the site.
    pub body: Option<ContentRef>,
}

pub struct RunResumableTask;

impl Service for RunResumableTask {
    const KIND: Kind = Kind::RESUMABLE_TASK;
    const MAX_RESPONSE_BYTES: usize = 2 * MAX_DIRECT_BYTES;
    type Request = ResumableOrder;
    type Response = ResumableReply;
}

impl Handler<RunResumableTask> for (Runner, Content) {
    async fn handle(self, request: ResumableOrder) -> Outcome<RunResumableTask> {
        let ((runner, content), ResumableOrder { mut order, body, answer_secret }) = (self, request);
        if let (Order::Run(_, _, request), Some(body)) = (&mut order, body) {
            request.body = content.load(body, MAX_REQUEST_BODY_BYTES).await.map_err(NoAnswer::not_run)?;
        }
        let mut reply = runner.respond(order).await?;
        let body = match &mut reply {
            Reply::Ended(Ending { result: Ok(answer), .. }) if answer.body.len() > MAX_DIRECT_BYTES => {
                let body = std::mem::take(&mut answer.body);
                Some(content.publish(answer_secret, &body).await.map_err(NoAnswer::maybe_run)?)
            }
            _ => None,
        };
        Ok(ResumableReply { reply, body }.into())
    }
}
