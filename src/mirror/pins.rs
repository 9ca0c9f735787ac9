//! Keeps the images of apps in the cache.
//!
//! Apps claim images by name. The catalog stores the digest that each name meant when it was fetched, so after a
//! restart the same pieces are pinned again before anything can be evicted.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::Mirror;
use crate::{
    content::Pin,
    message::{app::AppName, content::Digest},
    oci::{ImageDigest, ImageRef},
};

/// How long an image stays pinned after a fetch or a restart, if no app claims it.
const CLAIM_WITHIN: Duration = Duration::from_secs(600);

/// By the top piece of each manifest and blob.
pub type ContentPins = BTreeMap<Digest, Pin>;

#[derive(Default)]
pub struct Pinned {
    claims: BTreeMap<AppName, BTreeSet<ImageRef>>,
    /// The images that wait for a claim, and until when.
    unclaimed: BTreeMap<ImageRef, Instant>,
    pins: BTreeMap<ImageRef, ContentPins>,
}

impl Mirror {
    /// Pins what was pinned when the process last ran.
    pub(super) async fn restore_pins(&self) {
        let pinned = self.0.catalog.lock().pinned.clone();
        self.pin_fetched(pinned).await;
    }

    pub(super) async fn pin_fetched(&self, images: BTreeMap<ImageRef, ImageDigest>) {
        let (state, deadline) = (&mut *self.0.pinned.lock().await, Instant::now() + CLAIM_WITHIN);
        let is_claimed = |image| state.claims.values().any(|claimed| claimed.contains(image));
        let unclaimed = Vec::from_iter(images.keys().filter(|image| !is_claimed(*image)).cloned());
        if !unclaimed.is_empty() {
            state.unclaimed.extend(unclaimed.into_iter().map(|image| (image, deadline)));
            let mirror = self.clone();
            tokio::spawn(async move {
                sleep(CLAIM_WITHIN).await;
                mirror.release_pins().await;
            });
        }
        self.update_pins(state, images).await;
    }

    /// An image that no fetch has brought is pinned too, if the cache has all of it.
    pub(super) async fn claim(&self, app: &AppName, images: BTreeSet<ImageRef>) {
        let (state, mut held) = (&mut *self.0.pinned.lock().await, BTreeMap::new());
        for image in &images {
            state.unclaimed.remove(image);
            let pinned = self.0.catalog.lock().pinned.get(image).copied();
            let digest = if pinned.is_some() { pinned } else { self.whole_image(image).await };
            held.extend(digest.map(|digest| (image.clone(), digest)));
        }
        match images.is_empty() {
            true => state.claims.remove(app),
            false => state.claims.insert(app.clone(), images),
        };
        self.update_pins(state, held).await;
    }

    /// Lets go of the images that nobody claims, or that the site may no longer pull.
    pub(super) async fn release_pins(&self) {
        self.update_pins(&mut *self.0.pinned.lock().await, BTreeMap::new()).await;
    }

    async fn whole_image(&self, image: &ImageRef) -> Option<ImageDigest> {
        let (digest, blobs) = {
            let catalog = self.0.catalog.lock();
            let images = catalog.repositories.get(&image.repository)?;
            let manifest = images.manifest(&image.reference)?;
            (manifest.location.digest, images.blobs_of(manifest))
        };
        for (blob, size) in &blobs {
            if self.held_bytes(&(image.repository.clone(), *blob)).await < *size {
                return None;
            }
        }
        (!blobs.is_empty()).then_some(digest)
    }

    /// Pins `images` as far as the cache has them, and releases those that are no longer wanted.
    async fn update_pins(&self, state: &mut Pinned, images: BTreeMap<ImageRef, ImageDigest>) {
        let local = self.content().local();
        for (image, digest) in &images {
            let contents = self.0.catalog.lock().contents(&image.repository, *digest);
            let pins = state.pins.entry(image.clone()).or_default();
            for content in &contents {
                if !pins.contains_key(&content.top.digest)
                    && let Ok(pin) = local.pin(*content).await
                {
                    pins.insert(content.top.digest, pin);
                }
            }
            pins.retain(|top, _| contents.iter().any(|content| content.top.digest == *top));
        }
        state.unclaimed.retain(|_, deadline| *deadline > Instant::now());
        let wanted = BTreeSet::from_iter(state.claims.values().flatten().chain(state.unclaimed.keys()));
        self.update(|catalog| catalog.set_pinned(images, &wanted)).await;
        let catalog = self.0.catalog.lock();
        state.pins.retain(|image, _| catalog.pinned.contains_key(image));
    }
}
