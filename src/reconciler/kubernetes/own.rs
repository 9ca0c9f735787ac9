//! Keeps a site that runs in a pod from cutting itself off with an app that holds its own controller.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    api::{Address, Effect, List, collection},
    context::Context,
    failure::{Cause, Failure, Result, if_visible},
    json::{items, name, number, remove, set, text, uid},
    object::{Object, kind_of},
    pods, write,
};
use crate::{reconciler::deployer::Occasion, shim::Kube};

pub const IDENTITY_SECRET: &str = "clustercontroller-identity";
const PROGRAM: &str = "clustercontroller";
const MAX_POD_NAME_BYTES: usize = 63;
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct OwnController {
    namespace: String,
    account: String,
    /// Older tokens do not name it.
    pod: Option<String>,
}

impl OwnController {
    pub fn of(kube: &Kube) -> Option<Self> {
        let claims = kube.pod_claims()?;
        let account = text(&claims["sub"]).rsplit(':').next()?.to_owned();
        let pod = claims["kubernetes.io"]["pod"]["name"].as_str().map(Into::into);
        Some(Self { namespace: kube.namespace().into(), account, pod })
    }

    /// Whether this Deployment of the site's namespace runs the site.
    fn runs_in(&self, deployment: &Value) -> bool {
        let spec = &deployment["spec"]["template"]["spec"];
        // Where a pod's name would be longer, Kubernetes cuts it short.
        match self.pod.as_ref().filter(|pod| pod.len() < MAX_POD_NAME_BYTES) {
            // A pod is named after its Deployment, its template's hash and a random suffix.
            Some(pod) => pod.rsplitn(3, '-').nth(2) == Some(name(deployment)),
            None => {
                spec["serviceAccountName"].as_str().unwrap_or("default") == self.account && controller(spec).is_some()
            }
        }
    }

    fn is_subject_of(&self, binding: &Value) -> bool {
        let user = format!("system:serviceaccount:{}:{}", self.namespace, self.account);
        items(&binding["subjects"]).any(|subject| match text(&subject["kind"]) {
            "ServiceAccount" => {
                let namespace = subject.get("namespace").unwrap_or(&binding["metadata"]["namespace"]);
                subject["name"] == self.account && *namespace == self.namespace
            }
            kind => kind == "User" && subject["name"] == user,
        })
    }
}

/// The index of the container that runs the controller.
fn controller(pod_spec: &Value) -> Option<usize> {
    items(&pod_spec["containers"]).position(|it| it.to_string().to_lowercase().contains(PROGRAM))
}

pub fn is_deployment(cx: &Context<'_>, object: &Object<'_>) -> bool {
    let is_it = |own: &OwnController| object.id.namespace == own.namespace && own.runs_in(object.source);
    object.kind() == "Deployment" && cx.cluster.own.as_ref().is_some_and(is_it)
}

/// Whether the site could not go on without this live object.
pub async fn is_needed(cx: &Context<'_>, live: &Value) -> Result<bool> {
    let Some(own) = &cx.cluster.own else { return Ok(false) };
    let namespace = live["metadata"]["namespace"].as_str();
    let is_here = namespace == Some(&own.namespace);
    Ok(match kind_of(live) {
        "Namespace" => name(live) == own.namespace,
        "Deployment" => is_here && own.runs_in(live),
        "ServiceAccount" => is_here && name(live) == own.account,
        "Secret" => is_here && name(live) == IDENTITY_SECRET,
        "RoleBinding" | "ClusterRoleBinding" => own.is_subject_of(live),
        "Role" => is_bound(cx, own, live, &collection(RBAC, "rolebindings", namespace)).await?,
        "ClusterRole" => {
            is_bound(cx, own, live, &collection(RBAC, "clusterrolebindings", None)).await?
                || is_bound(cx, own, live, &collection(RBAC, "rolebindings", Some(&own.namespace))).await?
        }
        _ => false,
    })
}

/// If neither the site nor the user may list the bindings, it has to be assumed.
async fn is_bound(cx: &Context<'_>, own: &OwnController, role: &Value, collection: &str) -> Result<bool> {
    for api in [cx.cluster.as_site(), cx.api] {
        let mut is_bound = false;
        let mut note = |binding: Value| {
            let bound = &binding["roleRef"];
            is_bound |= bound["kind"] == role["kind"] && bound["name"] == name(role) && own.is_subject_of(&binding);
        };
        if if_visible(api.list("the site's bindings", List { collection, ..List::default() }, &mut note).await)?
            .is_some()
        {
            return Ok(is_bound);
        }
    }
    Ok(true)
}

/// If the Deployment's pods would change, runs `doctor` with the new image and settings in a pod of its own.
pub async fn try_out(cx: &Context<'_>, deployment: &Object<'_>, occasion: Occasion) -> Result<()> {
    let at = cx.locate(deployment).await?;
    let trial = Address::of_pod(&deployment.id.namespace, &format!("{}-trial", at.name));
    let Some(live) = cx.api.get(&at).await? else { return Ok(()) };
    // One is left if the deadline passed during the last trial.
    let is_trial = |pod: &Value| items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == uid(&live));
    let left = if_visible(cx.api.get(&trial).await)?.flatten().filter(is_trial);
    if let Some(left) = &left {
        cx.api.delete(&trial, left).await?;
    }
    // A template that has run here needs no trial, and the way back must be open while the site is cut off.
    if occasion == Occasion::Return {
        return Ok(());
    }
    let Some(next) = write::put(cx, deployment, Effect::DryRun).await? else { return Ok(()) };
    if next["spec"]["template"] == live["spec"]["template"] {
        return Ok(());
    }
    let subject = format!("{}, which runs this site, is unchanged, as the trial of its new pod", at.title);
    let Some((pod, container)) = trial_pod(&next, &trial) else {
        let text = format!("{subject} needs a container whose command is {PROGRAM}, or that has no command");
        return Err(Failure { cause: Cause::Other, text });
    };
    cx.journal.note_waiting(format!("{subject} has not ended"));
    if let Some(left) = &left {
        cx.api.wait_until_gone(&trial, uid(left)).await?;
    }
    let mut pod = cx.api.create(&trial, &pod, Effect::Real).await?;
    let failure = loop {
        let status = items(&pod["status"]["containerStatuses"]).find(|it| it["name"] == container);
        match status.map(|it| &it["state"]["terminated"]).filter(|it| it.is_object()) {
            Some(ended) if ended["exitCode"] == 0 => break None,
            Some(ended) => break Some(format!("exit code {}: {}", number(&ended["exitCode"]), last_words(ended))),
            None if pod["status"]["phase"] == "Failed" => break Some(pods::trouble(&pod).unwrap_or_default()),
            None => {}
        }
        if let Some(cause) = pods::trouble(&pod) {
            cx.journal.note_waiting(format!("{subject} has not ended: {cause}"));
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        pod = cx.api.get(&trial).await?.ok_or_else(|| Failure::new(Cause::Unavailable, &trial.title, "was deleted"))?;
    };
    cx.api.delete(&trial, &pod).await?;
    failure.map_or(Ok(()), |cause| Err(Failure { cause: Cause::Other, text: format!("{subject} failed with {cause}") }))
}

/// The step of `doctor` that failed, or else its error.
fn last_words(terminated: &Value) -> &str {
    let lines = || text(&terminated["message"]).lines().map(str::trim).filter(|line| !line.is_empty());
    let starting = |word| lines().find(|line| line.starts_with(word));
    starting("FAILED").or(starting("error")).or(lines().next_back()).unwrap_or("it wrote nothing")
}

/// The pod, and the name of the container that runs `doctor`. That only reads, and does not join as the site.
fn trial_pod(deployment: &Value, at: &Address) -> Option<(Value, String)> {
    let mut pod = deployment["spec"]["template"].clone();
    let index = controller(&pod["spec"]).unwrap_or(0);
    let container = pod.pointer_mut(&format!("/spec/containers/{index}"))?;
    let name = text(&container["name"]).to_owned();
    let words = |key: &str| Vec::from_iter(items(&container[key]).map(|word| text(word).to_owned()));
    let (key, mut words, place) = match words("command") {
        command if command.is_empty() => ("args", words("args"), 0),
        command => {
            let program = command.iter().position(|word| word.rsplit('/').next() == Some(PROGRAM))?;
            ("command", command, program + 1)
        }
    };
    words.insert(place, "doctor".into());
    set(container, &[key], words);
    set(container, &["terminationMessagePolicy"], "FallbackToLogsOnError");

    for container in pod.pointer_mut("/spec/containers")?.as_array_mut()? {
        for key in ["/ports", "/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle"] {
            remove(container, key);
        }
    }
    for volume in pod.pointer_mut("/spec/volumes").and_then(Value::as_array_mut).into_iter().flatten() {
        if volume.get("persistentVolumeClaim").is_some() {
            *volume = json!({"name": volume["name"], "emptyDir": {}});
        }
    }
    remove(&mut pod, "/spec/affinity/podAntiAffinity");
    remove(&mut pod, "/spec/topologySpreadConstraints");
    // It keeps its labels, for network policies. A gate that never opens keeps it out of Services.
    set(&mut pod, &["spec", "readinessGates"], json!([{"conditionType": "clustercontroller/never"}]));
    set(&mut pod, &["spec", "restartPolicy"], "Never");
    set(&mut pod, &["apiVersion"], "v1");
    set(&mut pod, &["kind"], "Pod");
    set(&mut pod, &["metadata", "name"], at.name.as_str());
    let metadata = &deployment["metadata"];
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": metadata["name"], "uid": metadata["uid"]});
    set(&mut pod, &["metadata", "ownerReferences"], json!([owner]));
    Some((pod, name))
}
