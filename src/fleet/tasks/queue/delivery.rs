//! The root's side of the two exchanges in [`message::task`](crate::message::task).

use bytes::Bytes;

use super::{Action, Call, Phase, Queue, Slot, WaitReason, capacity::MAX_ANSWERS_BYTES, lanes::Step};
use crate::{
    fleet::{Timestamp, tasks::types::TaskState},
    message::{
        ClusterName, Code, Reason,
        payload::NoAnswer,
        task::{Attempt, Ending, MAX_KEPT_ANSWER_BYTES, Reply, TaskId, Terms, Ticket},
    },
};

impl Queue {
    /// Also for a cluster that has attached anew, which ends any pause after a failure.
    pub fn handle_online(&mut self, cluster: &ClusterName) {
        self.lanes.set_online(cluster, true);
    }

    pub fn handle_offline(&mut self, cluster: &ClusterName) {
        self.lanes.set_online(cluster, false);
    }

    /// The clusters that have a task pending.
    pub fn awaited(&self) -> impl Iterator<Item = &ClusterName> {
        self.lanes.names()
    }

    pub fn wait_reason(&self, id: &TaskId, cluster: &ClusterName) -> WaitReason<'_> {
        self.lanes.wait_reason(cluster, id)
    }

    /// Whether the cluster was ready for an attempt, which is sent once that is stored.
    pub fn is_about_to_send(&self, cluster: &ClusterName) -> bool {
        self.lanes.first(cluster).is_some_and(|id| self.lanes.is_saving(cluster, id))
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        if let Some(action) = self.lanes.actions.pop_front() {
            return Some(action);
        }
        let cluster = self.lanes.next_queued()?;
        let id = self.lanes.first(&cluster)?.clone();
        let attempt = Attempt { number: self.slot(&id, &cluster)?.attempt, task: id.clone() };
        let turn = self.lanes.step_to(&cluster, Step::Asking(id));
        Some(Action::Call(Call { cluster, turn, attempt, terms: None }))
    }

    /// An attempt that only a relay says did not run stays sent, so the site is asked about it before it is sent again.
    pub fn handle_reply(&mut self, cluster: &ClusterName, turn: u64, reply: Result<Reply, NoAnswer>, now: Timestamp) {
        let (id, asking) = match self.lanes.step_at(cluster, turn) {
            Some(Step::Asking(id)) => (id, true),
            Some(Step::Running(id)) => (id, false),
            _ => return,
        };
        self.lanes.restart(cluster);
        let (fault, did_not_run) = match reply {
            Ok(Reply::Ended(ending)) => return self.finish(&id, cluster, ending, now),
            Ok(Reply::Ready { ticket, forgotten }) if asking => {
                return self.offer(&id, cluster, ticket, forgotten, now);
            }
            Ok(Reply::Ready { .. } | Reply::AskAgain) => {
                (Reason::new(Code::CONNECTION_LOST, "the site must be asked again"), false)
            }
            Ok(Reply::Declined(reason)) => (reason, !asking),
            Err(why) => (why.reason.clone(), !asking && why.is_proven_not_run()),
        };
        if did_not_run {
            self.set_phase(&id, cluster, Phase::Waiting, Bytes::new());
        }
        self.lanes.back_off(cluster, fault, now);
        if self.slot(&id, cluster).is_some_and(|slot| slot.expires <= now) {
            self.expire(&id, cluster, now);
        }
    }

    /// The site's journal does not hold the attempt. That proves it has not run only if the journal cannot have lost
    /// it.
    fn offer(&mut self, id: &TaskId, cluster: &ClusterName, ticket: Ticket, forgotten: u64, now: Timestamp) {
        let Some(Slot { serial, phase, .. }) = self.slot(id, cluster) else { return };
        let doubt = match phase {
            Phase::Sent { .. } if ticket == Ticket::NO_JOURNAL => {
                "the task was sent before, and a plain cluster keeps no journal to say what became of it"
            }
            Phase::Sent { process } if *process != ticket.process => {
                "the site restarted after the task was sent, and its journal does not hold it"
            }
            _ if *serial <= forgotten.min(self.inherited_serial) => {
                "the site has run many later tasks, so the root's state is an old copy, and this one may have run"
            }
            _ => {
                self.set_phase(id, cluster, Phase::Sent { process: ticket.process }, Bytes::new());
                let turn = self.lanes.step_to(cluster, Step::Saving(id.clone(), ticket));
                self.unsaved.senders.insert(cluster.clone(), turn);
                return;
            }
        };
        self.give_up(id, cluster, TaskState::Unknown, NoAnswer::unknown(Code::STORAGE, doubt), now);
    }

    /// It is stored that the attempt may have been sent, and so it may be.
    pub(super) fn send(&mut self, cluster: &ClusterName, turn: u64, now: Timestamp) {
        let Some(Step::Saving(id, ticket)) = self.lanes.step_at(cluster, turn) else { return };
        let (Some(task), Some(slot)) = (self.task(&id), self.slot(&id, cluster)) else { return };
        let terms = Terms {
            ticket,
            serial: slot.serial,
            start_within_millis: slot.expires.since(now).as_millis() as u64,
            timeout_millis: task.spec.timeout.0.as_millis() as u64,
            keep_bytes: self.room_for_answer(&id) as u64,
        };
        let attempt = Attempt { task: id.clone(), number: slot.attempt };
        let turn = self.lanes.step_to(cluster, Step::Running(id));
        self.lanes.actions.push_back(Action::Call(Call {
            cluster: cluster.clone(),
            turn,
            attempt,
            terms: Some(terms),
        }));
    }

    fn room_for_answer(&self, id: &TaskId) -> usize {
        self.task(id).map_or(0, |task| MAX_ANSWERS_BYTES.saturating_sub(task.answer_bytes()).min(MAX_KEPT_ANSWER_BYTES))
    }

    fn finish(&mut self, id: &TaskId, cluster: &ClusterName, Ending { result, millis }: Ending, at: Timestamp) {
        match result {
            Ok(mut kept) => {
                kept.cut(self.room_for_answer(id));
                if !self.task(id).is_some_and(|it| self.unfinished_load.has_room_for_answer(&it.spec, kept.body.len()))
                {
                    kept.cut(0);
                }
                let (code, body_bytes, truncated) = (kept.code, kept.body.len(), kept.truncated);
                self.set_phase(id, cluster, Phase::Answered { at, millis, code, body_bytes, truncated }, kept.body);
            }
            Err(why) => {
                let state = if why.may_have_run { TaskState::Unknown } else { TaskState::Failed };
                self.set_phase(id, cluster, Phase::Unanswered { at, millis, state, why }, Bytes::new());
            }
        }
    }
}
