//! What is asked of this very cluster, whether by its parent or, on the root, by `fleet`.
//!
//! A queued task goes through the journal, and all else straight to the shim.

pub mod journal;
mod runner;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{
    channel::ClusterMessage,
    limits::{KIB, MAX_UP_PAYLOAD_BYTES},
    message::{
        Kind, Route,
        payload::NoAnswer,
        task::{Ending, Reply},
    },
    pipe::Pipe,
    shim::{
        Shim,
        inventory::{Collector, Scope},
    },
    store::SiteStore,
};
use runner::Runner;

/// A body up to this long rides in its reply, whose other fields are far smaller than what is left.
const MAX_INLINE_BYTES: usize = MAX_UP_PAYLOAD_BYTES - KIB;
const TASK_GRACE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Local {
    shim: Shim,
    runner: Runner,
    inventory: Option<Collector>,
}

impl Local {
    /// Needs a tokio runtime.
    pub fn new(shim: Shim, store: SiteStore) -> Self {
        let runner = Runner::new(shim.clone(), store);
        let checker = runner.clone();
        tokio::spawn(async move { checker.check().await });
        Self { shim, runner, inventory: None }
    }

    pub fn with_inventory(self, scope: &Scope) -> Self {
        Self { inventory: Some(Collector::start(&self.shim, scope)), ..self }
    }

    /// The report that has the root pull the inventory, each time that one is due. Safe to cancel.
    pub async fn news(&self) -> ClusterMessage {
        match &self.inventory {
            Some(inventory) => inventory.news().await,
            None => std::future::pending().await,
        }
        ClusterMessage::new(Kind::INVENTORY_NEWS, 0, Route::Report(self.shim.name().clone()), &())
    }

    pub fn shim(&self) -> &Shim {
        &self.shim
    }

    /// Dropping the future cancels a request, but not a task that has started.
    pub async fn answer(&self, request: ClusterMessage) -> ClusterMessage {
        if let (Kind::INVENTORY_PULL, Some(inventory)) = (request.head.kind, &self.inventory) {
            return inventory.answer(&request);
        }
        if request.head.kind != Kind::TASK {
            return self.shim.answer(request).await;
        }
        let (id, order) = (request.head.id, request.read());
        drop(request);
        let reply = match order {
            Ok(order) => Box::pin(self.runner.obey(order)).await,
            Err(malformed) => Err(NoAnswer { may_have_run: false, reason: malformed.into() }),
        };
        let route = Route::Answer(vec![self.shim.name().clone()]);
        match reply {
            Ok(mut reply) => {
                let stream = large_body(&mut reply);
                ClusterMessage { stream, ..ClusterMessage::new(Kind::TASK_RESULT, id, route, &reply) }
            }
            Err(no_answer) => ClusterMessage::new(Kind::NO_ANSWER, id, route, &no_answer),
        }
    }

    pub async fn notice(&self, notice: ClusterMessage) {
        if notice.head.kind != Kind::BREAK_OFF {
            self.shim.notice(notice).await;
        } else if let Ok(attempt) = notice.read() {
            self.runner.break_off(&attempt);
        }
    }

    /// Gives a task that is running a little time to end, so that a clean stop need not leave it unknown.
    pub async fn wind_down(&self) {
        if tokio::time::timeout(TASK_GRACE, self.runner.idle()).await.is_err() {
            tracing::warn!("a queued task is still running, so its result will be unknown");
        }
    }
}

/// Moves a body that does not fit one message into a stream.
fn large_body(reply: &mut Reply) -> Option<Pipe> {
    match reply {
        Reply::Ended(Ending { result: Ok(kept), .. }) if kept.body.len() > MAX_INLINE_BYTES => {
            let (near, far) = Pipe::pair();
            near.push(std::mem::take(&mut kept.body));
            near.finish();
            Some(far)
        }
        _ => None,
    }
}
