//! Runs the requests that come over a plain link: from an OTE-Stack parent, or from the controller that this process is
//! the remote shim of.

use std::{sync::Arc, time::Duration};

use tokio::{net::TcpListener, task::JoinSet, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    acceptor,
    budgets::{Account, Budgets},
    gateway,
    link::{KeepAlive, Link, Outbox},
    translate::{self, MAX_ANSWER_BYTES},
    wire::{Command, Message},
};
use crate::{
    admission::Permit,
    message::{
        ClusterName, Code, Reason,
        payload::{Answer, NoAnswer, Request},
    },
    shim::Shim,
};

/// A plain link has no way to cancel a request, so each needs a deadline.
const DEADLINE: Duration = Duration::from_secs(5 * 60);

/// Dropping it cancels what is running.
pub struct Responder {
    shim: Shim,
    outbox: Outbox,
    running: JoinSet<()>,
}

impl Responder {
    pub fn new(shim: Shim, outbox: Outbox) -> Self {
        Self { shim, outbox, running: JoinSet::new() }
    }

    /// Starts a `ControlReq` or a `ControlMultiReq`. An error ends the link.
    pub fn start(&mut self, message: &Message) -> Result<(), Reason> {
        while self.running.try_join_next().is_some() {}
        let (task, head, name) = (message.task()?, message.head.clone(), self.shim.name().clone());
        let (is_answered, Account { budgets, owner }) = (head.command() == Command::ControlReq, self.outbox.account());
        let slot = match budgets.requests.try_acquire(owner, 1) {
            Ok(slot) => slot,
            Err(exhausted) => {
                let why = NoAnswer::not_sent(Code::OVERLOADED, format!("at {name}, {exhausted}"));
                // A multi-request has no answer that could say so.
                return match is_answered {
                    true => self.outbox.try_send(translate::response(&head, name.as_str(), Err(why))),
                    false => Err(why.reason),
                };
            }
        };
        let (shim, outbox) = (self.shim.clone(), self.outbox.clone());
        self.running.spawn(async move {
            for request in translate::requests(task) {
                let mut memory = None;
                let running = timeout(DEADLINE, run(&shim, request, outbox.account(), &mut memory));
                let late = |_| Err(NoAnswer::unknown(Code::TIMEOUT, format!("no answer within {DEADLINE:?}")));
                match Box::pin(running).await.unwrap_or_else(late) {
                    result if is_answered => drop(outbox.send(translate::response(&head, name.as_str(), result)).await),
                    Ok(answer) => tracing::debug!(code = answer.code, "ran a part of a multi-request"),
                    Err(why) => tracing::warn!(reason = %why.reason, "a part of a multi-request got no answer"),
                }
            }
            drop(slot);
        });
        Ok(())
    }

    async fn serve(mut self, link: &mut Link) -> Result<std::convert::Infallible, Reason> {
        loop {
            let message = link.recv().await?;
            if let Command::ControlReq | Command::ControlMultiReq = message.head.command() {
                self.start(&message)?;
            }
        }
    }
}

/// An answer leaves whole, so a long one waits for `memory`, which the caller keeps until the answer is queued.
async fn run(
    shim: &Shim,
    request: Request,
    account: &Account,
    memory: &mut Option<Permit>,
) -> Result<Answer, NoAnswer> {
    translate::check(&request)?;
    let (mut answer, rest) = shim.call(request).await?;
    if let Some(pipe) = rest {
        let memory = memory.insert(account.budgets.bodies.acquire(&account.owner, MAX_ANSWER_BYTES).await);
        let rest = gateway::read_body(&pipe, MAX_ANSWER_BYTES, memory).await;
        let rest = rest.map_err(NoAnswer::maybe_run)?;
        answer.body = if answer.body.is_empty() { rest } else { [&answer.body[..], &rest].concat() }.into();
    }
    Ok(answer)
}

/// The server side of `-r`. Each controller that dials is served by the shim that `shim_for` makes for its name.
pub fn serve_controllers(
    listener: TcpListener,
    shim_for: impl Fn(ClusterName) -> Shim + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    let (budgets, shim_for) = (Budgets::new(), Arc::new(shim_for));
    acceptor::listen(listener, move |incoming, from| {
        let (account, shim_for) = (budgets.of_peer(&from.to_string()), shim_for.clone());
        async move {
            let name = incoming.path().strip_prefix("/clustercontroller/").and_then(|name| name.parse().ok());
            let Some(name) = name else {
                let reason = Reason::new(Code::HELLO, "a controller dials /clustercontroller/NAME");
                return Err(incoming.refuse(reason).await);
            };
            let mut link = incoming.accept(KeepAlive::PATIENT, account).await?;
            tracing::info!(cluster = %name, %from, "a controller connected");
            let responder = Responder::new(shim_for(name), link.outbox().clone());
            tokio::spawn(async move {
                let Err(reason) = responder.serve(&mut link).await;
                tracing::warn!(%from, code = reason.code.label(), %reason, "lost a controller");
                link.close(reason);
            });
            Ok(())
        }
    })
}
