//! What a row says of its object. These are both wire forms, and so frozen, and the JSON of the operator API.

use std::{collections::BTreeMap, fmt, str::FromStr};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::{
    codec::{self, Malformed},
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
    /// Why it waits or has ended, such as `CrashLoopBackOff`, `Unschedulable` or `Terminating`.
    pub reason: Option<String>,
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
    pub images: Vec<String>,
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
#[derive(Clone, Debug, PartialEq, Serialize)]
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
        // The encoder's buffer has grown in steps, and a site keeps thousands of these.
        Bytes::copy_from_slice(&codec::encode(self))
    }

    pub fn decode(resource: Resource, row: &[u8]) -> Result<Self, Malformed> {
        let ((problem, namespace, name), used) = codec::decode_prefix(row)?;
        let rest = &row[used..];
        let facts = match resource {
            Resource::Nodes => Facts::Node(codec::decode(rest)?),
            Resource::Pods => Facts::Pod(codec::decode(rest)?),
            Resource::Services => Facts::Service(codec::decode(rest)?),
            Resource::Deployments => Facts::Deployment(codec::decode(rest)?),
        };
        Ok(Self { problem, namespace, name, facts })
    }

    pub fn is_unhealthy(row: &[u8]) -> bool {
        row.first() == Some(&1)
    }
}
