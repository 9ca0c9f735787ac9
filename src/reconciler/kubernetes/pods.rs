//! What a workload's pods say about its health, which its own status does not.

use std::time::Duration;

use serde_json::Value;

use super::{
    api::{Address, List, collection},
    context::Context,
    failure::{Result, if_visible},
    health::{Health, Strictness, explain},
    json::{condition, fingerprint, is_terminating, items, name, number, text, uid},
    object::kind_of,
};

/// Without a readiness probe, a container that crashes is ready until it does. So it must have run for this long.
const MIN_UPTIME: Duration = Duration::from_secs(5);
const MIN_UPTIME_AFTER_RESTART: Duration = Duration::from_secs(30);
/// How far a node's clock may be behind the API server's without that showing in its pods.
const CLOCK_ALLOWANCE_SECONDS: i64 = 60;

/// A container that is running, and may not have been for long.
struct Run {
    id: u64,
    /// In Unix seconds by the API server's clock, and no earlier than it really was.
    started: Option<i64>,
    min_uptime: Duration,
    until_then: Health,
}

/// The worst that can be said of the pods of this workload, or of this Pod.
pub async fn check(cx: &Context<'_>, at: &Address, live: &Value, strictness: Strictness) -> Result<Health> {
    let (kind, namespace) = (kind_of(live), at.namespace.as_deref().unwrap_or_default());
    let (mut worst, mut runs, mut blocker) = (Health::Healthy, Vec::new(), Blocker::default());
    let mut note = |pod: &Value| {
        let about = |health: Health| if kind == "Pod" { health } else { health.of(&format!("pod {}", name(pod))) };
        // A controller replaces a pod that was evicted, but leaves it lying there.
        let has_ended = matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded");
        let cause = trouble(pod);
        if kind == "StatefulSet" {
            blocker.note(live, pod, cause.is_some());
        }
        if is_terminating(pod) || (has_ended && !matches!(kind, "Job" | "Pod")) {
            return;
        }
        match cause {
            Some(cause) => worst = worst.clone().or_worse(about(Health::Troubled(cause))),
            None if kind == "Job" || strictness == Strictness::Hook => {}
            None => {
                runs.extend(young_runs(pod, strictness).map(|run| Run { until_then: about(run.until_then), ..run }))
            }
        }
    };
    if kind == "Pod" {
        note(live);
    } else {
        let (collection, labels) = (collection("/api/v1", "pods", Some(namespace)), selector(live));
        let list = List { collection: &collection, labels: &labels, only_metadata: false };
        let mut each = |pod: Value| {
            if is_pod_of(live, &pod) {
                note(&pod);
            }
        };
        if_visible(cx.api.list(&at.title, list, &mut each).await)?;
    }

    let now = if runs.is_empty() { None } else { cx.cluster.as_site().now().await };
    for run in runs {
        let by_clocks = now.zip(run.started).map_or(0, |(now, started)| now - started - CLOCK_ALLOWANCE_SECONDS);
        if by_clocks < run.min_uptime.as_secs() as i64 && cx.cluster.uptimes.observe(run.id) < run.min_uptime {
            worst = worst.or_worse(run.until_then);
        }
    }
    if let Some(pod) = blocker.pod.filter(|_| strictness == Strictness::Rollout && !blocker.is_moving) {
        if_visible(cx.api.delete(&Address::of_pod(namespace, name(&pod)), &pod).await)?;
    }
    Ok(worst)
}

/// A StatefulSet does not replace a pod that is not ready, even when its template has been put right since.
#[derive(Default)]
struct Blocker {
    pod: Option<Value>,
    /// Whether another pod is being replaced, or the present template has trouble of its own.
    is_moving: bool,
}

impl Blocker {
    fn note(&mut self, set: &Value, pod: &Value, is_troubled: bool) {
        let (status, strategy) = (&set["status"], &set["spec"]["updateStrategy"]);
        let revision = &pod["metadata"]["labels"]["controller-revision-hash"];
        let is_ready = condition(pod, "Ready")["status"] == "True";
        let is_current = *revision == status["updateRevision"];
        self.is_moving |= is_terminating(pod) || (is_current && !is_ready);
        let ordinal = name(pod).rsplit('-').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        let is_due = status["observedGeneration"] == set["metadata"]["generation"]
            && strategy["type"] != "OnDelete"
            && ordinal >= number(&strategy["rollingUpdate"]["partition"]);
        // A pod of the last good template that is merely starting is left to finish.
        if is_due && !is_current && !is_ready && (is_troubled || *revision != status["currentRevision"]) {
            self.pod = Some(pod.clone());
        }
    }
}

fn selector(workload: &Value) -> String {
    let selector = &workload["spec"]["selector"];
    let labels = if workload["kind"] == "ReplicationController" { selector } else { &selector["matchLabels"] };
    let labels = labels.as_object().into_iter().flatten();
    Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value)))).join(",")
}

fn is_pod_of(workload: &Value, pod: &Value) -> bool {
    // A Deployment names each of its ReplicaSets after itself and the hash of the pods' template.
    let replica_set = format!("{}-{}", name(workload), text(&pod["metadata"]["labels"]["pod-template-hash"]));
    items(&pod["metadata"]["ownerReferences"]).any(|owner| {
        owner["controller"] == true
            && (owner["uid"] == uid(workload) || (workload["kind"] == "Deployment" && owner["name"] == replica_set))
    })
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"]).chain(items(&pod["status"]["containerStatuses"]))
}

/// Why a pod does not run, if that is more than being new.
pub fn trouble(pod: &Value) -> Option<String> {
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return Some(explain(scheduled));
    }
    if pod["status"]["reason"].is_string() {
        return Some(explain(&pod["status"]));
    }
    containers(pod).find_map(|container| {
        let (state, last) = (&container["state"], &container["lastState"]["terminated"]);
        let is_restarted = pod["spec"]["restartPolicy"] == "Always" && container["restartCount"] != 0;
        let is_main = items(&pod["spec"]["containers"]).any(|it| it["name"] == container["name"]);
        match (text(&state["waiting"]["reason"]), &state["terminated"]) {
            ("CrashLoopBackOff", _) => Some(format!("CrashLoopBackOff, {}", ending(last))),
            // The kubelet alternates between these two, and a cause that holds still is easier to read and to group.
            ("ErrImagePull" | "ImagePullBackOff", _) => {
                Some(format!("ImagePullBackOff, cannot pull {}{}", text(&container["image"]), pull_error(state)))
            }
            ("" | "ContainerCreating" | "PodInitializing", Value::Null) => None,
            ("", ended) if is_restarted && is_main => Some(format!("CrashLoopBackOff, {}", ending(ended))),
            ("", ended) => (ended["exitCode"] != 0).then(|| ending(ended)),
            _ => Some(explain(&state["waiting"])),
        }
    })
}

/// The end of the kubelet's long chain of causes, such as `not found`.
fn pull_error(state: &Value) -> String {
    text(&state["waiting"]["message"]).rsplit_once(": ").map(|(_, cause)| format!(": {cause}")).unwrap_or_default()
}

/// Leaves out what the container itself wrote, which may hold anything.
fn ending(terminated: &Value) -> String {
    let code = format!("exit code {}", number(&terminated["exitCode"]));
    match text(&terminated["reason"]) {
        "" | "Error" | "Completed" => code,
        "StartError" | "ContainerCannotRun" => format!("{code} ({})", explain(terminated)),
        reason => format!("{code} ({reason})"),
    }
}

fn young_runs(pod: &Value, strictness: Strictness) -> impl Iterator<Item = Run> {
    let seconds = |time: &Value| text(time).parse::<jiff::Timestamp>().ok().map(|it| it.as_second());
    // A node that took the pod before the API server made it has a clock that is behind.
    let times = seconds(&pod["metadata"]["creationTimestamp"]).zip(seconds(&pod["status"]["startTime"]));
    let node_lag = times.map_or(0, |(made, taken)| (made - taken).max(0));
    containers(pod).filter(|container| container["state"]["running"].is_object()).filter_map(move |container| {
        let restarts = number(&container["restartCount"]);
        let (min_uptime, until_then) = match (restarts, ending(&container["lastState"]["terminated"])) {
            (0, _) if strictness == Strictness::Routine => return None,
            (0, _) => (MIN_UPTIME, Health::Progressing("has only just started".into())),
            (1, ending) => (MIN_UPTIME_AFTER_RESTART, Health::Troubled(format!("has restarted after {ending}"))),
            (_, ending) => (MIN_UPTIME_AFTER_RESTART, Health::Troubled(format!("CrashLoopBackOff, {ending}"))),
        };
        let started = seconds(&container["state"]["running"]["startedAt"]).map(|it| it + node_lag);
        Some(Run { id: fingerprint((uid(pod), text(&container["name"]), restarts)), started, min_uptime, until_then })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_whose_clock_is_behind_does_not_make_a_new_container_look_old() {
        let started = |taken: &str, started: &str| {
            let time = |time| format!("1970-01-01T{time}Z");
            let container = json!({"restartCount": 0, "state": {"running": {"startedAt": time(started)}}});
            let status = json!({"startTime": time(taken), "containerStatuses": [container]});
            let pod = json!({"metadata": {"creationTimestamp": time("01:00:00")}, "status": status});
            young_runs(&pod, Strictness::Rollout).next().unwrap().started
        };
        assert_eq!(started("01:00:02", "01:00:07"), Some(3607));
        assert_eq!(started("00:00:00", "00:00:07"), Some(3607));
    }
}
