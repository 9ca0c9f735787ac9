//! Tells a submission that repeats a task from one that only uses its id again, and would otherwise never run.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};

use super::{Submission, Tasks, may_see};
use crate::fleet::{Caller, Refusal, Refused, types::Targets};

/// A list of names may be megabytes long, and every task's `Spec` stays in memory.
pub(super) fn targets_digest(Targets { clusters, labels, all }: &Targets) -> String {
    STANDARD.encode(digest(&SHA256, serde_json::json!([clusters, labels, all]).to_string().as_bytes()))
}

impl Tasks {
    /// Refuses `again` unless it asks for just what the caller's task of that id does.
    ///
    /// Targets are the same if they are written as they were, or if they select the task's clusters.
    pub async fn check_repeat(&self, caller: &Caller, again: &Submission) -> Result<(), Refusal> {
        let Submission { id, targets, clusters, request, ttl, timeout } = again;
        let spec = self.read(|queue| queue.task(id).map(|task| task.spec.clone()));
        let spec = spec.filter(|spec| spec.user == caller.name && may_see(caller, spec));
        let spec =
            spec.ok_or_else(|| Refused::Conflict.because(format!("another task has the id {id}; choose a new one")))?;
        let first = self.request(id).await?;
        let same_text = targets.as_ref().is_some_and(|targets| spec.targets_digest == Some(targets_digest(targets)));
        let fields = [
            ("targets", same_text || BTreeSet::from_iter(clusters) == BTreeSet::from_iter(&spec.clusters)),
            ("destination", request.destination == first.destination),
            ("method", request.method == first.method),
            ("uri", request.uri == first.uri),
            ("headers", request.headers == first.headers),
            ("body", request.body == first.body),
            ("ttl", *ttl == spec.ttl.0),
            ("timeout", *timeout == spec.timeout.0),
        ];
        let differing: Vec<_> = fields.into_iter().filter(|(_, same)| !same).map(|(field, _)| field).collect();
        if differing.is_empty() {
            return Ok(());
        }
        Err(Refused::Conflict.because(format!(
            "another task has the id {id}, and differs in its {}; see `clustercontroller task get {id}`, or choose a \
             new id",
            differing.join(", ")
        )))
    }
}
