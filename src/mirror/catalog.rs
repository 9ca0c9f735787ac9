//! What a mirror knows of its images: the registries that it may pull from, what each tag last meant, and the content of
//! each manifest and blob. The bytes themselves are in the cache.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    message::{ClusterName, Code, Reason, content::ContentRef},
    oci::{DOCKER_HUB, Descriptor, ImageDigest, ImageRef, Parts, Prefix, Reference, Repository},
    services::images::{BlobRef, CANCEL, MAX_PULLS, ManifestRef, forbidden},
    store::Document,
};

/// Past either, the manifests that were used least recently are forgotten, with their tags and blobs, unless
/// they are pinned.
pub const MAX_MANIFESTS: usize = 1024;
const MAX_ENTRIES: usize = 32 * MAX_MANIFESTS;
/// A smaller layer gains too little from a difference.
const MIN_DIFF_BYTES: u64 = 128 * 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    registries: Vec<Prefix>,
    pub repositories: BTreeMap<Repository, Images>,
    /// What `image pull` has ordered, until it is there.
    pub pulls: BTreeMap<ImageRef, Pull>,
    /// The images that apps need, and what each name meant when it was fetched.
    #[serde(default)]
    pub pinned: BTreeMap<ImageRef, ImageDigest>,
    /// Whether an empty `registries` is the root's word.
    #[serde(default)]
    has_heard: bool,
    uses: u64,
}

impl Document for Catalog {
    const NAME: &str = "images";
    const VERSION: u32 = 1;
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Images {
    pub tags: BTreeMap<String, ImageDigest>,
    pub manifests: BTreeMap<ImageDigest, Manifest>,
    pub blobs: BTreeMap<ImageDigest, BlobRef>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub location: ManifestRef,
    pub parts: Parts,
    /// Whether `image pull` has named it by its digest.
    #[serde(default)]
    pub is_ordered: bool,
    /// Of an index: the manifests that `image pull` last chose for the site's nodes.
    #[serde(default)]
    pub for_nodes: Vec<ImageDigest>,
    last_use: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Pull {
    pub id: u64,
    /// Why the last try failed.
    pub error: Option<Reason>,
    pub is_given_up: bool,
}

impl Images {
    pub fn manifest(&self, reference: &Reference) -> Option<&Manifest> {
        match reference {
            Reference::Tag(tag) => self.manifests.get(self.tags.get(tag)?),
            Reference::Digest(digest) => self.manifests.get(digest),
        }
    }

    /// The size that a manifest gives for a blob.
    pub fn listed_size(&self, digest: ImageDigest) -> Option<u64> {
        self.manifests.values().flat_map(|it| it.parts.blobs()).find(|blob| blob.digest == digest).map(|blob| blob.size)
    }

    /// The manifests of an image, for the site's nodes if it was pulled, and else for the platforms asked for.
    fn manifests_of<'a>(&'a self, manifest: &'a Manifest) -> impl Iterator<Item = &'a Manifest> {
        let counts = |digest: &ImageDigest| manifest.for_nodes.is_empty() || manifest.for_nodes.contains(digest);
        let platforms = manifest.parts.manifests().iter().map(|listed| listed.digest).filter(counts);
        platforms.filter_map(|digest| self.manifests.get(&digest)).chain([manifest])
    }

    /// The blobs of those manifests, with their sizes.
    pub fn blobs_of(&self, manifest: &Manifest) -> BTreeMap<ImageDigest, u64> {
        self.manifests_of(manifest).flat_map(|it| it.parts.blobs()).map(|blob| (blob.digest, blob.size)).collect()
    }

    /// The layers that `digest` may be a later build of, the likeliest first: those of other images that are nearest to
    /// it in size and in their place among the layers.
    pub fn likely_bases(&self, digest: ImageDigest) -> Vec<(ImageDigest, BlobRef)> {
        let place_in = |layers: &[Descriptor]| layers.iter().position(|layer| layer.digest == digest);
        let images = || self.manifests.values().map(|manifest| manifest.parts.layers());
        let Some((place, own)) = images().find_map(|layers| Some((place_in(layers)?, layers))) else {
            return Vec::new();
        };
        let size = own[place].size;
        let mut ranked = BTreeSet::new();
        for (other_place, other) in images().flat_map(|layers| layers.iter().enumerate()) {
            let is_shared = own.iter().any(|layer| layer.digest == other.digest);
            if size >= MIN_DIFF_BYTES && other.size.abs_diff(size) <= size / 2 && !is_shared {
                let thousandths = other.size.abs_diff(size) / (size / 1000);
                ranked.insert((thousandths + 100 * other_place.abs_diff(place) as u64, other.digest));
            }
        }
        ranked.into_iter().filter_map(|(_, base)| Some((base, self.blobs.get(&base)?.clone()))).collect()
    }

    fn entries(&self) -> usize {
        let listed = |manifest: &Manifest| manifest.parts.manifests().len() + manifest.parts.layers().len();
        self.tags.len() + self.blobs.len() + self.manifests.values().map(listed).sum::<usize>()
    }

    fn forget(&mut self, manifest: ImageDigest) {
        self.manifests.remove(&manifest);
        self.tags.retain(|_, digest| *digest != manifest);
        self.forget_unlisted_blobs();
    }

    fn forget_unlisted_blobs(&mut self) {
        let listed = BTreeSet::from_iter(self.manifests.values().flat_map(|it| it.parts.blobs()).map(|it| it.digest));
        self.blobs.retain(|digest, _| listed.contains(digest));
    }
}

impl Catalog {
    pub fn knows_registries(&self) -> bool {
        self.has_heard || !self.registries.is_empty()
    }

    pub fn allows(&self, repository: &Repository) -> bool {
        self.registries.iter().any(|prefix| prefix.covers(repository))
    }

    /// Forgets every image that the site may no longer pull. Returns whether anything has changed.
    pub fn set_registries(&mut self, registries: Vec<Prefix>) -> bool {
        let before = std::mem::replace(&mut self.registries, registries);
        self.repositories.retain(|repository, _| self.registries.iter().any(|prefix| prefix.covers(repository)));
        let pulls = std::mem::take(&mut self.pulls).into_iter();
        self.pulls = pulls.filter(|(image, pull)| !pull.is_given_up || self.allows(&image.repository)).collect();
        self.pinned.retain(|image, _| self.repositories.contains_key(&image.repository));
        !std::mem::replace(&mut self.has_heard, true) || before != self.registries
    }

    /// Adds `images` to those that are pinned, and keeps only the `wanted`. Returns whether anything has changed.
    pub fn set_pinned(&mut self, images: BTreeMap<ImageRef, ImageDigest>, wanted: &BTreeSet<&ImageRef>) -> bool {
        let before = self.pinned.clone();
        self.pinned.extend(images);
        self.pinned.retain(|image, _| wanted.contains(image) && self.repositories.contains_key(&image.repository));
        before != self.pinned
    }

    /// Where the manifests and blobs of an image are, as far as that is known.
    pub fn contents(&self, repository: &Repository, image: ImageDigest) -> Vec<ContentRef> {
        let Some(images) = self.repositories.get(repository) else { return Vec::new() };
        let Some(manifest) = images.manifests.get(&image) else { return Vec::new() };
        let blobs = images.blobs_of(manifest).into_keys().filter_map(|blob| Some(images.blobs.get(&blob)?.content));
        images.manifests_of(manifest).map(|it| it.location.content).chain(blobs).collect()
    }

    fn pinned_manifests(&self) -> BTreeSet<(&Repository, ImageDigest)> {
        let mut pinned = BTreeSet::new();
        for (ImageRef { repository, .. }, digest) in &self.pinned {
            let Some(images) = self.repositories.get(repository) else { continue };
            let manifests = images.manifests.get(digest).into_iter().flat_map(|top| images.manifests_of(top));
            pinned.extend(manifests.map(|manifest| (repository, manifest.location.digest)));
        }
        pinned
    }

    /// The repository that a client means, if the site may pull it. containerd names the registry in `?ns=`. For other
    /// clients it is the start of the name, or the only registry that has room for the name, or else Docker Hub.
    pub fn repository(&self, site: &ClusterName, registry: Option<&str>, name: &str) -> Result<Repository, Reason> {
        let invalid = |text| Reason::new(Code::PROTOCOL, text);
        let named = match registry {
            Some(registry) => Some(Repository::new(registry, name)),
            None => Repository::at_mirror(name),
        };
        let named = named.transpose().map_err(invalid)?;
        let meant = named.clone().map_or_else(|| Repository::new(DOCKER_HUB, name), Ok).map_err(invalid)?;
        let anywhere = self.registries.iter().filter(|_| named.is_none());
        let anywhere = anywhere.filter_map(|it| Repository::new(it.host(), name).ok().filter(|found| it.covers(found)));
        let mut anywhere = BTreeSet::from_iter(anywhere);
        match (self.allows(&meant), anywhere.pop_first(), anywhere.first()) {
            (true, ..) => Ok(meant),
            (_, Some(only), None) => Ok(only),
            (_, Some(one), Some(other)) => {
                Err(invalid(format!("{name} may be {one} or {other}; put HOST/ or HOST_PORT/ before the name")))
            }
            (_, None, _) => Err(forbidden(site, named.map_or_else(|| name.to_owned(), |named| named.to_string()))),
        }
    }

    /// A repository that the site may not pull gets no entry, as its permission may have ended while a part was fetched.
    fn edit(&mut self, repository: &Repository) -> Option<&mut Images> {
        self.allows(repository).then(|| self.repositories.entry(repository.clone()).or_default())
    }

    /// Also notes the use.
    pub fn manifest(&mut self, image: &ImageRef) -> Option<Manifest> {
        let images = self.repositories.get_mut(&image.repository)?;
        let digest = images.manifest(&image.reference)?.location.digest;
        let manifest = images.manifests.get_mut(&digest)?;
        self.uses += 1;
        manifest.last_use = self.uses;
        Some(manifest.clone())
    }

    /// Returns whether anything has changed.
    pub fn add_manifest(&mut self, image: &ImageRef, location: ManifestRef, parts: Parts) -> bool {
        if self.manifest(image).is_some_and(|known| known.location == location) {
            return false;
        }
        self.uses += 1;
        let last_use = self.uses;
        let Some(images) = self.edit(&image.repository) else { return false };
        if let Reference::Tag(tag) = &image.reference {
            images.tags.insert(tag.clone(), location.digest);
        }
        let (digest, for_nodes) = (location.digest, Vec::new());
        let new = Manifest { location: location.clone(), parts, is_ordered: false, for_nodes, last_use };
        images
            .manifests
            .entry(digest)
            .and_modify(|known| (known.location, known.last_use) = (location, last_use))
            .or_insert(new);
        self.prune();
        true
    }

    /// Returns whether anything has changed.
    pub fn set_for_nodes(&mut self, repository: &Repository, index: ImageDigest, for_nodes: Vec<ImageDigest>) -> bool {
        let index = self.repositories.get_mut(repository).and_then(|images| images.manifests.get_mut(&index));
        index.is_some_and(|index| std::mem::replace(&mut index.for_nodes, for_nodes) != index.for_nodes)
    }

    pub fn forget_tag(&mut self, image: &ImageRef) -> bool {
        let (Some(images), Reference::Tag(tag)) = (self.repositories.get_mut(&image.repository), &image.reference)
        else {
            return false;
        };
        !self.pinned.contains_key(image) && images.tags.remove(tag).is_some()
    }

    pub fn blob(&self, repository: &Repository, digest: ImageDigest) -> Option<BlobRef> {
        self.repositories.get(repository)?.blobs.get(&digest).cloned()
    }

    pub fn set_blob(&mut self, repository: &Repository, digest: ImageDigest, blob: BlobRef) {
        self.edit(repository).map(|images| images.blobs.insert(digest, blob));
        self.prune();
    }

    fn prune(&mut self) {
        loop {
            let all = || self.repositories.iter();
            let manifests = || all().flat_map(|(name, it)| it.manifests.values().map(move |it| (name, it)));
            if manifests().count() <= MAX_MANIFESTS && all().map(|(_, it)| it.entries()).sum::<usize>() <= MAX_ENTRIES {
                return;
            }
            let pinned = self.pinned_manifests();
            let unpinned = manifests().filter(|(name, manifest)| !pinned.contains(&(*name, manifest.location.digest)));
            let Some((name, oldest)) = unpinned.min_by_key(|(_, manifest)| manifest.last_use) else {
                self.repositories.values_mut().for_each(Images::forget_unlisted_blobs);
                return self.repositories.retain(|_, images| !images.manifests.is_empty());
            };
            let (name, oldest) = (name.clone(), oldest.location.digest);
            self.repositories.entry(name).and_modify(|images| images.forget(oldest));
            self.repositories.retain(|_, images| !images.manifests.is_empty());
        }
    }

    /// Makes room by forgetting pulls that have failed. Returns `false` if there is none.
    pub fn add_pull(&mut self, image: ImageRef, id: u64) -> bool {
        if id == CANCEL {
            self.pulls.remove(&image);
            return true;
        }
        if !self.pulls.contains_key(&image) && self.pulls.len() >= MAX_PULLS {
            self.pulls.extract_if(.., |_, pull| pull.is_given_up).next();
            if self.pulls.len() >= MAX_PULLS {
                return false;
            }
        }
        if self.pulls.get(&image).is_none_or(|known| known.id != id) {
            self.pulls.insert(image, Pull { id, error: None, is_given_up: false });
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::content::{Digest, PieceRef};

    const CONTENT: ContentRef = ContentRef { size: 1, top: PieceRef { digest: Digest([0; 32]), key: [0; 16] } };

    fn digest(number: usize) -> ImageDigest {
        ImageDigest(Digest::of(&number.to_be_bytes()))
    }

    fn allowing(prefixes: &[&str]) -> Catalog {
        Catalog { registries: prefixes.iter().map(|prefix| prefix.parse().unwrap()).collect(), ..Catalog::default() }
    }

    /// An image whose layers have these numbers and sizes, and are all located.
    fn add(catalog: &mut Catalog, tag: usize, layers: &[(usize, u64)]) -> ImageRef {
        let image: ImageRef = format!("a.b/c:{tag}").parse().unwrap();
        let listed = layers.iter().map(|&(number, size)| Descriptor { digest: digest(number), size, platform: None });
        let location = ManifestRef { digest: digest(usize::MAX - tag), media_type: String::new(), content: CONTENT };
        catalog.add_manifest(&image, location, Parts { layers: Some(listed.collect()), ..Parts::default() });
        for (number, _) in layers {
            catalog.set_blob(&image.repository, digest(*number), BlobRef { content: CONTENT, patch: None });
        }
        image
    }

    #[test]
    fn the_manifests_that_were_used_least_recently_are_forgotten_with_their_tags_and_blobs() {
        let mut catalog = allowing(&["a.b"]);
        let images = Vec::from_iter((0..MAX_MANIFESTS).map(|number| add(&mut catalog, number, &[(number, 1)])));
        catalog.manifest(&images[0]).unwrap();
        add(&mut catalog, MAX_MANIFESTS, &[]);
        let is_known = |at: usize| {
            [catalog.blob(&images[at].repository, digest(at)).is_some(), catalog.manifest(&images[at]).is_some()]
        };
        assert_eq!([0, 1, 2].map(is_known), [[true; 2], [false; 2], [true; 2]]);
        assert_eq!(catalog.repositories[&images[0].repository].tags.len(), MAX_MANIFESTS);
    }

    #[test]
    fn a_pinned_image_is_not_forgotten_until_its_registry_is() {
        let mut catalog = allowing(&["a.b"]);
        let (image, manifest) = (add(&mut catalog, 0, &[(0, 1)]), digest(usize::MAX));
        assert!(catalog.set_pinned([(image.clone(), manifest)].into(), &[&image].into()));
        (1..=MAX_MANIFESTS).for_each(|number| drop(add(&mut catalog, number, &[])));
        assert!(!catalog.forget_tag(&image) && catalog.manifest(&image).is_some());
        assert_eq!(catalog.contents(&image.repository, manifest).len(), 2);
        catalog.set_registries(Vec::new());
        assert!(catalog.pinned.is_empty() && catalog.knows_registries());
    }

    #[test]
    fn the_likeliest_base_is_the_layer_of_a_like_size_in_the_same_place() {
        let mut catalog = allowing(&["a.b"]);
        add(&mut catalog, 1, &[(1, 5_000_000), (2, 5_010_000), (3, 5_200_000), (4, 1_000_000)]);
        let image = add(&mut catalog, 2, &[(1, 5_000_000), (5, 5_010_000), (6, 5_000_000)]);
        let bases = catalog.repositories[&image.repository].likely_bases(digest(6));
        assert_eq!(Vec::from_iter(bases.into_iter().map(|(base, _)| base)), [digest(3), digest(2)]);
    }

    #[test]
    fn a_name_without_a_registry_is_on_docker_hub_or_in_the_only_registry_that_covers_it() {
        let catalog = allowing(&["docker.io/library", "a.b:5000/team", "c.d/team/x", "c.d/other"]);
        let find = |registry, name| {
            catalog.repository(&ClusterName::root(), registry, name).map(|it| it.to_string()).map_err(|it| it.code)
        };
        assert_eq!(find(None, "nginx").as_deref(), Ok("docker.io/library/nginx"));
        assert_eq!(find(None, "team/app").as_deref(), Ok("a.b:5000/team/app"));
        assert_eq!(find(None, "c.d/team/x").as_deref(), Ok("c.d/team/x"));
        assert_eq!(find(None, "a.b_5000/team/x").as_deref(), Ok("a.b:5000/team/x"));
        assert_eq!(find(None, "team/x"), Err(Code::PROTOCOL));
        assert_eq!([find(Some("c.d"), "team/app"), find(None, "e/f")], [Err(Code::FORBIDDEN), Err(Code::FORBIDDEN)]);
    }
}
