//! Tasks as an operator sees them. A result stays pending until its end is stored, so no crash takes back what was
//! shown.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{
    queue::{self, EXPIRED_OFFLINE, Phase, Queue, Slot, WaitReason},
    types::{Task, TaskOutcome, TaskResult, TaskState},
};
use crate::{
    fleet::Caller,
    message::{
        ClusterName, Code, Reason,
        task::{Kept, TaskId},
    },
};

const NAMED_CLUSTERS: usize = 5;
const NO_ANSWER_YET: u16 = 503;

/// Without bodies, and unless `with_results` without results.
pub fn task(caller: &Caller, queue: &Queue, task: &queue::Task, with_results: bool) -> Task {
    let spec = &task.spec;
    let slots = with_results.then(|| task.slots()).into_iter().flatten();
    let (unsaved, mut counts) = (queue.unsaved_endings(&spec.id), task.counts().clone());
    for state in unsaved.values() {
        *counts.entry(*state).or_default() -= 1;
        *counts.entry(TaskState::Pending).or_default() += 1;
    }
    counts.retain(|_, count| *count > 0);
    let shown = |(cluster, slot)| {
        let result = result(caller, queue, &spec.id, cluster, slot);
        if unsaved.contains_key(cluster) { being_stored(result) } else { result }
    };
    Task {
        id: spec.id.clone(),
        state: if unsaved.is_empty() { task.state() } else { TaskState::Pending },
        user: spec.user.clone(),
        created: spec.created,
        ttl: spec.ttl,
        destination: spec.destination.clone(),
        method: spec.method.clone(),
        path: spec.path.clone(),
        query: spec.query.clone().filter(|query| !query.is_empty()),
        counts,
        clusters: task.slots().keys().take(NAMED_CLUSTERS).cloned().collect(),
        needs_role: spec.needs_role,
        results: slots.map(shown).collect(),
    }
}

fn being_stored(ended: TaskResult) -> TaskResult {
    TaskResult {
        state: TaskState::Pending,
        outcome: if ended.outcome == TaskOutcome::NotSent { TaskOutcome::NotSent } else { TaskOutcome::Unknown },
        code: NO_ANSWER_YET,
        error: Some("it has ended, and the root is storing the result".to_owned()),
        millis: 0,
        ended: None,
        truncated: false,
        ..ended
    }
}

fn result(caller: &Caller, queue: &Queue, id: &TaskId, cluster: &ClusterName, slot: &Slot) -> TaskResult {
    let explain = |reason: &Reason| caller.explain_past(reason.code.label(), &reason.to_string());
    let (outcome, code, error, millis) = match &slot.phase {
        Phase::Answered { code, millis, .. } => (TaskOutcome::Answered, *code, None, *millis),
        Phase::Unanswered { why, millis, .. } => {
            let outcome = if why.may_have_run { TaskOutcome::Unknown } else { TaskOutcome::NotSent };
            let error = match (slot.state(), why.reason.code) {
                // Any other expiry ends in the last failure, of whatever code.
                (TaskState::Expired, _) if !caller.sees_all() && why.reason.to_string() != EXPIRED_OFFLINE => {
                    "the TTL ran out".to_owned()
                }
                // Over a plain link these are final. Any other result is in the words of the root or of the cluster.
                (_, Code::CONNECTION_LOST | Code::UNSUPPORTED) => explain(&why.reason),
                _ => why.reason.to_string(),
            };
            (outcome, why.status(), Some(error), *millis)
        }
        pending => {
            let sent = *pending != Phase::Waiting;
            let awaited = match queue.wait_reason(id, cluster) {
                WaitReason::Offline => "waiting for the cluster, which is offline".to_owned(),
                WaitReason::Behind(first) => format!("waiting behind the task {first}"),
                WaitReason::Fault(reason) => format!("trying again: {}", explain(reason)),
                WaitReason::None => if sent { "running" } else { "about to be sent" }.to_owned(),
            };
            (if sent { TaskOutcome::Unknown } else { TaskOutcome::NotSent }, NO_ANSWER_YET, Some(awaited), 0)
        }
    };
    TaskResult {
        cluster: cluster.clone(),
        state: slot.state(),
        outcome,
        code,
        error,
        millis,
        attempt: slot.attempt,
        ended: slot.ended(),
        truncated: matches!(slot.phase, Phase::Answered { truncated: true, .. }),
        body: None,
        body_base64: None,
    }
}

pub fn add_body(result: &mut TaskResult, body: bytes::Bytes, limit: usize) {
    let mut kept = Kept { code: result.code, body, truncated: result.truncated };
    kept.cut(limit);
    result.truncated = kept.truncated;
    match str::from_utf8(&kept.body) {
        Ok(text) => result.body = Some(text.to_owned()),
        Err(_) => result.body_base64 = Some(STANDARD.encode(&kept.body)),
    }
}
