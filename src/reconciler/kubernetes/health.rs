//! Whether a live object is healthy, by its kind.

use serde_json::Value;

use super::{
    json::{condition, is_terminating, number, text},
    object::{kind_of, runs_pods},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Healthy,
    /// On its way, as far as can be told.
    Progressing(String),
    /// Held up by a cause that is known, and that may pass.
    Troubled(String),
    /// Waiting will not help.
    Failed(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    /// New containers must have run for a while, and a StatefulSet is helped past a broken pod.
    Rollout,
    /// A Pod must have ended.
    Hook,
    /// Only looks, and takes a new pod that is ready at its word.
    Routine,
}

impl Health {
    /// Of two that are equally bad, the first.
    pub fn or_worse(self, other: Self) -> Self {
        let rank = |health: &Self| match health {
            Self::Healthy => 0,
            Self::Progressing(_) => 1,
            Self::Troubled(_) => 2,
            Self::Failed(_) => 3,
        };
        if rank(&other) > rank(&self) { other } else { self }
    }

    pub fn cause(self) -> Option<String> {
        match self {
            Self::Healthy => None,
            Self::Progressing(text) | Self::Troubled(text) | Self::Failed(text) => Some(text),
        }
    }

    pub fn of(self, subject: &str) -> Self {
        match self {
            Self::Healthy => Self::Healthy,
            Self::Progressing(text) => Self::Progressing(format!("{subject}: {text}")),
            Self::Troubled(text) => Self::Troubled(format!("{subject}: {text}")),
            Self::Failed(text) => Self::Failed(format!("{subject}: {text}")),
        }
    }
}

pub fn has_failed(live: &Value) -> bool {
    matches!(by_status(live), Health::Failed(_))
}

/// From the object alone.
pub fn by_status(live: &Value) -> Health {
    let (kind, status) = (kind_of(live), &live["status"]);
    let is = |name, value: &str| Some(condition(live, name)).filter(|it| it["status"] == value);
    let is_behind = |seen: &Value| seen.as_i64().is_some_and(|seen| seen < number(&live["metadata"]["generation"]));
    let waiting = |text: &str| Health::Progressing(text.into());
    match kind {
        _ if is_terminating(live) => waiting("is being deleted"),
        "Job" => match is("Failed", "True") {
            Some(failed) => Health::Failed(format!("has failed ({})", text(&failed["reason"]))),
            None if is("Complete", "True").is_some() || live["spec"]["suspend"] == true => Health::Healthy,
            None => waiting("has not finished"),
        },
        "Pod" => match text(&status["phase"]) {
            "Failed" => Health::Failed("has failed".into()),
            phase if phase == "Succeeded" || is("Ready", "True").is_some() => Health::Healthy,
            _ => waiting("is not ready"),
        },
        _ if is_behind(&status["observedGeneration"])
            || (runs_pods(kind) && status["observedGeneration"].is_null()) =>
        {
            waiting("its controller has not seen this change yet")
        }
        _ if runs_pods(kind) => match (rollout(kind, live), is("ReplicaFailure", "True")) {
            (None, _) => Health::Healthy,
            (Some(_), Some(failure)) => Health::Troubled(explain(failure)),
            (Some(progress), None) => Health::Progressing(progress),
        },
        "PersistentVolumeClaim" => match text(&status["phase"]) {
            "Bound" => Health::Healthy,
            "Lost" => Health::Troubled("has lost its volume".into()),
            _ => waiting("is not bound to a volume"),
        },
        "CustomResourceDefinition" => match is("NamesAccepted", "False") {
            Some(refused) => Health::Troubled(explain(refused)),
            None if is("Established", "True").is_some() => Health::Healthy,
            None => waiting("is not established yet"),
        },
        "APIService" if is("Available", "True").is_none() => {
            Health::Progressing(format!("is not available: {}", explain(condition(live, "Available"))))
        }
        _ => match condition(live, "Ready") {
            Value::Null => Health::Healthy,
            ready if is_behind(&ready["observedGeneration"]) => waiting("its controller has not seen this change yet"),
            ready if ready["status"] == "True" => Health::Healthy,
            ready => Health::Progressing(format!("is not ready: {}", explain(ready))),
        },
    }
}

/// What a workload's rollout still lacks.
fn rollout(kind: &str, live: &Value) -> Option<String> {
    let (spec, count) = (&live["spec"], |name: &str| number(&live["status"][name]));
    let wanted = if kind == "DaemonSet" { count("desiredNumberScheduled") } else { number(&spec["replicas"]) };
    let strategy = &spec["updateStrategy"];
    let to_update = match strategy["type"] == "OnDelete" || spec["paused"] == true {
        true => 0,
        false => wanted.saturating_sub(number(&strategy["rollingUpdate"]["partition"])),
    };
    let (updated, available) = match kind {
        "Deployment" => (count("updatedReplicas"), count("availableReplicas")),
        "DaemonSet" => (count("updatedNumberScheduled"), count("numberAvailable")),
        // Before Kubernetes 1.22 it has no count of the available ones.
        "StatefulSet" => {
            (count("updatedReplicas"), live["status"]["availableReplicas"].as_i64().unwrap_or(count("readyReplicas")))
        }
        _ => (wanted, count("availableReplicas")),
    };
    if updated < to_update {
        Some(format!("{updated} of {to_update} pods are updated"))
    } else if count("replicas") > wanted && spec["paused"] != true {
        Some(format!("{} old pods are still there", count("replicas") - wanted))
    } else {
        (available < wanted).then(|| format!("{available} of {wanted} pods are available"))
    }
}

/// A condition's or a container state's reason and message.
pub fn explain(state: &Value) -> String {
    let parts = [text(&state["reason"]), text(&state["message"]).trim()];
    let parts = Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty()));
    if parts.is_empty() { "no reason is given".into() } else { parts.join(", ") }
}
