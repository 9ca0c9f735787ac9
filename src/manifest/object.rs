//! Which object a manifest means, and what every manifest must have.

use std::fmt;

use serde_json::Value;

const ANNOTATION_PREFIX: &str = "clustercontroller/";
const HOOKS_THAT_RUN: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];

/// Kubernetes' own kinds that ignore a namespace. Of any other kind, only a cluster can tell.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ClusterTrustBundle CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass MutatingAdmissionPolicy \
    MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass \
    PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment VolumeAttributesClass";

/// The same for every API version of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    group: String,
    kind: String,
    /// Empty for an object that names none, or whose kind has none.
    namespace: String,
    name: String,
}

impl Identity {
    pub fn of(object: &Value) -> Self {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        let group = match (text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group), kind) {
            ("extensions", "Ingress" | "NetworkPolicy") => "networking.k8s.io",
            ("extensions", "Deployment" | "DaemonSet" | "ReplicaSet") => "apps",
            (group, _) => group,
        };
        let (namespace, name) = (String::new(), text(&metadata["name"]).to_owned());
        Self { group: group.to_owned(), kind: kind.to_owned(), namespace, name }.or_in(text(&metadata["namespace"]))
    }

    /// With this namespace, if it has none and can have one.
    pub fn or_in(mut self, namespace: &str) -> Self {
        let is_cluster_scoped = self.is_built_in() && CLUSTER_SCOPED.split(' ').any(|kind| kind == self.kind);
        if self.namespace.is_empty() && !is_cluster_scoped {
            namespace.clone_into(&mut self.namespace);
        }
        self
    }

    fn is_built_in(&self) -> bool {
        !self.group.contains('.') || self.group.ends_with(".k8s.io")
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, namespace, name, .. } = self;
        if namespace.is_empty() { write!(f, "{kind} {name}") } else { write!(f, "{kind} {namespace}/{name}") }
    }
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The events of a Helm hook that no rollout runs, such as `test`.
pub fn unused_hook(object: &Value) -> Option<&str> {
    let events = object["metadata"]["annotations"]["helm.sh/hook"].as_str()?;
    let runs = |event: &str| HOOKS_THAT_RUN.iter().any(|hook| hook.eq_ignore_ascii_case(event.trim()));
    // Helm 2 marked ordinary definitions so.
    (events != "crd-install" && !events.split(',').any(runs)).then_some(events)
}

/// Whether it says what it is. Until it does, it cannot be named in an error.
pub fn check_identity(object: &Value) -> Result<(), String> {
    let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
    if !object.is_object() {
        return Err(
            "this is not a Kubernetes object; each has apiVersion, kind and metadata, and --- between them".into()
        );
    }
    for field in ["kind", "apiVersion"] {
        match text(&object[field]) {
            "" => return Err(format!("the object has no {field}; add it, or leave out what is not a manifest")),
            value if value.contains("${") => return Err(format!("{field} cannot hold a placeholder; write it out")),
            _ => {}
        }
    }
    if kind == "Kustomization" && text(&object["apiVersion"]).starts_with("kustomize.config.k8s.io/") {
        return Err("this is a kustomization; give its folder with --kustomize".into());
    }
    if let Some(field) = ["name", "namespace"].iter().find(|it| !metadata[it].is_string() && !metadata[it].is_null()) {
        return Err(format!("metadata.{field} of the {kind} is not text; put it in quotes"));
    }
    match text(&metadata["name"]) {
        "" if metadata["generateName"].is_null() => Err(format!("the {kind} has no metadata.name; give it one")),
        "" => Err(format!("the {kind} has generateName, so it could not be found again; give it a metadata.name")),
        _ => Ok(()),
    }
}

/// Whether `map`, which is at `path`, is absent or holds only text.
pub fn check_text_map(map: &Value, path: &str) -> Result<(), String> {
    match map {
        Value::Null => Ok(()),
        Value::Object(fields) => match fields.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
            Some((key, _)) => Err(format!("the value of {key} in {path} is not text; put it in quotes")),
            None => Ok(()),
        },
        _ => Err(format!("{path} is not a mapping; write it as KEY: VALUE")),
    }
}

pub fn check_metadata(object: &Value) -> Result<(), String> {
    let metadata = &object["metadata"];
    check_text_map(&metadata["labels"], "metadata.labels")?;
    check_text_map(&metadata["annotations"], "metadata.annotations")?;
    for (key, value) in metadata["annotations"].as_object().into_iter().flatten() {
        let remedy = match (key.strip_prefix(ANNOTATION_PREFIX), text(value)) {
            (None, _) | (Some("keep" | "recreate"), "true" | "false") => continue,
            (Some("ignore"), pointers) if are_pointers(pointers) => continue,
            (Some("keep" | "recreate"), _) => "takes \"true\" or \"false\"",
            (Some("ignore"), _) => "takes JSON pointers such as /spec/replicas, with commas between",
            (Some(_), _) => "is not known; the known ones end in ignore, keep and recreate",
        };
        return Err(format!("the annotation {key} {remedy}"));
    }
    Ok(())
}

fn are_pointers(list: &str) -> bool {
    let is_pointer = |pointer: &str| {
        let is_escaped_well = pointer.split('~').skip(1).all(|rest| rest.starts_with(['0', '1']));
        pointer.len() > 1 && pointer.starts_with('/') && !pointer.contains(" /") && is_escaped_well
    };
    let mut pointers = list.split([',', '\n']).map(str::trim).filter(|it| !it.is_empty()).peekable();
    pointers.peek().is_some() && pointers.all(is_pointer)
}
