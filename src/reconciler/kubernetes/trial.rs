//! Tries a site's own new Deployment in a pod of its own, before it replaces the one that works.

use std::{path::Path, time::Duration};

use serde_json::{Value, json};

use super::{
    api::{Address, Effect},
    context::Context,
    controller::{OwnSite, PROGRAM, controller},
    failure::{Cause, Failure, Result, if_visible},
    json::{items, number, remove, set, text, uid},
    object::Object,
    pods, write,
};
use crate::reconciler::deployer::Occasion;

/// Makes `doctor` ask whether a site with these settings would work, and not whether all is well. These two are
/// variables because the image may be of any release, and one that does not know them would refuse a flag.
pub const TRIAL_VARIABLE: &str = "CLUSTERCONTROLLER_TRIAL";
/// A further parent, which the new pod would find in its data folder.
pub const TRIAL_PARENT_VARIABLE: &str = "CLUSTERCONTROLLER_TRIAL_PARENT";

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
    let variables = cx.cluster.site.as_ref().map(|site| variables(site, &live, &next)).unwrap_or_default();
    let Some((pod, container)) = trial_pod(&next, &trial, variables) else {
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

fn variables(site: &OwnSite, live: &Value, next: &Value) -> Vec<Value> {
    let [before, after] = [live, next].map(|deployment| lasting_volume(deployment, &site.data_dir));
    // A pod that starts with an empty folder has only its `-p` addresses, so one of those must answer.
    let parent = site.other_parent.borrow().clone().filter(|_| before.is_some() && before == after);
    let parent = parent.map(|address| json!({"name": TRIAL_PARENT_VARIABLE, "value": address.to_string()}));
    std::iter::once(json!({"name": TRIAL_VARIABLE, "value": "true"})).chain(parent).collect()
}

/// The mount and the source of the volume that holds this folder of the controller, if it outlasts a pod.
fn lasting_volume<'a>(deployment: &'a Value, folder: &Path) -> Option<(&'a Value, &'a Value)> {
    let spec = &deployment["spec"]["template"]["spec"];
    let mounts = items(&spec["containers"][controller(spec).unwrap_or(0)]["volumeMounts"]);
    let around = mounts.filter(|mount| folder.starts_with(text(&mount["mountPath"])));
    let mount = around.max_by_key(|mount| text(&mount["mountPath"]).len())?;
    let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"])?;
    Some((mount, volume.get("persistentVolumeClaim").or(volume.get("hostPath"))?))
}

/// The step of `doctor` that failed, or else its error.
fn last_words(terminated: &Value) -> &str {
    let lines = || text(&terminated["message"]).lines().map(str::trim).filter(|line| !line.is_empty());
    let starting = |word| lines().find(|line| line.starts_with(word));
    starting("FAILED").or(starting("error")).or(lines().next_back()).unwrap_or("it wrote nothing")
}

/// The pod, and the name of the container that runs `doctor`. That only reads, and does not join as the site.
fn trial_pod(deployment: &Value, at: &Address, variables: Vec<Value>) -> Option<(Value, String)> {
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
    let variables = Vec::from_iter(items(&container["env"]).cloned().chain(variables));
    set(container, &["env"], variables);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trial_gets_the_present_parent_only_if_the_new_pod_keeps_the_data_folder() {
        let other_parent = tokio::sync::watch::channel(Some("relay:8287".parse().unwrap())).1;
        let site = OwnSite { data_dir: "/var/lib/site".into(), other_parent };
        let deployment = |source: &str, name: &str| {
            let mounts = json!([{"name": "data", "mountPath": "/var/lib"}, {"name": "var", "mountPath": "/var"}]);
            let volumes = json!([{"name": "var", "hostPath": {}}, {"name": "data", source: {"claimName": name}}]);
            json!({"spec": {"template": {"spec": {"containers": [{"volumeMounts": mounts}], "volumes": volumes}}}})
        };
        let [claim, other] = ["one", "other"].map(|name| deployment("persistentVolumeClaim", name));
        let empty = deployment("emptyDir", "");
        assert_eq!(variables(&site, &claim, &claim)[1]["value"], "relay:8287");
        for (live, next) in [(&claim, &other), (&claim, &empty), (&empty, &claim), (&empty, &empty)] {
            assert_eq!(variables(&site, live, next), [json!({"name": TRIAL_VARIABLE, "value": "true"})]);
        }
    }
}
