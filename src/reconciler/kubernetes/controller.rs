//! Recognises the Deployment and the account of a site that runs in a pod.

use std::path::PathBuf;

use serde_json::Value;
use tokio::sync::watch;

use super::json::{items, name, text};
use crate::{shim::Kube, tunnel::transport::ParentAddress};

pub const IDENTITY_SECRET: &str = "clustercontroller-identity";
pub const PROGRAM: &str = "clustercontroller";
const MAX_POD_NAME_BYTES: usize = 63;

/// What the trial of a site's next pod must know of the process that runs now.
pub struct OwnSite {
    pub data_dir: PathBuf,
    /// Where it is attached after a failover or a move by the root. Only its data folder holds that address.
    pub other_parent: watch::Receiver<Option<ParentAddress>>,
}

pub struct OwnController {
    pub namespace: String,
    pub account: String,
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
    pub fn runs_in(&self, deployment: &Value) -> bool {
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

    pub fn is_subject_of(&self, binding: &Value) -> bool {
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
pub fn controller(pod_spec: &Value) -> Option<usize> {
    items(&pod_spec["containers"]).position(|it| it.to_string().to_lowercase().contains(PROGRAM))
}
