//! What the root can ask of a cluster: one typed definition and one handler for each service, and the table of them.
//!
//! A site, the root's own cluster and an imported cluster all answer from this table. `docs/development.md` shows how
//! to add to it.

pub mod apps;
mod content;
mod definition;
#[cfg(test)]
pub mod example;
pub mod images;
mod inventory;
mod news;
mod query;
mod request;
mod response;
pub mod settings;
mod staging;
mod stream;
mod table;
pub mod tasks;
pub mod upgrades;

use std::{sync::Arc, task::Poll};

use futures::{StreamExt, future::BoxFuture};
use parking_lot::Mutex;

pub use self::{
    content::{FetchFromRoot, FetchFromSite, Upstream},
    definition::{Handler, Notice, Outcome, Query, Report, Reporter, Response, Service},
    inventory::{InventoryChanged, PullInventory},
    news::News,
    query::ask,
    request::{Probe, SendRequest},
    response::{read_encoded, read_response},
    staging::{FromRoot, Patch, Progress, StallWatch},
    stream::OpenStream,
    tasks::{AbortTask, RunTask},
};
use self::{
    table::{Reports, Table},
    tasks::{RunResumableTask, Runner, StageBody},
};
use crate::{
    admission::{Budget, Owner},
    channel::ClusterMessage,
    content::Content,
    shim::{
        Shim,
        inventory::{Collector, Scope},
    },
    store::SiteStore,
};

/// The services of one cluster.
#[derive(Clone)]
pub struct Services {
    shim: Shim,
    runner: Runner,
    table: Arc<Table>,
    reports: Arc<Mutex<Reports>>,
}

impl Services {
    /// Needs a tokio runtime.
    pub fn new(shim: Shim, store: SiteStore) -> Self {
        let runner = Runner::start(shim.clone(), store);
        let table = Table::new(shim.name().clone())
            .serve::<SendRequest>(shim.clone())
            .serve::<Probe>(shim.clone())
            .serve::<RunTask>(runner.clone())
            .receive::<AbortTask>(runner.clone())
            .receive::<OpenStream>(shim.clone());
        #[cfg(test)]
        let table = table.serve::<example::Greet>(example::Greeter { cluster: shim.name().clone() });
        Self::with_table(shim, runner, table)
    }

    /// Also watches the cluster's inventory, until the result and its clones are dropped. It is apart from
    /// [`Services::new`] because a root watches its own cluster only while it leads.
    ///
    /// With a `budget`, the rows that it holds count against that.
    pub fn with_inventory(self, scope: &Scope, budget: Option<(Budget, Owner)>) -> Self {
        let collector = Collector::start(&self.shim, scope, budget);
        self.with_collector(collector)
    }

    /// As [`Services::with_inventory`], for a caller that keeps a handle to the collector.
    pub fn with_collector(self, collector: Collector) -> Self {
        let table = Arc::unwrap_or_clone(self.table);
        let table = table.serve::<PullInventory>(collector.clone()).report::<InventoryChanged>(collector);
        Self::with_table(self.shim, self.runner, table)
    }

    /// Also takes and gives content, as an enrolled site does.
    pub fn with_content(self, content: Content) -> Self {
        let table = Arc::unwrap_or_clone(self.table)
            .serve::<StageBody>(content.clone())
            .serve::<RunResumableTask>((self.runner.clone(), content.clone()))
            .receive::<FetchFromSite>(content);
        Self::with_table(self.shim, self.runner, table)
    }

    /// Adds a service whose handler needs more than the table has.
    pub fn serve<S: Service>(self, handler: impl Handler<S>) -> Self {
        Self::with_table(self.shim, self.runner, Arc::unwrap_or_clone(self.table).serve::<S>(handler))
    }

    /// Adds a report whose source needs more than the table has.
    pub fn report<R: Report>(self, reporter: impl Reporter<R>) -> Self {
        Self::with_table(self.shim, self.runner, Arc::unwrap_or_clone(self.table).report::<R>(reporter))
    }

    fn with_table(shim: Shim, runner: Runner, table: Table) -> Self {
        Self { shim, runner, reports: Arc::new(Mutex::new(table.reports())), table: Arc::new(table) }
    }

    pub fn shim(&self) -> &Shim {
        &self.shim
    }

    /// Answers a request of any kind. Dropping the future cancels the request, but not a task that has started. Poll
    /// it once before passing in the next message, so that a notice cannot overtake the request that it is about.
    pub fn answer(&self, request: ClusterMessage) -> BoxFuture<'static, ClusterMessage> {
        self.table.answer(request)
    }

    pub fn notice(&self, notice: ClusterMessage) {
        self.table.notice(notice);
    }

    /// The next report for the root. It is for one caller at a time, and safe to cancel.
    pub async fn next_report(&self) -> ClusterMessage {
        std::future::poll_fn(|cx| match self.reports.lock().poll_next_unpin(cx) {
            Poll::Ready(Some(report)) => Poll::Ready(report),
            _ => Poll::Pending,
        })
        .await
    }

    /// Waits until no queued task runs. None starts while the result is held.
    pub async fn hold_tasks(&self) -> impl Send + use<> {
        self.runner.hold().await
    }

    /// Gives a running task a little time to end, so that a clean stop does not leave its result unknown.
    pub async fn wind_down(&self) {
        self.runner.wind_down().await;
    }
}
