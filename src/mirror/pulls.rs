//! Carries out `image pull`: fetches whole images ahead of need, for the platforms of the site's nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use tracing::{info, warn};

use super::{
    BlobName, Catalog, Mirror,
    manifests::Found,
    retry::{Backoff, may_pass},
};
use crate::{
    message::{Code, Reason, content::ContentRef},
    oci::{Descriptor, ImageDigest, ImageRef, Platform, Reference},
    text,
};

const NODES_DEADLINE: Duration = Duration::from_secs(30);
/// So that the link stays busy while the root downloads or compares the next layer.
pub const BLOBS_AT_ONCE: usize = 3;

/// All that the site's nodes need of an image.
pub struct Resolved {
    pub digest: ImageDigest,
    pub manifests: Vec<ContentRef>,
    /// With their sizes.
    pub blobs: BTreeMap<BlobName, u64>,
}

impl Mirror {
    /// Tries each pull in turn, so that one whose registry is down holds up no other.
    pub(super) async fn run_pulls(self) {
        let (mut backoff, mut held, mut orders) = (Backoff::default(), 0, self.0.orders.subscribe());
        loop {
            orders.mark_unchanged();
            let pulls = self.0.catalog.lock().pulls.clone();
            let mut is_unfinished = false;
            for (image, pull) in pulls.into_iter().filter(|(_, pull)| !pull.is_given_up) {
                let mut news = orders.clone();
                let outcome = tokio::select! {
                    biased;
                    _ = news.wait_for(|()| !self.0.catalog.lock().pulls.contains_key(&image)) => continue,
                    outcome = self.pull(&image) => outcome,
                };
                is_unfinished |= outcome.as_ref().is_err_and(may_pass);
                self.update(|catalog| record(catalog, &image, pull.id, outcome)).await;
            }
            if !is_unfinished {
                let _ = orders.changed().await;
                backoff = Backoff::default();
                continue;
            }
            let pulling = self.list().await.into_iter().filter(|image| image.is_pulling);
            if std::mem::replace(&mut held, pulling.map(|image| image.held_bytes).sum()) != held {
                backoff = Backoff::default();
            }
            tokio::select! {
                _ = orders.changed() => {}
                () = backoff.pause_or_reattach(&self.0.config.uplink) => {}
            }
        }
    }

    async fn pull(&self, image: &ImageRef) -> Result<(), Reason> {
        self.repository(Some(image.repository.host()), image.repository.path()).await?;
        let top = match image.reference {
            Reference::Tag(_) => self.current_manifest(image).await?,
            Reference::Digest(_) => self.manifest(image).await?,
        };
        let resolved = self.resolve(image, top).await?;
        self.check_room(&resolved.blobs).await?;
        let names = Vec::from_iter(resolved.blobs.keys().cloned());
        stream::iter(&names).map(Ok).try_for_each_concurrent(BLOBS_AT_ONCE, |name| self.fetch_blob(name)).await?;
        self.check_held(&resolved).await
    }

    /// If `top` is an index, this fetches the manifests for the site's nodes.
    pub(super) async fn resolve(&self, image: &ImageRef, top: Found) -> Result<Resolved, Reason> {
        let (repository, digest) = (&image.repository, top.location.digest);
        let (mut manifests, mut blobs) = (vec![top.location.content], Vec::from_iter(top.parts.blobs().cloned()));
        if !top.parts.manifests().is_empty() {
            let platforms = self.platforms().await?;
            let fits = |listed: &&Descriptor| listed.platform.as_ref().is_none_or(|it| platforms.contains(it));
            let for_nodes = Vec::from_iter(top.parts.manifests().iter().filter(fits).map(|listed| listed.digest));
            for digest in &for_nodes {
                let image = ImageRef { repository: repository.clone(), reference: Reference::Digest(*digest) };
                let found = self.manifest(&image).await?;
                manifests.push(found.location.content);
                blobs.extend(found.parts.blobs().cloned());
            }
            self.update(|catalog| catalog.set_for_nodes(repository, digest, for_nodes)).await;
            if blobs.is_empty() {
                let platforms = Vec::from_iter(platforms.iter().map(|it| format!("{}/{}", it.os, it.architecture)));
                let text = format!("the image is not built for this site's nodes, which are {}", platforms.join(", "));
                return Err(Reason::new(Code::UNSUPPORTED, text));
            }
        }
        let blobs = blobs.into_iter().map(|blob| ((repository.clone(), blob.digest), blob.size)).collect();
        Ok(Resolved { digest, manifests, blobs })
    }

    /// Whether the blobs fit in the cache, beside what is pinned. Repositories share the pieces of a common layer.
    pub(super) async fn check_room(&self, blobs: &BTreeMap<BlobName, u64>) -> Result<(), Reason> {
        let mut sizes = BTreeMap::from_iter(blobs.iter().map(|((_, digest), size)| (*digest, *size)));
        for images in self.0.catalog.lock().repositories.values() {
            sizes.retain(|digest, _| !images.blobs.get(digest).is_some_and(|it| self.content().is_pinned(it.content)));
        }
        match sizes.into_values().reduce(u64::saturating_add) {
            Some(size) => self.content().cache().check_room(size).await,
            None => Ok(()),
        }
    }

    pub(super) async fn check_held(&self, image: &Resolved) -> Result<(), Reason> {
        for (name, size) in &image.blobs {
            if self.held_bytes(name).await < *size {
                return Err(Reason::new(Code::STORAGE, "the cache could not keep all of it; raise --cache-size"));
            }
        }
        Ok(())
    }

    /// Those of the cluster's nodes, or without any that of this machine.
    async fn platforms(&self) -> Result<BTreeSet<Platform>, Reason> {
        let mut platforms = BTreeSet::new();
        if let Some(kube) = &self.0.config.kube {
            let (nodes, all) = (Api::<Node>::all(kube.client()), ListParams::default());
            let failed = |cause| Reason::new(Code::DESTINATION, format!("cannot list the site's nodes: {cause}"));
            match tokio::time::timeout(NODES_DEADLINE, nodes.list_metadata(&all)).await {
                Ok(Ok(nodes)) => platforms.extend(nodes.into_iter().filter_map(|node| {
                    let mut labels = node.metadata.labels?;
                    Some(Platform {
                        os: labels.remove("kubernetes.io/os")?,
                        architecture: labels.remove("kubernetes.io/arch")?,
                    })
                })),
                Ok(Err(kube::Error::Api(refusal))) if refusal.code == 403 => {}
                Ok(Err(error)) => return Err(failed(text::causes(&error))),
                Err(_) => return Err(failed("the API server does not answer".to_owned())),
            }
        }
        if platforms.is_empty() {
            let architecture = match std::env::consts::ARCH {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                other => other,
            };
            platforms.insert(Platform { os: "linux".to_owned(), architecture: architecture.to_owned() });
        }
        Ok(platforms)
    }
}

/// Returns whether the stored catalog must change.
fn record(catalog: &mut Catalog, image: &ImageRef, id: u64, outcome: Result<(), Reason>) -> bool {
    // It has been ordered again meanwhile, perhaps because its tag has moved.
    let Some(pull) = catalog.pulls.get_mut(image).filter(|pull| pull.id == id) else { return false };
    let Err(reason) = outcome else {
        info!(%image, "pulled an image");
        if let (Some(images), Reference::Digest(digest)) =
            (catalog.repositories.get_mut(&image.repository), &image.reference)
        {
            images.manifests.entry(*digest).and_modify(|manifest| manifest.is_ordered = true);
        }
        return catalog.pulls.remove(image).is_some();
    };
    pull.is_given_up = !may_pass(&reason);
    if pull.is_given_up {
        warn!(%image, %reason, "cannot pull an image");
    }
    pull.error = Some(reason);
    pull.is_given_up
}
