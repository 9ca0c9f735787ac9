//! Runs the queue for one term: the clock, the fleet's comings and goings, the calls, and the writes.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::{
    TaskId, Tasks,
    queue::{Action, Changes, WaitReason},
    records, sender,
    types::TaskState,
};
use crate::{
    fleet::{Caller, Fleet, Refusal, Refused, Timestamp},
    message::ClusterName,
    store::StoreError,
};

/// Deadlines are by the date, which may be set while the driver sleeps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const WRITE_RETRY: Duration = Duration::from_secs(1);

/// However the driver is dropped, nobody is left waiting for it.
struct StopGuard<'a>(&'a Fleet);

impl Drop for StopGuard<'_> {
    fn drop(&mut self) {
        self.0.tasks.metrics.pending_tasks.set(0);
        let mut state = self.0.tasks.state.lock();
        state.flushes = None;
        state.watchers.clear();
    }
}

/// An attempt that has not ended at a cluster.
pub struct Pending {
    pub serial: u64,
    /// Whether an earlier task is still pending there.
    pub is_behind: bool,
}

impl Tasks {
    /// For a call that must go out together with the same task's call to another cluster.
    pub fn pending(&self, id: &TaskId, cluster: &ClusterName) -> Option<Pending> {
        self.read(|queue| {
            let slot = queue.task(id)?.slots().get(cluster).filter(|slot| slot.ended().is_none())?;
            Some(Pending {
                serial: slot.serial,
                is_behind: matches!(queue.wait_reason(id, cluster), WaitReason::Behind(_)),
            })
        })
    }
}

pub async fn run(fleet: Fleet) {
    let _guard = StopGuard(&fleet);
    tokio::join!(deliver(&fleet), write(&fleet));
}

async fn deliver(fleet: &Fleet) {
    let (tasks, mut changes) = (&fleet.tasks, fleet.subscribe());
    let mut names = fleet.registry.names(&Caller::admin());
    // Among these are any that were removed just before the last term ended.
    names.extend(tasks.read(|queue| queue.awaited().cloned().collect::<Vec<_>>()));
    observe(fleet, &names);
    // The room that each cluster has been given for an attempt, while it is being stored as sent.
    let (mut permits, mut has_written) = (HashMap::new(), false);
    let mut calls = HashMap::<u64, AbortOnDropHandle<()>>::new();
    let (replied, mut replies) = tokio::sync::mpsc::channel(64);
    loop {
        let now = Timestamp::now();
        let (actions, deadline) = {
            let queue = &mut tasks.state.lock().queue;
            queue.handle_deadline(now);
            (std::iter::from_fn(|| queue.poll_action()).collect::<Vec<_>>(), queue.poll_deadline())
        };
        tasks.writer.notify_one();
        for action in actions {
            match action {
                Action::Abandon(turn) => drop(calls.remove(&turn)),
                Action::Call(call) => {
                    let (fleet, replied, turn, mut permit) =
                        (fleet.clone(), replied.clone(), call.turn, permits.remove(&call.cluster));
                    let work = async move {
                        let reply = sender::call(&fleet, &call, &mut permit).await;
                        let _ = replied.send((call, reply, permit)).await;
                    };
                    calls.insert(turn, AbortOnDropHandle::new(tokio::spawn(work)));
                }
            }
        }
        if std::mem::take(&mut has_written) {
            tasks.read(|queue| permits.retain(|cluster, _| queue.is_about_to_send(cluster)));
        }
        tokio::select! {
                    names = changes.next() => observe(fleet, &names),
                    Some((call, reply, permit)) = replies.recv() => {
                        calls.remove(&call.turn);
                        let queue = &mut tasks.state.lock().queue;
                        queue.handle_reply(&call.cluster, call.turn, reply, Timestamp::now());
                        if let Some(permit) = permit.filter(|_| queue.is_about_to_send(&call.cluster)) {
                            permits.insert(call.cluster, permit);
                        }
                    }
                    () = tasks.deliverer.notified() => has_written = true,
        () = tokio::time::sleep(deadline.map_or(LONGEST_SLEEP, |due| due.since(now).min(LONGEST_SLEEP))) => {}
                }
    }
}

fn observe(fleet: &Fleet, names: &[ClusterName]) {
    for name in names {
        let (online, enrolled) = (fleet.registry.is_online(name), fleet.registry.backend(name).is_some());
        let queue = &mut fleet.tasks.state.lock().queue;
        match (online, enrolled) {
            (true, _) => queue.handle_online(name),
            (false, true) => queue.handle_offline(name),
            (false, false) => queue.handle_removed(name, Timestamp::now()),
        }
    }
}

/// One write at a time, with all that has gathered meanwhile.
async fn write(fleet: &Fleet) {
    let (tasks, metrics, mut failing) = (&fleet.tasks, &fleet.tasks.metrics, false);
    loop {
        let (flushes, write) = {
            let mut state = tasks.state.lock();
            metrics.pending_tasks.set(state.queue.pending_tasks() as i64);
            let write = state.queue.poll_write().cloned();
            (state.flushes.as_mut().map(std::mem::take).unwrap_or_default(), write)
        };
        let Some(changes) = write else {
            flushes.into_iter().for_each(|flush| drop(flush.send(Ok(()))));
            tasks.writer.notified().await;
            continue;
        };
        let written: Result<(), Refusal> = async {
            fleet.term.leads()?;
            tasks.store.write(records::batch(&changes)).await.map_err(|error| match error {
                // It may have applied, and the next leader would then find it.
                StoreError::Unavailable { .. } => Refused::Unavailable.because(error.to_string()),
                error => error.into(),
            })
        }
        .await;
        {
            let mut state = tasks.state.lock();
            state.queue.handle_written(written.is_ok(), Timestamp::now());
            changes.slots.keys().filter_map(|id| state.watchers.get(id)).for_each(|watcher| watcher.send_replace(()));
            changes.forgotten.keys().for_each(|id| drop(state.watchers.remove(id)));
        }
        tasks.deliverer.notify_one();
        flushes.into_iter().for_each(|flush| drop(flush.send(written.clone())));
        if written.is_ok() {
            log_unknown(&changes);
            let results = changes.slots.values().flat_map(BTreeMap::values).map(|(slot, _)| slot.state());
            results.filter(|state| *state != TaskState::Pending).for_each(|state| metrics.count_task_result(state));
        }
        match (std::mem::replace(&mut failing, written.is_err()), written) {
            (true, Ok(())) => info!("tasks are saved again"),
            (false, Err(error)) if error.kind != Refused::NotLeader => {
                warn!(%error, "cannot save tasks; new ones are refused, and the others wait");
            }
            _ => {}
        }
        if failing {
            let _ = timeout(WRITE_RETRY, tasks.flush_wanted.notified()).await;
        }
    }
}

/// These are the results that need a person.
fn log_unknown(changes: &Changes) {
    for (task, slots) in &changes.slots {
        let mut unknown = slots.iter().filter(|(_, (slot, _))| slot.state() == TaskState::Unknown);
        if let Some((cluster, _)) = unknown.next() {
            warn!(%task, %cluster, others = unknown.count(), "a task may or may not have run");
        }
    }
}
