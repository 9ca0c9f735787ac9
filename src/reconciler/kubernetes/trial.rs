//! Tries a site's own new Deployment in a pod of its own, before it replaces the one that works.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    api::{Address, Effect},
    context::Context,
    controller::{PROGRAM, controller},
    failure::{Cause, Failure, Result, if_visible},
    json::{items, number, remove, set, text, uid},
    object::Object,
    pods, write,
};
use crate::reconciler::deployer::Occasion;

/// If the Deployment's pods would change, runs `doctor` with the new image and settings in a pod of its own.
pub async fn run(cx: &Context<'_>, deployment: &Object<'_>, occasion: Occasion) -> Result<()> {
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
