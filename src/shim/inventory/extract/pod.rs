//! A pod's row, whose counts and reason are those of `kubectl get pods` in Kubernetes 1.34.

use serde_json::Value;

use super::{MAX_ENTRIES, condition, each, given, number, text};
use crate::message::inventory::{Facts, PodFacts};

const COMPLETED: &str = "Completed";
const DIGEST_DIGITS: usize = 12;

/// What the containers add up to.
struct Containers {
    ready: u32,
    restarts: u32,
    /// Of the one container that speaks for the pod, if any is not running.
    reason: Option<String>,
}

pub fn row(pod: &Value) -> (Option<String>, Facts) {
    let (spec, status) = (&pod["spec"], &pod["status"]);
    let (phase, own_reason) = (text(&status["phase"]), given(&status["reason"]));
    let containers = (each(&spec["containers"]).len() + sidecars(pod).count()) as u32;
    let Containers { ready: ready_containers, restarts, reason } = sum_up(pod);
    // OTE-Stack's light reports have no conditions.
    let ready = match condition(pod, "Ready")["status"].as_str() {
        Some(status) => status == "True",
        None => phase == "Running" && ready_containers == containers,
    };

    let (is_deleted, scheduled) = (pod["metadata"]["deletionTimestamp"].is_string(), condition(pod, "PodScheduled"));
    let reason = match phase.as_str() {
        _ if is_deleted && status["reason"] == "NodeLost" => Some("Unknown".to_owned()),
        "Succeeded" | "Failed" => reason.or(own_reason.clone()),
        _ if is_deleted => Some("Terminating".to_owned()),
        // kubectl names only `SchedulingGated` here, and leaves an `Unschedulable` pod at `Pending`.
        _ => reason.or(own_reason.clone()).or(given(&scheduled["reason"]).filter(|_| scheduled["status"] == "False")),
    };
    let reason = reason.filter(|reason| *reason != phase);
    // The containers of an evicted pod say only that they were killed, and one that has completed is not the problem.
    let failed = each(&status["containerStatuses"]).find(|it| exit_code(it).is_some_and(|code| code != 0));
    let cause = own_reason.or(reason.clone().filter(|reason| reason != COMPLETED)).or(failed.and_then(reason_of));
    let problem = match phase.as_str() {
        "Succeeded" => None,
        "Running" if ready => None,
        "Running" | "" => Some(cause.unwrap_or_else(|| "NotReady".to_owned())),
        _ => Some(cause.unwrap_or_else(|| phase.clone())),
    };

    let specs = each(&spec["containers"]).chain(each(&spec["initContainers"]));
    let (images, digests) =
        specs.filter_map(|it| Some((given(&it["image"])?, running_digest(pod, it)))).take(MAX_ENTRIES).unzip();
    let facts = PodFacts {
        phase,
        ready,
        ready_containers,
        containers,
        restarts,
        node: given(&spec["nodeName"]),
        reason,
        images,
        digests,
        deployment: deployment_of(pod),
    };
    (problem, Facts::Pod(facts))
}

/// The runtime writes an image's id as `REPOSITORY@sha256:DIGEST`, or for one that was not pulled as `sha256:DIGEST`.
fn running_digest(pod: &Value, container: &Value) -> Option<String> {
    let mut statuses = each(&pod["status"]["containerStatuses"]).chain(each(&pod["status"]["initContainerStatuses"]));
    match statuses.find(|status| status["name"] == container["name"]) {
        Some(status) => status["state"]["running"].is_object().then(|| {
            let digest = status["imageID"].as_str().and_then(|id| id.rsplit_once("sha256:")?.1.get(..DIGEST_DIGITS));
            digest.unwrap_or_default().to_owned()
        }),
        // OTE-Stack's light reports say only that the pod runs.
        None => (pod["status"]["phase"] == "Running").then(String::new),
    }
}

/// A Deployment names each of its ReplicaSets after itself and the hash of the pods' template.
fn deployment_of(pod: &Value) -> Option<String> {
    let metadata = &pod["metadata"];
    let owner = each(&metadata["ownerReferences"]).find(|it| it["controller"] == true && it["kind"] == "ReplicaSet")?;
    let hash = metadata["labels"]["pod-template-hash"].as_str()?;
    Some(text(&owner["name"]).strip_suffix(hash)?.strip_suffix('-')?.to_owned())
}

/// The init containers that keep running beside the others.
fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    each(&pod["spec"]["initContainers"]).filter(|container| container["restartPolicy"] == "Always")
}

fn sum_up(pod: &Value) -> Containers {
    let is_sidecar = |container: &Value| sidecars(pod).any(|sidecar| sidecar["name"] == container["name"]);
    let is_through = |init: &Value| exit_code(init) == Some(0) || (is_sidecar(init) && init["started"] == true);
    // Init containers start in order, and nothing counts beyond the first that is not through.
    let inits = each(&pod["status"]["initContainerStatuses"]).as_slice();
    let (through, rest) = inits.split_at(inits.iter().take_while(|init| is_through(init)).count());
    let (blocker, reached) = (rest.first(), through.iter().chain(rest.first()));
    let ready_sidecars = through.iter().filter(|init| is_sidecar(init) && is_ready(init)).count() as u32;
    let init_reason = blocker.map(|init| match reason_of(init).filter(|reason| reason != "PodInitializing") {
        Some(reason) => format!("Init:{reason}"),
        None => format!("Init:{}/{}", through.len(), each(&pod["spec"]["initContainers"]).len()),
    });
    if blocker.is_some() && condition(pod, "Initialized")["status"] != "True" {
        return Containers { ready: ready_sidecars, restarts: restarts(reached), reason: init_reason };
    }

    let main = || each(&pod["status"]["containerStatuses"]);
    let ready = main().filter(|container| is_ready(container)).count() as u32;
    // One container that has completed does not mean that the pod has.
    let reason = match main().find_map(reason_of) {
        Some(reason) if reason != COMPLETED => Some(reason),
        Some(_) if ready > 0 && condition(pod, "Ready")["status"] == "True" => Some("Running".to_owned()),
        Some(_) if ready > 0 => Some("NotReady".to_owned()),
        reason => reason.or(init_reason),
    };
    let restarts = restarts(reached.filter(|init| is_sidecar(init)).chain(main()));
    Containers { ready: ready_sidecars + ready, restarts, reason }
}

fn restarts<'a>(containers: impl Iterator<Item = &'a Value>) -> u32 {
    containers.map(|container| number(&container["restartCount"])).fold(0, u32::saturating_add)
}

fn exit_code(container: &Value) -> Option<i64> {
    container["state"]["terminated"]["exitCode"].as_i64()
}

fn is_ready(container: &Value) -> bool {
    container["ready"] == true && reason_of(container).is_none()
}

/// Why a container waits or has ended.
fn reason_of(container: &Value) -> Option<String> {
    let (waiting, ended) = (&container["state"]["waiting"], &container["state"]["terminated"]);
    given(&waiting["reason"]).or_else(|| given(&ended["reason"])).or_else(|| match number(&ended["signal"]) {
        0 => exit_code(container).map(|code| format!("ExitCode:{code}")),
        signal => Some(format!("Signal:{signal}")),
    })
}
