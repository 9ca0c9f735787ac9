//! What the mirror holds of each image. It is read from the cache, so it is also true after an eviction.

use std::collections::{BTreeMap, BTreeSet};

use super::{Mirror, catalog::Images};
use crate::{
    oci::{ImageRef, Reference},
    services::images::HeldImage,
};

/// Each tag, and the digest of each image that was ordered by it, or that no tag or index stands for.
fn references(images: &Images) -> Vec<Reference> {
    let platforms = images.manifests.values().flat_map(|manifest| manifest.parts.manifests());
    let named = BTreeSet::from_iter(platforms.map(|listed| &listed.digest).chain(images.tags.values()));
    let unnamed = images.manifests.iter().filter(|(digest, it)| it.is_ordered || !named.contains(digest));
    images.tags.keys().cloned().map(Reference::Tag).chain(unnamed.map(|(it, _)| Reference::Digest(*it))).collect()
}

impl Mirror {
    pub(super) async fn list(&self) -> Vec<HeldImage> {
        let catalog = self.0.catalog.lock().clone();
        let mut names = BTreeSet::from_iter(catalog.pulls.keys().cloned());
        for (repository, images) in &catalog.repositories {
            names.extend(
                references(images).into_iter().map(|reference| ImageRef { repository: repository.clone(), reference }),
            );
        }
        let (mut listed, mut counted) = (Vec::new(), BTreeMap::new());
        for image in names {
            let (images, pull) = (catalog.repositories.get(&image.repository), catalog.pulls.get(&image));
            let manifest = images.and_then(|images| images.manifest(&image.reference));
            let mut row = HeldImage {
                image,
                digest: manifest.map(|manifest| manifest.location.digest),
                held_bytes: 0,
                total_bytes: 0,
                is_pulling: pull.is_some_and(|pull| !pull.is_given_up),
                error: pull.and_then(|pull| pull.error.clone()),
            };
            for (digest, size) in images.zip(manifest).map(|(images, it)| images.blobs_of(it)).unwrap_or_default() {
                let name = (row.image.repository.clone(), digest);
                if !counted.contains_key(&name) {
                    counted.insert(name.clone(), self.held_bytes(&name).await);
                }
                let held = counted[&name].min(size);
                row.is_pulling |= held < size && self.0.finishing.lock().contains(&name);
                (row.held_bytes, row.total_bytes) = (row.held_bytes + held, row.total_bytes.saturating_add(size));
            }
            listed.extend((row.held_bytes > 0 || row.is_pulling || row.error.is_some()).then_some(row));
        }
        listed
    }
}
