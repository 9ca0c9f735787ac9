//! What a site's mirror asks of the root, and the root of a mirror. The modules `mirror` and `fleet::images` handle them.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::definition::{Query, Service};
use crate::{
    message::{
        ClusterName, Code, Kind, Reason,
        app::AppName,
        content::{ContentRef, Secret},
    },
    oci::{ImageDigest, ImageRef, Prefix, Repository},
};

/// Of `image pull`, that wait for one site.
pub const MAX_PULLS: usize = 256;

/// In place of the id of a pull, it ends that pull.
pub const CANCEL: u64 = 0;

pub fn forbidden(site: &ClusterName, repository: impl std::fmt::Display) -> Reason {
    let remedy = "an admin can allow that with `clustercontroller registry add`, or give it that registry's labels";
    Reason::new(Code::FORBIDDEN, format!("{site} may not pull {repository}; {remedy}"))
}

/// What the site may pull from. It also tells the root that the site has a mirror, which must hear of changes.
pub struct ListRegistries;

impl Query for ListRegistries {
    const KIND: Kind = Kind::REGISTRIES;
    type Request = ();
    type Response = Vec<Prefix>;
}

pub struct LocateManifest;

impl Query for LocateManifest {
    const KIND: Kind = Kind::MANIFEST;
    type Request = ImageRef;
    type Response = ManifestRef;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManifestRef {
    pub digest: ImageDigest,
    pub media_type: String,
    pub content: ContentRef,
}

/// The root answers once it has the whole blob, and has verified it.
pub struct LocateBlob;

impl Query for LocateBlob {
    const KIND: Kind = Kind::BLOB;
    type Request = BlobRequest;
    type Response = BlobRef;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobRequest {
    pub repository: Repository,
    pub digest: ImageDigest,
    /// A layer of that repository which the site holds, and which may resemble this one.
    pub base: Option<ImageDigest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobRef {
    pub content: ContentRef,
    pub patch: Option<Patch>,
}

/// The difference from a base, with which a site can make the pieces of a blob by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub base: ImageDigest,
    pub content: ContentRef,
    /// The one that the root made the blob's pieces with.
    pub secret: Secret,
}

/// The response is `false` from a site without a mirror. Otherwise the site has stored the order.
pub struct SyncMirror;

impl Service for SyncMirror {
    const KIND: Kind = Kind::MIRROR_SYNC;
    type Request = MirrorOrder;
    type Response = bool;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MirrorOrder {
    /// Replaces the site's list.
    pub registries: Vec<Prefix>,
    /// Adds to what the site is pulling. Each has a random id, which tells an order from an earlier one for the image,
    /// or [`CANCEL`].
    pub pulls: Vec<(ImageRef, u64)>,
}

/// The response is `None` from a site without a mirror.
pub struct ListImages;

impl Service for ListImages {
    const KIND: Kind = Kind::MIRROR_LIST;
    type Request = ();
    type Response = Option<Vec<HeldImage>>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldImage {
    pub image: ImageRef,
    pub digest: Option<ImageDigest>,
    pub held_bytes: u64,
    /// Of the platforms that the site has asked for.
    pub total_bytes: u64,
    pub is_pulling: bool,
    /// Why its pull has failed, or while it is pulling, why the last try did.
    pub error: Option<Reason>,
}

/// What the apps of a site ask of its mirror. Images are named as a pod's spec has them.
pub trait ImageStore: Send + Sync {
    /// Brings those of `images` that come from an added registry into the cache, and passes over the rest. It keeps
    /// trying while a fault may pass, and tells `progress` how many bytes are there, and what holds up the rest.
    fn fetch<'a>(
        &'a self,
        images: &'a BTreeSet<String>,
        progress: &'a (dyn Fn(u64, Option<Reason>) + Send + Sync),
    ) -> BoxFuture<'a, Result<(), Reason>>;

    /// Keeps the cache from evicting these images, in place of those that `app` pinned before. After a restart
    /// they are kept for some minutes, in which the app must pin them again.
    fn pin<'a>(&'a self, app: &'a AppName, images: BTreeSet<String>) -> BoxFuture<'a, ()>;
}
