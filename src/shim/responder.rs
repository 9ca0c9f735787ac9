//! Runs the requests that come over a plain link: from an OTE-Stack parent, or from the controller that this process is
//! the remote shim of.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use super::{MAX_BODIES_BYTES, MAX_REQUESTS, Shim};
use crate::{
    limits::{KIB, MIB},
    message::{
        Code, Reason,
        payload::{Answer, NoAnswer, Request},
    },
    ote::{Command, Message, Outbox, gateway, translate},
};

/// Nothing on a plain link cancels a request.
const DEADLINE: Duration = Duration::from_secs(5 * 60);
/// An answer leaves whole, so only a few long ones are gathered at a time.
const LONG_ANSWERS: usize = 4;

/// Dropping it cancels what is running.
pub struct Responder {
    shim: Shim,
    outbox: Outbox,
    running: JoinSet<()>,
    room_kib: Arc<Semaphore>,
    long_answers: Arc<Semaphore>,
}

impl Responder {
    pub fn new(shim: Shim, outbox: Outbox) -> Self {
        let [room_kib, long_answers] = [MAX_BODIES_BYTES / KIB, LONG_ANSWERS].map(|it| Arc::new(Semaphore::new(it)));
        Self { shim, outbox, running: JoinSet::new(), room_kib, long_answers }
    }

    /// Starts a `ControlReq` or a `ControlMultiReq`. An error ends the link.
    pub fn start(&mut self, message: &Message) -> Result<(), Reason> {
        while self.running.try_join_next().is_some() {}
        let (task, head, name) = (message.task()?, message.head.clone(), self.shim.name().clone());
        let is_answered = head.command() == Command::ControlReq;
        let weight = message.body.len().max(MAX_BODIES_BYTES / MAX_REQUESTS) / KIB;
        let Ok(room) = self.room_kib.clone().try_acquire_many_owned(weight as u32) else {
            let limit = format!("{MAX_REQUESTS} requests or {} MiB of bodies", MAX_BODIES_BYTES / MIB);
            let why = NoAnswer::not_sent(Code::OVERLOADED, format!("{name} has its limit of {limit} in progress"));
            // A multi-request has no answer to say so in.
            return if is_answered {
                self.outbox.try_send(translate::response(&head, name.as_str(), Err(why)))
            } else {
                Err(why.reason)
            };
        };
        let (shim, outbox, long_answers) = (self.shim.clone(), self.outbox.clone(), self.long_answers.clone());
        self.running.spawn(async move {
            for request in translate::requests(task) {
                let mut turn = None;
                let running =
                    timeout(DEADLINE, run(&shim, request, async { turn = long_answers.acquire().await.ok() }));
                let late = |_| Err(NoAnswer::unknown(Code::TIMEOUT, format!("no answer within {DEADLINE:?}")));
                match Box::pin(running).await.unwrap_or_else(late) {
                    result if is_answered => drop(outbox.send(translate::response(&head, name.as_str(), result)).await),
                    Ok(answer) => tracing::debug!(code = answer.code, "ran a part of a multi-request"),
                    Err(why) => tracing::warn!(reason = %why.reason, "a part of a multi-request got no answer"),
                }
            }
            drop(room);
        });
        Ok(())
    }
}

async fn run(shim: &Shim, request: Request, turn: impl Future<Output = ()>) -> Result<Answer, NoAnswer> {
    translate::check(&request)?;
    let (mut answer, rest) = shim.call(request).await?;
    if let Some(pipe) = rest {
        turn.await;
        let rest = gateway::read(&pipe, translate::MAX_ANSWER_BYTES).await;
        let rest = rest.map_err(|reason| NoAnswer { may_have_run: true, reason })?;
        answer.body = if answer.body.is_empty() { rest } else { [&answer.body[..], &rest].concat() }.into();
    }
    Ok(answer)
}
