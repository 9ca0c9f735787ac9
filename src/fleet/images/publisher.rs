//! Turns what a registry has into content, once for all sites that ask.
//!
//! Nothing is published before all of it has been checked against its digest. Each result is remembered in the cache,
//! for the registry entry and the repository that it came through: knowing a digest gives a site no right to the blob.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};
use http::{
    HeaderMap, HeaderValue, Method, StatusCode,
    header::{ACCEPT, CONTENT_RANGE, CONTENT_TYPE, RANGE},
};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::client::RegistryClient;
use crate::{
    content::{Writer, scratch},
    fleet::content::Origin,
    layer_diff::{self, Error as DiffError},
    message::{
        Code, Reason,
        content::{ContentRef, Digest, Secret},
    },
    oci::{DIGEST_HEADER, ImageDigest, ImageRef, MANIFEST_TYPES, MAX_MANIFEST_BYTES, Reference, Repository},
    services::images::{BlobRef, BlobRequest, ManifestRef, Patch},
    single_flight::SingleFlight,
};

const STALLED_AFTER: Duration = Duration::from_secs(60);
/// A download that breaks is taken up again until this many tries in a row have brought nothing.
const FRUITLESS_TRIES: u32 = 3;
/// A difference that is more than this share of its layer saves too little for the work of rebuilding.
const MAX_PATCH_PERCENT: u64 = 70;
/// Real layers expand about three times. One that is mostly zeros would keep every other difference waiting.
const MAX_EXPANSION: u64 = 32;

type Client = Arc<RegistryClient>;

#[derive(Clone)]
pub struct Publisher(Arc<Shared>);

struct Shared {
    origin: Origin,
    scratch_dir: PathBuf,
    manifests: SingleFlight<Digest, Result<ManifestRef, Reason>>,
    blobs: SingleFlight<Digest, Result<ContentRef, Reason>>,
    patches: SingleFlight<Digest, Option<ContentRef>>,
    /// One at a time, as each takes a core.
    diffs: Semaphore,
}

fn stopping() -> Reason {
    Reason::new(Code::NO_PATH, "the root is stopping")
}

fn wrong_digest(repository: &Repository, digest: ImageDigest) -> Reason {
    let (host, path) = (repository.host(), repository.path());
    Reason::new(
        Code::CORRUPT,
        format!("the registry {host} sent bytes for {path}@{digest} that have another digest; push it again"),
    )
}

fn at_root(reason: Reason) -> Reason {
    Reason::new(reason.code, format!("at the root, {reason}"))
}

/// Asks for one byte, as some registries refuse a HEAD for a blob.
async fn has_blob(client: &Client, repository: &Repository, digest: ImageDigest, size: u64) -> Result<bool, Reason> {
    let (_turn, range) = (client.calls.acquire().await, [(RANGE, HeaderValue::from_static("bytes=0-0"))]);
    let response =
        client.call(Some(repository), Method::GET, &format!("blobs/{digest}"), range.into_iter().collect()).await?;
    let is_part = response.headers().get(CONTENT_RANGE).is_some_and(|range| *range == format!("bytes 0-0/{size}"));
    Ok(is_part || response.body().size_hint().exact() == Some(size))
}

fn manifest_headers() -> HeaderMap {
    HeaderMap::from_iter(HeaderValue::try_from(MANIFEST_TYPES.join(", ")).ok().map(|types| (ACCEPT, types)))
}

impl Publisher {
    pub fn new(origin: Origin, scratch_dir: PathBuf) -> Self {
        let (manifests, blobs, patches) = Default::default();
        Self(Arc::new(Shared { origin, scratch_dir, manifests, blobs, patches, diffs: Semaphore::new(1) }))
    }

    async fn secret(&self, digest: ImageDigest) -> Result<Secret, Reason> {
        self.0.origin.secret(&format!("image {digest}")).await
    }

    async fn memo_name(
        &self,
        kind: &str,
        client: &Client,
        repository: &Repository,
        digest: ImageDigest,
    ) -> Result<Digest, Reason> {
        self.0.origin.memo_name(&format!("{kind} {} {repository} {digest}", client.prefix)).await
    }

    /// A tag is looked up each time, with a HEAD, which registries do not count against their limits on pulls.
    pub async fn manifest(&self, client: Client, mut image: ImageRef) -> Result<ManifestRef, Reason> {
        if let Reference::Tag(tag) = &image.reference {
            let (_turn, rest) = (client.calls.acquire().await, format!("manifests/{tag}"));
            let head = client.call(Some(&image.repository), Method::HEAD, &rest, manifest_headers()).await?;
            let named = head.headers().get(DIGEST_HEADER).and_then(|digest| digest.to_str().ok()?.parse().ok());
            image.reference = named.map_or(image.reference, Reference::Digest);
        }
        let Reference::Digest(digest) = image.reference else { return self.download_manifest(&client, &image).await };
        let (memo, publisher) = (self.memo_name("manifest", &client, &image.repository, digest).await?, self.clone());
        let publishing = self.0.manifests.run(memo, async move {
            let content = &publisher.0.origin.content;
            match content.cache().recall::<ManifestRef>(memo).await {
                Some(known) if content.keep(known.content).await => return Ok(known),
                _ => {}
            }
            let manifest = publisher.download_manifest(&client, &image).await?;
            content.cache().remember(memo, &manifest).await;
            Ok(manifest)
        });
        publishing.await.ok_or_else(stopping)?
    }

    async fn download_manifest(&self, client: &Client, image: &ImageRef) -> Result<ManifestRef, Reason> {
        let (_turn, rest) = (client.calls.acquire().await, format!("manifests/{}", image.reference));
        let response = client.call(Some(&image.repository), Method::GET, &rest, manifest_headers()).await?;
        let named = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok()?.split(';').next());
        let media_type =
            MANIFEST_TYPES.into_iter().find(|known| Some(*known) == named.map(str::trim)).ok_or_else(|| {
                let text =
                    format!("{image} has the type {}; push it as an OCI or Docker image", named.unwrap_or("none"));
                Reason::new(Code::UNSUPPORTED, text)
            })?;
        let bytes = client.read(response, MAX_MANIFEST_BYTES).await?;
        let digest = ImageDigest(Digest::of(&bytes));
        match image.reference {
            Reference::Digest(asked) if asked != digest => return Err(wrong_digest(&image.repository, asked)),
            _ => {}
        }
        let content = self.0.origin.content.write(self.secret(digest).await?, &bytes).await?;
        Ok(ManifestRef { digest, media_type: media_type.to_owned(), content })
    }

    pub async fn blob(
        &self,
        client: Client,
        BlobRequest { repository, digest, base }: BlobRequest,
    ) -> Result<BlobRef, Reason> {
        let content = self.whole_blob(&client, &repository, digest).await?;
        let Some(base) = base else { return Ok(BlobRef { content, patch: None }) };
        let patch = self.patch(&client, &repository, base, (digest, content)).await.unwrap_or_else(|reason| {
            tracing::debug!(%repository, layer = %digest, %reason, "a layer travels whole, as its base cannot be had");
            None
        });
        let secret = self.secret(digest).await?;
        Ok(BlobRef { content, patch: patch.map(|content| Patch { base, content, secret }) })
    }

    async fn whole_blob(
        &self,
        client: &Client,
        repository: &Repository,
        digest: ImageDigest,
    ) -> Result<ContentRef, Reason> {
        let memo = self.memo_name("blob", client, repository, digest).await?;
        let (publisher, client, repository) = (self.clone(), client.clone(), repository.clone());
        let publishing = self.0.blobs.run(memo, async move {
            let origin = &publisher.0.origin;
            if let Some(content) = origin.recall(memo).await {
                return Ok(content);
            }
            // Repositories share layers. Only the registry that a blob came from is believed to have it in another.
            let at_registry = origin.memo_name(&format!("blob {} {digest}", repository.host())).await?;
            let content = match origin.recall(at_registry).await {
                Some(content) if has_blob(&client, &repository, digest, content.size).await? => content,
                _ => publisher.download_blob(&client, &repository, digest).await?,
            };
            origin.content.cache().remember(at_registry, &content).await;
            origin.content.cache().remember(memo, &content).await;
            Ok(content)
        });
        publishing.await.ok_or_else(stopping)?
    }

    async fn download_blob(
        &self,
        client: &Client,
        repository: &Repository,
        digest: ImageDigest,
    ) -> Result<ContentRef, Reason> {
        let (_turn, rest) = (client.downloads.acquire().await, format!("blobs/{digest}"));
        let (cache, secret) = (self.0.origin.content.cache(), self.secret(digest).await?);
        let mut body = client.call(Some(repository), Method::GET, &rest, HeaderMap::new()).await?.into_body();
        let mut writer = Writer::new(cache, secret, body.size_hint().exact().unwrap_or(0)).await.map_err(at_root)?;
        let (mut hash, mut received, mut fruitless) = (Context::new(&SHA256), 0, 0);
        loop {
            match timeout(STALLED_AFTER, body.frame()).await {
                Ok(None) => break,
                Ok(Some(Ok(frame))) => {
                    let bytes = frame.into_data().unwrap_or_default();
                    hash.update(&bytes);
                    writer.write(&bytes).await.map_err(at_root)?;
                    (received, fruitless) = (received + bytes.len() as u64, 0);
                }
                Ok(Some(Err(_))) | Err(_) => loop {
                    let broke = format!("the registry {} broke a blob off, and does not resume it", repository.host());
                    if fruitless == FRUITLESS_TRIES {
                        return Err(Reason::new(Code::DESTINATION, broke));
                    }
                    sleep(Duration::from_secs(fruitless.into())).await;
                    fruitless += 1;
                    let range = HeaderValue::try_from(format!("bytes={received}-")).ok().map(|range| (RANGE, range));
                    let resumed = client.call(Some(repository), Method::GET, &rest, HeaderMap::from_iter(range)).await;
                    let fits = |it: &HeaderValue| it.as_bytes().starts_with(format!("bytes {received}-").as_bytes());
                    match resumed {
                        Ok(it)
                            if it.status() == StatusCode::PARTIAL_CONTENT
                                && it.headers().get(CONTENT_RANGE).is_some_and(fits) =>
                        {
                            break body = it.into_body();
                        }
                        _ => {}
                    }
                },
            }
        }
        if Digest::from(hash.finish()) != digest.0 {
            return Err(wrong_digest(repository, digest));
        }
        tracing::debug!(%repository, blob = %digest, size = received, "downloaded a blob");
        writer.finish().await.map_err(at_root)
    }

    /// `None` if the layer is better sent whole.
    async fn patch(
        &self,
        client: &Client,
        repository: &Repository,
        base: ImageDigest,
        (layer, content): (ImageDigest, ContentRef),
    ) -> Result<Option<ContentRef>, Reason> {
        // This also proves that the site may pull the base, which the difference tells much about.
        let base_content = self.whole_blob(client, repository, base).await?;
        let (purpose, publisher) = (format!("patch {base} {layer}"), self.clone());
        let (memo, secret) = (self.0.origin.memo_name(&purpose).await?, self.0.origin.secret(&purpose).await?);
        let diffing = self.0.patches.run(memo, async move {
            let cache = &publisher.0.origin.content;
            match cache.cache().recall::<Option<ContentRef>>(memo).await {
                Some(Some(patch)) if !cache.keep(patch).await => {}
                Some(known) => return known,
                None => {}
            }
            let outcome = publisher.diff(base_content, content, secret).await;
            let _ =
                outcome.as_ref().inspect_err(|cause| tracing::info!(%layer, %base, %cause, "a layer travels whole"));
            // A lack of room may pass, but what is in the two layers never changes.
            if let Ok(_) | Err(DiffError::Unsupported(_) | DiffError::PatchTooLarge | DiffError::Damaged(_)) = outcome {
                cache.cache().remember(memo, &outcome.as_ref().ok()).await;
            }
            outcome.ok()
        });
        Ok(diffing.await.flatten())
    }

    async fn diff(&self, base: ContentRef, layer: ContentRef, secret: Secret) -> Result<ContentRef, DiffError> {
        let (_turn, content) = (self.0.diffs.acquire().await, &self.0.origin.content);
        let most = layer.size / 100 * MAX_PATCH_PERCENT;
        content.cache().check_room(base.size + layer.size + most).await.map_err(io::Error::other)?;
        let mut writer = Writer::new(content.cache(), secret, most).await.map_err(io::Error::other)?;
        let (scratch, most_text) = (scratch(&self.0.scratch_dir, most), MAX_EXPANSION * base.size.max(layer.size));
        let [base, layer] = [base, layer].map(|it| content.blocking_reader(it));
        let diffing = move || layer_diff::diff(base, layer, &mut writer, most, most_text, &scratch).map(|()| writer);
        let writer = tokio::task::spawn_blocking(diffing).await.map_err(io::Error::other)??;
        Ok(writer.finish().await.map_err(io::Error::other)?)
    }
}
