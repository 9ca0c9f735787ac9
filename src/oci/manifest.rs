//! What a manifest or an index lists. The bytes themselves are always passed on as they came.

use serde::{Deserialize, Serialize};

use super::ImageDigest;
use crate::{
    limits::MIB,
    message::{Code, Reason},
};

/// What the distribution specification asks every registry to take.
pub const MAX_MANIFEST_BYTES: usize = 4 * MIB;
/// Far more than any runtime mounts. It keeps one manifest from pushing all others out of a mirror's catalog.
const MAX_PARTS: usize = 4096;
pub const DIGEST_HEADER: &str = "docker-content-digest";
pub const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Descriptor {
    pub digest: ImageDigest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Platform>,
}

/// An index has `manifests`, and the manifest of one platform has the rest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Parts {
    pub manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
}

impl Parts {
    pub fn parse(manifest: &[u8]) -> Result<Self, Reason> {
        let parts: Self = serde_json::from_slice(manifest).map_err(|error| {
            Reason::new(Code::UNSUPPORTED, format!("the manifest is not one of OCI or Docker with SHA-256: {error}"))
        })?;
        match parts.manifests().len() + parts.layers().len() {
            ..=MAX_PARTS => Ok(parts),
            _ => Err(Reason::new(Code::TOO_LARGE, format!("the manifest lists over {MAX_PARTS} layers or platforms"))),
        }
    }

    pub fn manifests(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    pub fn layers(&self) -> &[Descriptor] {
        self.layers.as_deref().unwrap_or_default()
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(self.layers())
    }
}
