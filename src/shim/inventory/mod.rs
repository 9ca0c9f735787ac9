//! Follows this cluster's nodes, pods, services and deployments, and answers the root's pulls.

pub mod extract;
mod ledger;
mod table;
mod watch;

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{
        Notify,
        watch::{Receiver, Sender},
    },
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

pub use self::table::Table;
use self::{
    ledger::{Ledger, Subject},
    watch::Watch,
};
use super::{Kube, Shim, status::ApiCheck};
use crate::{
    admission::{Budget, Owner},
    message::{
        ClusterName,
        inventory::{ApiState, Pull, Resource, Update},
    },
};

/// Each costs four connections to the API server.
pub const MAX_NAMESPACES: usize = 32;
const FIRST_REMINDER: Duration = Duration::from_secs(1);
/// A root that never pulls, such as OTE-Stack's, then costs a metered link next to nothing.
const LAST_REMINDER: Duration = Duration::from_secs(600);

/// What a site puts in its inventory.
#[derive(Clone, Debug, PartialEq)]
pub struct Scope {
    pub resources: BTreeSet<Resource>,
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { resources: Resource::ALL.into(), namespaces: BTreeSet::new() }
    }
}

impl Scope {
    fn subjects(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for &resource in &self.resources {
            let everywhere = resource == Resource::Nodes || self.namespaces.is_empty();
            for namespace in if everywhere { vec![None] } else { self.namespaces.iter().cloned().map(Some).collect() } {
                let subject = Subject { resource, slices: false, namespace };
                subjects.extend((resource == Resource::Services).then(|| Subject { slices: true, ..subject.clone() }));
                subjects.push(subject);
            }
        }
        subjects
    }
}

struct Shared {
    name: ClusterName,
    budget: Option<(Budget, Owner)>,
    /// What the site's own flags allow, and the part of it that is watched.
    allowed: Scope,
    scope: Sender<Scope>,
    ledger: Mutex<Ledger>,
    /// When the root, told of news that it has not pulled, is told again, and the pause before that.
    reminder: Mutex<Option<(Instant, Duration)>>,
    changed: Notify,
    /// Has the API server checked.
    doubt: Arc<Notify>,
}

impl Shared {
    fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        let ledger = &mut *self.ledger.lock();
        let had_news = ledger.has_news();
        let result = edit(ledger);
        if ledger.has_news() != had_news {
            self.changed.notify_one();
        }
        result
    }
}

/// Watches for as long as a clone lives.
#[derive(Clone)]
pub struct Collector {
    shared: Arc<Shared>,
    _task: Option<Arc<AbortOnDropHandle<()>>>,
}

impl Collector {
    /// Needs a tokio runtime.
    pub fn start(shim: &Shim, scope: &Scope, budget: Option<(Budget, Owner)>) -> Self {
        let kube = shim.kube().cloned();
        let ledger = Mutex::new(Ledger::new(scope, kube.is_some()));
        let shared = Arc::new(Shared {
            name: shim.name().clone(),
            budget,
            allowed: scope.clone(),
            scope: Sender::new(scope.clone()),
            ledger,
            reminder: Mutex::default(),
            changed: Notify::new(),
            doubt: shim.0.status.doubt.clone(),
        });
        let task = kube.map(|kube| tokio::spawn(collect(kube, shim.api_state(), shared.clone())));
        Self { shared, _task: task.map(|task| Arc::new(AbortOnDropHandle::new(task))) }
    }

    /// Reports only these kinds from now on, or with `None` all that are allowed. Returns those that are not allowed.
    pub fn narrow(&self, kinds: Option<&BTreeSet<Resource>>) -> Vec<Resource> {
        let Shared { allowed, scope, .. } = &*self.shared;
        let kinds = kinds.unwrap_or(&allowed.resources);
        let narrowed = Scope { resources: kinds & &allowed.resources, ..allowed.clone() };
        if narrowed != *scope.borrow() {
            self.shared.edit(|ledger| ledger.set_scope(&narrowed));
            scope.send_replace(narrowed);
        }
        kinds.difference(&allowed.resources).copied().collect()
    }

    /// Ends when the root is to be told that a pull would find something. For one caller, and safe to cancel.
    pub async fn changed(&self) {
        let Shared { ledger, reminder, changed, .. } = &*self.shared;
        loop {
            let (has_news, last) = (ledger.lock().has_news(), *reminder.lock());
            match last {
                _ if !has_news => changed.notified().await,
                Some((due, _)) if Instant::now() < due => {
                    tokio::select! { () = sleep_until(due) => {}, () = changed.notified() => {} }
                }
                _ => {
                    let pause = last.map_or(FIRST_REMINDER, |(_, pause)| (pause * 2).min(LAST_REMINDER));
                    *reminder.lock() = Some((Instant::now() + pause, pause));
                    return;
                }
            }
        }
    }

    pub fn pull(&self, pull: &Pull) -> Update {
        *self.shared.reminder.lock() = None;
        self.shared.edit(|ledger| ledger.handle_pull(pull))
    }
}

/// Starts afresh whenever the API server returns, as a watch on one that went away may hang, or miss a restore. It
/// does so too when the scope changes.
async fn collect(kube: Kube, mut checks: Receiver<ApiCheck>, shared: Arc<Shared>) {
    let mut scope = shared.scope.subscribe();
    loop {
        let subjects = scope.borrow_and_update().subjects();
        let api = match checks.borrow_and_update().clone() {
            None => ApiState::Unknown,
            Some(Ok(version)) => ApiState::Ready(version),
            Some(Err(reason)) => ApiState::Down(reason.to_string()),
        };
        let is_ready = matches!(api, ApiState::Ready(_));
        shared.edit(|ledger| ledger.handle_api(api));
        let follow = async {
            let due = subjects.iter().filter(|_| is_ready);
            join_all(
                due.map(|subject| Box::pin(Watch::new(&kube, &shared, subject.clone()).run())).collect::<Vec<_>>(),
            )
            .await;
            pending().await
        };
        tokio::select! {
            () = follow => {}
            _ = scope.changed() => {}
            changed = checks.changed() => if changed.is_err() { return },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shim::Config;

    #[tokio::test(start_paused = true)]
    async fn news_is_repeated_ever_more_slowly_until_it_is_pulled() {
        let config = Config { name: ClusterName::root(), kube: None, exposed: Default::default(), max_answer: 0 };
        let (collector, start) = (Collector::start(&Shim::new(config), &Scope::default(), None), Instant::now());
        let mut told = Vec::new();
        for _ in 0..13 {
            collector.changed().await;
            told.push(start.elapsed().as_secs());
        }
        assert_eq!(told, [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 1623, 2223]);
        collector.pull(&Pull::default());
        assert!(tokio::time::timeout(Duration::from_secs(86_400), collector.changed()).await.is_err());
    }
}
