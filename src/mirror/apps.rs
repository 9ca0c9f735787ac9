//! Fetches the images of an app's revision before that is applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    BlobName, Mirror,
    manifests::TAG_DEADLINE,
    pins::ContentPins,
    pulls::{BLOBS_AT_ONCE, Resolved},
    retry::{Backoff, may_pass},
};
use crate::{
    message::{Code, Reason, app::AppName, content::ContentRef},
    oci::ImageRef,
    services::{
        ask,
        images::{ImageStore, ListRegistries},
    },
};

/// Each may wait out the deadline for a tag, on a link that has died without a word.
const MANIFESTS_AT_ONCE: usize = 8;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// A name that does not parse is left to the kubelet, which says what is wrong with it.
fn parse(images: &BTreeSet<String>) -> BTreeSet<ImageRef> {
    images.iter().filter_map(|image| image.parse().ok()).collect()
}

fn naming(image: &ImageRef) -> impl Fn(Reason) -> Reason {
    move |reason| Reason::new(reason.code, format!("cannot fetch the image {image}: {reason}"))
}

impl ImageStore for Mirror {
    fn fetch<'a>(
        &'a self,
        images: &'a BTreeSet<String>,
        progress: &'a (dyn Fn(u64, Option<Reason>) + Send + Sync),
    ) -> BoxFuture<'a, Result<(), Reason>> {
        let fetch = Fetch { mirror: self, images: parse(images), blobs: Mutex::default(), pins: Mutex::default() };
        fetch.run(progress).boxed()
    }

    fn pin<'a>(&'a self, app: &'a AppName, images: BTreeSet<String>) -> BoxFuture<'a, ()> {
        self.claim(app, parse(&images)).boxed()
    }
}

/// One call of [`ImageStore::fetch`], through all its attempts.
struct Fetch<'a> {
    mirror: &'a Mirror,
    images: BTreeSet<ImageRef>,
    /// Those of all the images, once their manifests have come.
    blobs: Mutex<BTreeSet<BlobName>>,
    /// Keeps what has come while the rest is on its way. A fetch that fails or is dropped leaves nothing pinned.
    pins: Mutex<ContentPins>,
}

impl Fetch<'_> {
    async fn run(self, progress: &(dyn Fn(u64, Option<Reason>) + Send + Sync)) -> Result<(), Reason> {
        if self.images.is_empty() {
            return Ok(());
        }
        let (mut backoff, mut held) = (Backoff::default(), 0);
        loop {
            let reporting = async {
                loop {
                    sleep(PROGRESS_INTERVAL).await;
                    let now = self.held_bytes().await;
                    if std::mem::replace(&mut held, now) < now {
                        backoff = Backoff::default();
                        progress(now, None);
                    }
                }
            };
            let outcome = tokio::select! {
                outcome = self.attempt().boxed() => outcome,
                never = reporting => never,
            };
            let Err(reason) = outcome else { return Ok(()) };
            if !may_pass(&reason) {
                return Err(reason);
            }
            let now = self.held_bytes().await;
            if std::mem::replace(&mut held, now) < now {
                backoff = Backoff::default();
            }
            progress(held, Some(reason));
            backoff.pause_or_reattach(&self.mirror.0.config.uplink).await;
        }
    }

    async fn held_bytes(&self) -> u64 {
        let (blobs, mut held) = (self.blobs.lock().clone(), 0);
        for name in &blobs {
            held += self.mirror.held_bytes(name).await;
        }
        held
    }

    async fn attempt(&self) -> Result<(), Reason> {
        let mirror = self.mirror;
        let resolving = Vec::from_iter(self.allowed().await?.into_iter().map(|image| self.resolve(image).boxed()));
        let images: BTreeMap<_, _> = stream::iter(resolving).buffered(MANIFESTS_AT_ONCE).try_collect().await?;
        *self.blobs.lock() = images.values().flat_map(|it| it.blobs.keys().cloned()).collect();
        // Before any layer travels, so that a revision that cannot fit costs the link nothing.
        let mut so_far = BTreeMap::new();
        for (image, resolved) in &images {
            so_far.extend(resolved.blobs.clone());
            mirror.check_room(&so_far).await.map_err(naming(image))?;
        }
        for (image, resolved) in &images {
            self.fetch_image(resolved).await.map_err(naming(image))?;
        }
        mirror.pin_fetched(images.into_iter().map(|(image, it)| (image, it.digest)).collect()).await;
        Ok(())
    }

    /// The images that the site may pull. While the root is out of reach its last word holds, if it has ever given one.
    async fn allowed(&self) -> Result<Vec<ImageRef>, Reason> {
        let (mirror, asking) = (self.mirror, ask::<ListRegistries>(&self.mirror.0.config.uplink, &()));
        let knows_registries = mirror.0.catalog.lock().knows_registries();
        let registries = match knows_registries {
            true => timeout(TAG_DEADLINE, asking).await.ok().and_then(Result::ok),
            false => Some(asking.await?),
        };
        if let Some(registries) = registries {
            mirror.update(|catalog| catalog.set_registries(registries)).await;
        }
        let catalog = mirror.0.catalog.lock();
        Ok(self.images.iter().filter(|image| catalog.allows(&image.repository)).cloned().collect())
    }

    async fn resolve(&self, image: ImageRef) -> Result<(ImageRef, Resolved), Reason> {
        let resolving = async { self.mirror.resolve(&image, self.mirror.manifest(&image).await?).await };
        let resolved = resolving.await.map_err(naming(&image))?;
        Ok((image, resolved))
    }

    async fn fetch_image(&self, image: &Resolved) -> Result<(), Reason> {
        for manifest in &image.manifests {
            self.pin_and_fetch(*manifest).await.map_err(|reason| match reason.code {
                // The next attempt has the root publish it again.
                Code::NOT_FOUND => Reason::new(Code::NO_PATH, reason.to_string()),
                _ => reason,
            })?;
        }
        let fetch_blob = |name| self.mirror.with_blob(name, |content| self.pin_and_fetch(content)).boxed();
        let fetching = Vec::from_iter(image.blobs.keys().map(fetch_blob));
        stream::iter(fetching).buffer_unordered(BLOBS_AT_ONCE).try_collect::<()>().await?;
        self.mirror.check_held(image).await
    }

    async fn pin_and_fetch(&self, location: ContentRef) -> Result<(), Reason> {
        let content = self.mirror.content();
        let was_pinned = content.is_pinned(location);
        let pin = content.pin(location).await?;
        self.pins.lock().insert(location.top.digest, pin);
        // Another app may have taken the room since it was checked.
        if !was_pinned {
            content.cache().check_room(0).await?;
        }
        content.prefetch(location).await
    }
}
