//! Finds the manifest that a tag or a digest names.

use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::time::timeout;

use super::{Mirror, retry::may_pass};
use crate::{
    message::{Code, Reason, content::Digest},
    oci::{ImageRef, MAX_MANIFEST_BYTES, Parts, Reference},
    services::{
        ask,
        images::{LocateManifest, ManifestRef},
    },
};

/// How long the root has to say what a tag means now, before it means what it last did.
pub const TAG_DEADLINE: Duration = Duration::from_secs(10);

pub struct Found {
    pub location: ManifestRef,
    pub bytes: Bytes,
    pub parts: Parts,
}

impl Mirror {
    /// From the cache if the root, or the registry, cannot be reached. An image that an app needs is also served if
    /// the registry has lost it, or refuses the password, so that a rollback does not depend on that.
    pub(super) async fn manifest(&self, image: &ImageRef) -> Result<Found, Reason> {
        let Some(held) = self.held_manifest(image).await else { return self.current_manifest(image).await };
        if matches!(image.reference, Reference::Digest(_)) {
            return Ok(held);
        }
        let is_pinned = self.0.catalog.lock().pinned.contains_key(image);
        let is_moot = |reason: &Reason| may_pass(reason) || (is_pinned && reason.code != Code::FORBIDDEN);
        let (mirror, image) = (self.clone(), image.clone());
        // It goes on past the deadline, so that on a very slow link the next pull gets the news.
        match timeout(TAG_DEADLINE, tokio::spawn(async move { mirror.current_manifest(&image).await })).await {
            Ok(Ok(current)) if !current.as_ref().is_err_and(is_moot) => current,
            _ => Ok(held),
        }
    }

    /// If a tag has moved to an image that has been evicted since, it means the pinned one again.
    async fn held_manifest(&self, image: &ImageRef) -> Option<Found> {
        if let Some(found) = self.read_held(image).await {
            return Some(found);
        }
        let pinned = *self.0.catalog.lock().pinned.get(image)?;
        self.read_held(&ImageRef { repository: image.repository.clone(), reference: Reference::Digest(pinned) }).await
    }

    async fn read_held(&self, image: &ImageRef) -> Option<Found> {
        let location = self.0.catalog.lock().manifest(image)?.location;
        read(&self.content().local(), location).await.ok()
    }

    /// As the registry has it now.
    pub(super) async fn current_manifest(&self, image: &ImageRef) -> Result<Found, Reason> {
        let located = ask::<LocateManifest>(&self.0.config.uplink, image).await;
        if located.as_ref().is_err_and(|reason| reason.code == Code::NOT_FOUND) {
            self.update(|catalog| catalog.forget_tag(image)).await;
        }
        let found = read(self.content(), located?).await.map_err(|reason| match reason.code {
            // The root has just said that it has it, and will publish it again when it is asked again.
            Code::NOT_FOUND => Reason::new(Code::NO_PATH, reason.to_string()),
            _ => reason,
        })?;
        if matches!(image.reference, Reference::Digest(asked) if asked != found.location.digest) {
            return Err(wrong_digest());
        }
        self.update(|catalog| catalog.add_manifest(image, found.location.clone(), found.parts.clone())).await;
        Ok(found)
    }
}

fn wrong_digest() -> Reason {
    Reason::new(Code::CORRUPT, "the manifest that came does not have its digest")
}

async fn read(content: &crate::content::Content, location: ManifestRef) -> Result<Found, Reason> {
    if location.content.size > MAX_MANIFEST_BYTES as u64 {
        return Err(wrong_digest());
    }
    let bytes = content.read(location.content, 0).try_collect::<Vec<_>>().await?.concat();
    if Digest::of(&bytes) != location.digest.0 {
        return Err(wrong_digest());
    }
    Ok(Found { parts: Parts::parse(&bytes)?, bytes: bytes.into(), location })
}
