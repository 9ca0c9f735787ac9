//! An object of a revision: its place in the order, and what its kind and annotations ask for.

use serde_json::Value;

use super::json::{annotation, listed, text};
use crate::{
    message::content::Digest,
    reconciler::deployer::{ObjectRef, Rendered},
};

/// The label that names an object's app.
pub const OWNER: &str = "clustercontroller/app";
/// On an object that stayed when its app let go of it. That app may take it back without `--adopt`.
pub const LEFT_BY: &str = "clustercontroller/left-by";
pub const IGNORE: &str = "clustercontroller/ignore";
pub const HOOK: &str = "helm.sh/hook";
const KEEP: &str = "clustercontroller/keep";
const RECREATE: &str = "clustercontroller/recreate";

/// Objects are applied in this order, and deleted in its reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Definitions,
    /// What pods need, and what other objects refer to.
    Prerequisites,
    /// After their roles, as only an admin may bind a role that does not exist.
    Bindings,
    Workloads,
    CustomResources,
    Webhooks,
}

#[derive(Clone)]
pub struct Object<'a> {
    pub id: ObjectRef,
    pub source: &'a Value,
    pub stage: Stage,
    /// For a hook that is being run. One hook may run in both phases.
    pub phase: Option<Phase>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Pre,
    Post,
}

impl Stage {
    pub fn of(id: &ObjectRef) -> Self {
        match id.kind.as_str() {
            _ if !is_built_in(&id.api_version) => Self::CustomResources,
            "Namespace" | "CustomResourceDefinition" => Self::Definitions,
            "RoleBinding" | "ClusterRoleBinding" => Self::Bindings,
            "HorizontalPodAutoscaler" | "Ingress" | "CronJob" => Self::Workloads,
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => Self::Webhooks,
            "ValidatingAdmissionPolicyBinding" | "MutatingAdmissionPolicyBinding" => Self::Webhooks,
            kind if runs_pods(kind) => Self::Workloads,
            _ => Self::Prerequisites,
        }
    }
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pre => "pre",
            Self::Post => "post",
        }
    }
}

impl<'a> Object<'a> {
    /// By stage, and within one in the order of their source.
    pub fn all(app: &'a Rendered) -> Vec<Self> {
        let objects =
            app.refs().zip(&app.objects).map(|(id, source)| Self { stage: Stage::of(&id), id, source, phase: None });
        let mut objects = Vec::from_iter(objects);
        objects.sort_by_key(|object| object.stage);
        objects
    }

    /// Empty for a custom resource, whose kind may have the name of a built-in one.
    pub fn kind(&self) -> &str {
        if self.stage == Stage::CustomResources { "" } else { &self.id.kind }
    }

    pub fn is_hook(&self) -> bool {
        // Helm 2 marked ordinary definitions with `crd-install`.
        listed(self.source, HOOK).any(|event| event != "crd-install")
    }

    pub fn may_be_recreated(&self) -> bool {
        self.kind() == "Job" || annotation(self.source, RECREATE) == "true" || (self.is_hook() && !stays(self.source))
    }

    /// What the journal holds once this Job has succeeded. Another `spec` makes it another Job.
    pub fn job_key(&self) -> Option<String> {
        let spec = || Digest::of(self.source["spec"].to_string().as_bytes());
        (self.kind() == "Job").then(|| format!("job {}/{} {}", self.id.namespace, self.id.name, spec()))
    }
}

pub fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

fn is_built_in(api_version: &str) -> bool {
    const GROUPS: &str = "admissionregistration apiextensions apiregistration certificates coordination discovery \
                          flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
    let group = group(api_version);
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|it| GROUPS.split(' ').any(|known| known == it))
}

/// As [`Object::kind`], for an object that the API server gave.
pub fn kind_of(live: &Value) -> &str {
    if is_built_in(text(&live["apiVersion"])) { text(&live["kind"]) } else { "" }
}

pub fn runs_pods(kind: &str) -> bool {
    matches!(kind, "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" | "Job" | "Pod")
}

pub fn owner(live: &Value) -> Option<&str> {
    live["metadata"]["labels"][OWNER].as_str()
}

/// Whether it outlasts its app.
pub fn stays(object: &Value) -> bool {
    let holds_data = ["Namespace", "PersistentVolume", "PersistentVolumeClaim", "CustomResourceDefinition"];
    match annotation(object, KEEP) {
        "false" => false,
        "" => annotation(object, "helm.sh/resource-policy") == "keep" || holds_data.contains(&kind_of(object)),
        _ => true,
    }
}
