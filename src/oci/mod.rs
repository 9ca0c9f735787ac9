//! The names and manifests of container images, as the OCI specifications and Docker's conventions have them.

mod manifest;
mod names;

pub use self::{
    manifest::{DIGEST_HEADER, Descriptor, MANIFEST_TYPES, MAX_MANIFEST_BYTES, Parts, Platform},
    names::{DOCKER_HUB, ImageDigest, ImageRef, Prefix, Reference, Repository},
};
