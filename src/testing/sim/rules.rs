//! What must hold at each step, and the model that the fleet must match once the faults have stopped.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::{
    Sim,
    process::{Part, Process, link_of},
    rollouts::Truth,
    wires::WireId,
    world::World,
};
use crate::{
    fleet::{registry, tasks::types::TaskState},
    message::{
        ClusterName, Code, Reason,
        task::{Attempt, TaskId},
    },
    seal::Rejection,
};

/// On links that are in good health.
const LOOP_DEADLINE: Duration = Duration::from_secs(30);
/// Long enough for a message to meet a stall on each link, down and up.
const RESULT_DEADLINE: Duration = Duration::from_secs(150);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    NoLastingLoop,
    OnlySelected,
    OneResult,
    TaskAtMostOnce,
    OneLeader,
    BoundedQueues,
    OnlineParent,
    Protocol,
    Sealed,
    Content,
    InItsWave,
    NotAfterHalt,
    NoDowngrade,
    Settles,
}

#[derive(Debug)]
pub struct Broken(pub Rule, pub String);

/// A fault in the controller itself, which a rule must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    IgnoreLoops,
    RunInPassing,
    DropFailures,
    ForgetJournal,
    OutstayLease,
    DropCancels,
    BelieveRelays,
    SkipCanary,
    IgnoreHalts,
}

impl World {
    pub fn is(&self, sabotage: Sabotage) -> bool {
        self.sabotage == Some(sabotage)
    }
}

#[derive(Default)]
struct Execution {
    has_run: bool,
    /// Whether it was answered, and if not, whether it may have run.
    result: Option<Result<(), bool>>,
}

struct Asked {
    term: u64,
    at: Instant,
    payload: Bytes,
    executions: BTreeMap<ClusterName, Execution>,
}

/// What really happened, as no process can know it.
#[derive(Default)]
pub struct Ledger {
    requests: BTreeMap<u64, Asked>,
    /// Requests whose root still waits for a result.
    open: BTreeSet<u64>,
    task_runs: BTreeSet<(ClusterName, Attempt)>,
    /// Tasks whose id an operator was given.
    pub accepted: BTreeSet<TaskId>,
    pub was_restored: bool,
    pub conflicts: usize,
    pub rollouts: Truth,
    latest_term: u64,
    looping_since: Option<Instant>,
    broken: Option<Broken>,
}

impl Ledger {
    pub fn require(&mut self, holds: bool, rule: Rule, what: impl FnOnce() -> String) {
        if !holds && self.broken.is_none() {
            self.broken = Some(Broken(rule, what()));
        }
    }

    pub fn counts(&self) -> (usize, usize) {
        let executions = self.requests.values().flat_map(|asked| asked.executions.values());
        (executions.filter(|execution| execution.result == Some(Ok(()))).count(), self.task_runs.len())
    }

    pub fn note_close(&mut self, reason: &Reason) {
        self.require(reason.code != Code::PROTOCOL, Rule::Protocol, || reason.to_string());
    }

    /// An operator may look between any two changes of routes.
    pub fn check_registry(&mut self, registry: &registry::Core) {
        let mut parents = registry.iter().filter(|(_, it)| it.offline.is_none()).flat_map(|(_, it)| &it.parent);
        let holds = parents.all(|parent| registry.is_online(parent));
        self.require(holds, Rule::OnlineParent, || "a cluster is online below one that is offline".into());
    }

    pub fn note_dispatch(&mut self, term: u64) {
        self.require(term >= self.latest_term, Rule::OneLeader, || format!("term {term} dispatched after a later one"));
        self.latest_term = term;
    }

    pub fn note_request(&mut self, id: u64, term: u64, names: &[ClusterName], payload: &Bytes, at: Instant) {
        self.note_dispatch(term);
        let executions = names.iter().map(|name| (name.clone(), Execution::default())).collect();
        self.requests.insert(id, Asked { term, at, payload: payload.clone(), executions });
        self.open.insert(id);
    }

    pub fn note_cancel(&mut self, id: u64) {
        self.open.remove(&id);
    }

    pub fn note_term_end(&mut self, term: u64) {
        self.open.retain(|id| self.requests[id].term != term);
    }

    pub fn note_run(&mut self, id: u64, name: &ClusterName, payload: &Bytes) {
        let is_genuine = self.requests.get(&id).is_none_or(|asked| asked.payload == payload);
        self.require(is_genuine, Rule::Sealed, || format!("request {id} ran at {name} with another body"));
        let execution = self.requests.get_mut(&id).and_then(|asked| asked.executions.get_mut(name));
        let was = execution.map(|execution| (std::mem::replace(&mut execution.has_run, true), execution.result));
        self.require(was.is_some(), Rule::OnlySelected, || format!("request {id} ran at {name}"));
        let is_due = was.is_none_or(|(had_run, result)| !had_run && result != Some(Err(false)));
        self.require(is_due, Rule::OneResult, || {
            format!("request {id} ran at {name} twice, or though it was not sent")
        });
    }

    /// A failure says whether the request may have run.
    pub fn note_result(&mut self, id: u64, name: &ClusterName, result: Result<(), bool>) {
        // Otherwise it is the reply to a call about a task, which crossed its cancel.
        let Some(asked) = self.requests.get_mut(&id) else { return };
        let is_true = asked.executions.get_mut(name).is_some_and(|execution| {
            execution.result.replace(result).is_none() && (result == Err(true) || result.is_ok() == execution.has_run)
        });
        if asked.executions.values().all(|execution| execution.result.is_some()) {
            self.open.remove(&id);
        }
        self.require(is_true, Rule::OneResult, || format!("request {id} got a second or false result for {name}"));
    }

    pub fn note_task_run(&mut self, attempt: &Attempt, name: &ClusterName) {
        let is_first = self.task_runs.insert((name.clone(), attempt.clone()));
        self.require(is_first, Rule::TaskAtMostOnce, || format!("{attempt:?} ran twice at {name}"));
    }

    pub fn check_last_request(&self) -> Result<(), Broken> {
        let at = self.requests.values().next_back().map(|asked| asked.at);
        let mut last =
            self.requests.values().filter(|asked| Some(asked.at) == at).flat_map(|it| it.executions.values());
        let is_answered = at.is_some() && last.all(|execution| execution.result == Some(Ok(())));
        if is_answered { Ok(()) } else { Err(Broken(Rule::Settles, "a cluster did not answer at the end".into())) }
    }
}

fn wire_up(process: &Process) -> Option<WireId> {
    let Part::Site(site) = &process.part else { return None };
    Some(site.parents.get(&site.core.inspect().0?)?.wire)
}

impl Sim {
    fn is_in_loop(&self, start: &Process) -> bool {
        let parent = |process: &&Process| {
            let wire = &self.world.wires[wire_up(process)?];
            self.processes.get(&wire.pids[0]).filter(|_| !wire.is_lost && wire.impaired_until <= self.world.now)
        };
        std::iter::successors(Some(start), parent).nth(self.processes.len()).is_some()
    }

    /// How many requests a process holds that it has yet to see the end of.
    fn backlog(process: &Process) -> usize {
        let running =
            if let Part::Site(site) = &process.part { site.running.len().max(site.core.inspect().1) } else { 0 };
        running.max(process.cluster.as_ref().map_or(0, |cluster| cluster.router().owed_answers()))
    }

    pub(super) fn check_step(&mut self) -> Result<(), Broken> {
        let now = self.world.now;
        let is_looping = self.processes.values().any(|process| self.is_in_loop(process));
        let backlog = self.processes.values().map(Self::backlog).max().unwrap_or(0);
        let sites = self.world.machines.len();
        let World { ledger, rejections, hostile, is_mixed, .. } = &mut self.world;
        let suspects = [Rejection::Forged, Rejection::Replayed, Rejection::Unsealed];
        let accuses =
            hostile.is_none() && suspects[..if *is_mixed { 2 } else { 3 }].iter().any(|it| rejections.count(*it) > 0);
        ledger.require(!accuses, Rule::Sealed, || "an honest relay was taken for a hostile one".into());
        ledger.looping_since = is_looping.then(|| ledger.looping_since.unwrap_or(now));
        let is_brief = ledger.looping_since.is_none_or(|since| now < since + LOOP_DEADLINE);
        ledger.require(is_brief, Rule::NoLastingLoop, || format!("a loop has lasted {LOOP_DEADLINE:?}"));

        let overdue = ledger.open.first().copied().filter(|id| now > ledger.requests[id].at + RESULT_DEADLINE);
        ledger.require(overdue.is_none(), Rule::OneResult, || format!("request {overdue:?} lacks a result"));

        // Beside the recent requests, each cluster may have a call about a task and one about the rollout, and of each the
        // one before on its way out.
        let recent = ledger.requests.values().rev().take_while(|asked| now <= asked.at + RESULT_DEADLINE);
        let is_bounded =
            backlog <= 4 * sites || backlog <= 4 * sites + recent.map(|asked| asked.executions.len()).sum::<usize>();
        ledger.require(is_bounded, Rule::BoundedQueues, || format!("a process holds {backlog} requests"));
        ledger.broken.take().map_or(Ok(()), Err)
    }

    /// Every site is at home, each router knows exactly its subtree, and no work is left.
    pub(super) fn compare_with_model(&self) -> Result<(), Broken> {
        let differs = |what: String| Err(Broken(Rule::Settles, what));
        let homes = self.world.homes();
        if let Some(site) = self.world.sites().find(|site| site.disk.saved.parents.assignment.on_trial().is_some()) {
            return differs(format!("the trial of a parent never ends at {}", site.name));
        }
        let Some(Part::Root(root)) = self.leader().map(|leader| &leader.part) else {
            return differs("no leader".into());
        };
        let online = root.term.iter().flat_map(|term| term.registry.iter()).filter(|(_, it)| it.offline.is_none());
        let online =
            BTreeMap::from_iter(online.flat_map(|(name, record)| Some((name.clone(), record.parent.clone()?))));
        if online != homes {
            return differs(format!("the root sees {online:?}, and not {homes:?}"));
        }
        let process_of = |name: &ClusterName| self.processes.values().find(|process| process.name == *name);
        for process in self.processes.values() {
            let Some(router) = process.cluster.as_ref().map(|cluster| cluster.router()) else { continue };
            for name in homes.keys() {
                let mut upward = std::iter::successors(Some(name), |name| homes.get(*name));
                let next_hop = upward.find(|name| homes.get(*name) == Some(&process.name));
                if router.routes().link_to(name) != next_hop.and_then(process_of).and_then(wire_up).map(link_of) {
                    return differs(format!("{} does not route {name} through {next_hop:?}", process.name));
                }
            }
            let links = homes.values().filter(|home| **home == process.name).count();
            if process.children.len() != links {
                return differs(format!("{} has {} links down, and not {links}", process.name, process.children.len()));
            }
            let is_transferring = self.processes.values().any(|process| process.transfers.is_unfinished());
            if Self::backlog(process) > 0
                || (!is_transferring && process.children.values().any(|end| end.mux.is_busy()))
            {
                return Err(Broken(Rule::BoundedQueues, format!("{} holds work that never ends", process.name)));
            }
        }
        self.compare_tasks().and_then(|()| self.compare_rollout())
    }

    fn compare_tasks(&self) -> Result<(), Broken> {
        let World { ledger, stored, .. } = &self.world;
        if let Some(lost) = ledger.accepted.iter().find(|id| !stored.specs.contains_key(id)) {
            return Err(Broken(Rule::Settles, format!("the accepted task {lost} is lost")));
        }
        for task in stored.tasks() {
            for (cluster, slot) in task.slots() {
                let attempt = Attempt { task: task.spec.id.clone(), number: slot.attempt };
                let has_run = ledger.task_runs.contains(&(cluster.clone(), attempt.clone()));
                let is_true = match slot.state() {
                    TaskState::Pending => false,
                    TaskState::Done => has_run,
                    TaskState::Unknown => true,
                    TaskState::Failed | TaskState::Expired | TaskState::Cancelled => !has_run,
                };
                if !is_true {
                    return Err(Broken(
                        Rule::Settles,
                        format!("{attempt:?} at {cluster}: {slot:?}, has run: {has_run}"),
                    ));
                }
            }
        }
        Ok(())
    }
}
