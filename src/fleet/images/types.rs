//! The JSON of the operator API for registries and images.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Timestamp, types::Targets},
    message::ClusterName,
    oci::{ImageDigest, ImageRef, Prefix},
};

/// A registry that sites may pull from. It replaces one of the same name.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewRegistry {
    /// `HOST[/PREFIX]`.
    #[schemars(with = "String")]
    pub registry: Prefix,
    pub username: Option<String>,
    /// It stays at the root, and is never shown again.
    pub password: Option<String>,
    /// CAs in PEM, which are trusted for it beside the system's.
    pub ca: Option<String>,
    /// Whether it speaks HTTP without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// A label selector: the only sites that may pull from it.
    pub labels: Option<String>,
}

/// A registry, without its password.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistryInfo {
    #[schemars(with = "String")]
    pub registry: Prefix,
    pub username: Option<String>,
    /// Whether it was given a CA of its own.
    pub has_ca: bool,
    pub plain_http: bool,
    pub labels: Option<String>,
    pub added: Timestamp,
    /// Only when it is added: why no site can pull from it now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Images for the mirrors of some sites to fetch ahead of need, or to stop fetching.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPull {
    /// As a pod names them.
    #[schemars(with = "Vec<String>")]
    pub images: Vec<ImageRef>,
    pub targets: Targets,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    /// The sites that the targets have selected.
    pub clusters: Vec<ClusterName>,
    /// For people: why an image could not be looked up. The sites keep trying it.
    pub warnings: Vec<String>,
}

/// With none of `clusters`, `labels` and `all`, every site that has used its mirror.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageQuery {
    /// Exact names, globs and `/regular expressions/`, with commas between.
    pub clusters: Option<String>,
    /// A Kubernetes label selector.
    pub labels: Option<String>,
    /// Every cluster but the root.
    pub all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ImageState {
    /// The order waits at the root.
    Waiting,
    Pulling,
    /// All of it is in the site's cache, for the platforms of its nodes.
    Ready,
    /// Some of it has been evicted, or no node has asked for it.
    Partial,
    Failed,
    /// The site has not said what it holds.
    Unknown,
}

/// One image at one site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageInfo {
    pub cluster: ClusterName,
    /// Null in the state `unknown`.
    #[schemars(with = "Option<String>")]
    pub image: Option<ImageRef>,
    #[schemars(with = "Option<String>")]
    pub digest: Option<ImageDigest>,
    pub state: ImageState,
    /// How much of it the site holds.
    pub bytes: u64,
    /// 0 until the site has its manifest.
    pub total_bytes: u64,
    /// Why it has failed or waits. While it is pulling, why the last try was broken off.
    pub error: Option<String>,
}

impl ImageInfo {
    /// A row that names no image yet, and has no bytes.
    pub fn empty(cluster: &ClusterName, state: ImageState, error: Option<String>) -> Self {
        Self { cluster: cluster.clone(), image: None, digest: None, state, bytes: 0, total_bytes: 0, error }
    }
}
