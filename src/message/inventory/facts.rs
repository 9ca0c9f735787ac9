//! What a row says of its object. These are the JSON of the operator API, and also the wire forms.
//!
//! The fields of wire version 1 are frozen. Later ones follow them in an extension, which an older root keeps unread as
//! part of the row, so both ends still compute the same digest.

use std::{collections::BTreeMap, fmt, str::FromStr};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    message::codec::{self, Malformed, append_extended, decode_extended},
    text,
};

/// A kind of object. Its number is its place in every list on the wire, so a later kind goes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Nodes,
    Pods,
    Services,
    Deployments,
}

impl Resource {
    pub const ALL: [Self; 4] = [Self::Nodes, Self::Pods, Self::Services, Self::Deployments];

    pub fn name(self) -> &'static str {
        ["nodes", "pods", "services", "deployments"][self as usize]
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Resource {
    type Err = String;

    /// Takes kubectl's singular and short names too.
    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "nodes" | "node" | "no" => Ok(Self::Nodes),
            "pods" | "pod" | "po" => Ok(Self::Pods),
            "services" | "service" | "svc" => Ok(Self::Services),
            "deployments" | "deployment" | "deploy" => Ok(Self::Deployments),
            _ => Err(format!(
                "\"{}\" is not in the inventory; use nodes, pods, services or deployments",
                text::line(name)
            )),
        }
    }
}

/// Kubernetes quantities, by the name of their resource.
pub type Quantities = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeFacts {
    pub ready: bool,
    /// False while it is cordoned.
    pub schedulable: bool,
    /// The status of each condition: `True`, `False` or `Unknown`.
    pub conditions: BTreeMap<String, String>,
    pub roles: Vec<String>,
    /// Its IP addresses and DNS names, internal ones first.
    pub addresses: Vec<String>,
    pub kubelet_version: String,
    pub runtime_version: String,
    pub kernel_version: String,
    pub os_image: String,
    pub architecture: String,
    pub capacity: Quantities,
    pub allocatable: Quantities,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodFacts {
    pub phase: String,
    pub ready: bool,
    pub ready_containers: u32,
    pub containers: u32,
    pub restarts: u32,
    pub node: Option<String>,
    /// The STATUS of `kubectl get pods` unless that is the phase, such as `CrashLoopBackOff`; or else `Unschedulable`.
    pub reason: Option<String>,
    /// Of its containers, and then of its init containers. Empty from a site that runs 0.1.0.
    #[serde(default)]
    pub images: Vec<String>,
    /// The Deployment that it belongs to.
    pub deployment: Option<String>,
    /// For each of `images`, the first 12 digits of the digest that its container runs now: empty if the runtime gives
    /// none, and null while the container does not run.
    #[serde(default)]
    pub digests: Vec<Option<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceFacts {
    pub r#type: String,
    pub cluster_ip: Option<String>,
    /// Each as `PORT/PROTOCOL`, or `PORT:NODE_PORT/PROTOCOL`.
    pub ports: Vec<String>,
    /// Null if it needs none, or if the site cannot tell.
    pub ready_endpoints: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentFacts {
    /// How many it should have.
    pub replicas: u32,
    pub ready_replicas: u32,
    pub updated_replicas: u32,
    pub available_replicas: u32,
    /// Those that it should run. All its pods do once `rollout` is `complete`.
    pub images: Vec<String>,
    /// `complete`, `incomplete`, `paused`, or `failed` past its progress deadline. Null from a site that runs 0.1.0.
    pub rollout: Option<String>,
    /// How many of its pods are from an earlier template.
    pub old_replicas: Option<u32>,
    /// While it has a problem, those of its pods, such as `ImagePullBackOff`.
    #[serde(default)]
    pub pod_problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Facts {
    Node(Box<NodeFacts>),
    Pod(PodFacts),
    Service(ServiceFacts),
    Deployment(DeploymentFacts),
}

/// One row.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// First, so that the first byte of a row tells whether it is unhealthy.
    pub problem: Option<String>,
    /// Empty for a node.
    pub namespace: String,
    pub name: String,
    pub facts: Facts,
}

impl Item {
    pub fn encode(&self) -> Bytes {
        let mut row = Vec::new();
        codec::append(&(&self.problem, &self.namespace, &self.name), &mut row);
        match &self.facts {
            Facts::Node(node) => codec::append(node, &mut row),
            Facts::Service(service) => codec::append(service, &mut row),
            Facts::Pod(it) => {
                let fields =
                    (&it.phase, it.ready, it.ready_containers, it.containers, it.restarts, &it.node, &it.reason);
                append_extended(&fields, (&it.images[..], it.deployment.as_ref(), &it.digests[..]), &mut row);
            }
            Facts::Deployment(it) => {
                let fields = (it.replicas, it.ready_replicas, it.updated_replicas, it.available_replicas, &it.images);
                append_extended(&fields, (it.rollout.as_ref(), it.old_replicas, &it.pod_problems[..]), &mut row);
            }
        }
        // The buffer has grown in steps, and a site keeps thousands of these.
        Bytes::copy_from_slice(&row)
    }

    pub fn decode(resource: Resource, row: &[u8]) -> Result<Self, Malformed> {
        let ((problem, namespace, name), used) = codec::decode_prefix(row)?;
        let rest = &row[used..];
        let facts = match resource {
            Resource::Nodes => Facts::Node(codec::decode(rest)?),
            Resource::Pods => {
                let (fields, (images, deployment, digests)) = decode_extended(rest)?;
                let (phase, ready, ready_containers, containers, restarts, node, reason) = fields;
                Facts::Pod(PodFacts {
                    phase,
                    ready,
                    ready_containers,
                    containers,
                    restarts,
                    node,
                    reason,
                    images,
                    deployment,
                    digests,
                })
            }
            Resource::Services => Facts::Service(codec::decode(rest)?),
            Resource::Deployments => {
                let (fields, (rollout, old_replicas, pod_problems)) = decode_extended(rest)?;
                let (replicas, ready_replicas, updated_replicas, available_replicas, images) = fields;
                Facts::Deployment(DeploymentFacts {
                    replicas,
                    ready_replicas,
                    updated_replicas,
                    available_replicas,
                    images,
                    rollout,
                    old_replicas,
                    pod_problems,
                })
            }
        };
        Ok(Self { problem, namespace, name, facts })
    }

    pub fn is_unhealthy(row: &[u8]) -> bool {
        row.first() == Some(&1)
    }
}
