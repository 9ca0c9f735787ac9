//! Sends one queued task to plain clusters that can only be asked together.
//!
//! Below a plain relay, a request for `g1` also runs on `g10`. The queue serves each cluster by itself, so whichever of
//! the two is ready first waits here for the other, and then one message goes to both.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::Root;
use crate::{
    message::{
        ClusterName, Code,
        payload::{NoAnswer, Request},
        task::{TaskId, Terms},
    },
    ote::{requester::Answering, translate},
};

/// Longer than the queue's pause between two tries, and shorter than its wait for a reply.
const LONGEST_WAIT: Duration = Duration::from_secs(45);
/// How soon a wait notices that the task was cancelled for a cluster, or that the cluster has gone.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

type Arrival = (ClusterName, oneshot::Sender<Answering>);
/// Where each cluster that is waited for reports, by the serial of its attempt.
pub type Groups = HashMap<(u64, ClusterName), mpsc::UnboundedSender<Arrival>>;

fn waits_for(other: &ClusterName) -> NoAnswer {
    let text = format!("a plain relay can only run it together with {other}, which is not ready for it yet");
    NoAnswer::not_sent(Code::OVERLOADED, text)
}

impl Root {
    /// The plain clusters that a request for `name` also runs on, and those whose requests also run on `name`.
    fn overlapping(&self, name: &ClusterName) -> Vec<ClusterName> {
        let Some(link) = self.link_of(name) else { return Vec::new() };
        let overlapping = Vec::from_iter(link.subtree.lock().overlapping(name));
        overlapping.into_iter().filter(|other| self.is_held_by(other, &link)).collect()
    }

    /// A retry is a new attempt with a new serial. It has another place in line, so waiting for it could deadlock.
    fn is_pending(&self, id: &TaskId, serial: u64, name: &ClusterName) -> bool {
        self.fleet.tasks.pending(id, name).is_some_and(|pending| pending.serial == serial)
    }

    /// Keeps an attempt from being stored as sent while it would have to wait for another cluster's earlier tasks.
    pub(super) fn check_turn(&self, id: &TaskId, name: &ClusterName) -> Result<(), NoAnswer> {
        let serial = self.fleet.tasks.pending(id, name).map(|own| own.serial);
        let is_busy = |other: &ClusterName| {
            self.fleet.tasks.pending(id, other).is_some_and(|it| Some(it.serial) == serial && it.is_behind)
        };
        self.overlapping(name).into_iter().find(is_busy).map_or(Ok(()), |other| Err(waits_for(&other)))
    }

    /// Returns once the request has been sent, or will not be.
    pub(super) async fn send_together(
        &self,
        id: &TaskId,
        name: &ClusterName,
        terms: &Terms,
        request: Request,
    ) -> Answering {
        let (serial, (sender, sent)) = (terms.serial, oneshot::channel());
        let waited_for = self.groups.lock().get(&(serial, name.clone())).cloned();
        let arrived = match waited_for {
            Some(arrived) => arrived,
            None => {
                let group = self.group(id, serial, name);
                if group.len() == 1 {
                    return self.send_one(name, request);
                }
                let (arrived, arrivals) = mpsc::unbounded_channel();
                self.groups.lock().extend(group.iter().map(|it| ((serial, it.clone()), arrived.clone())));
                let deadline = Instant::now() + LONGEST_WAIT.min(Duration::from_millis(terms.start_within_millis));
                self.fleet.term.spawn(self.clone().gather(id.clone(), serial, group, arrivals, deadline, request));
                arrived
            }
        };
        drop(arrived.send((name.clone(), sender)));
        let missed = NoAnswer::not_sent(Code::OVERLOADED, "the clusters that it must run with have stopped waiting");
        sent.await.unwrap_or_else(|_| std::future::ready(Err(missed)).boxed())
    }

    /// `name`, and every cluster with the same attempt pending that a chain of overlaps ties to it.
    fn group(&self, id: &TaskId, serial: u64, name: &ClusterName) -> BTreeSet<ClusterName> {
        let (mut group, mut unvisited) = (BTreeSet::from([name.clone()]), vec![name.clone()]);
        while let Some(next) = unvisited.pop() {
            let pending = self.overlapping(&next).into_iter().filter(|other| self.is_pending(id, serial, other));
            unvisited.extend(pending.filter(|other| group.insert(other.clone())));
        }
        group
    }

    async fn gather(
        self,
        id: TaskId,
        serial: u64,
        group: BTreeSet<ClusterName>,
        mut arrivals: mpsc::UnboundedReceiver<Arrival>,
        deadline: Instant,
        request: Request,
    ) {
        let mut ready = BTreeMap::new();
        let missing = loop {
            ready.extend(timeout(REVIEW_INTERVAL, arrivals.recv()).await.ok().flatten());
            // The queue has given up on these, and they must not run.
            ready.retain(|name, sender| !sender.is_closed() && self.is_pending(&id, serial, name));
            let is_awaited = |name: &&ClusterName| {
                !ready.contains_key(*name) && self.is_pending(&id, serial, name) && self.fleet.registry.is_online(name)
            };
            let missing = group.iter().find(is_awaited);
            if missing.is_none() || Instant::now() >= deadline || arrivals.is_closed() {
                break missing;
            }
        };
        self.groups.lock().retain(|(own, name), _| *own != serial || !group.contains(name));
        let task = missing.map_or_else(|| translate::task(request), |other| Err(waits_for(other)));
        for (name, answering) in self.send_plain(&task, &Vec::from_iter(ready.keys().cloned())) {
            drop(ready.remove(&name).map(|sender| sender.send(answering)));
        }
    }
}
