//! Gets a layer or a configuration into the cache, whole or by its difference from a layer that is there.
//!
//! A layer that is rebuilt is cut into the very pieces that the root made of it. So it is read like any other content,
//! the site's children can fetch it, and whatever a rebuild gets wrong is simply missing, and travels.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use tracing::info;

use super::{
    BlobName, Mirror,
    retry::{Backoff, may_pass},
};
use crate::{
    content::{Writer, scratch},
    layer_diff,
    message::{Code, Reason, content::ContentRef},
    services::{
        ask,
        images::{BlobRef, BlobRequest, LocateBlob, Patch},
    },
};

/// The most blobs that are fetched for clients that may have left.
const MAX_FINISHING: usize = 256;
/// How long such a blob is tried. A node that still wants it has asked again by then.
const FINISH_FOR: Duration = Duration::from_secs(3600);
/// How long a client waits for the link, before the first byte of a blob and after it.
pub const FIRST_PATIENCE: Duration = Duration::from_secs(10);
const LATER_PATIENCE: Duration = Duration::from_secs(120);
/// Bases that are looked for in the cache, each of which takes a walk through its index.
const BASES_TRIED: usize = 8;
/// The root may take long to download a layer and to compare it, and goes on while it is asked again.
const LOCATE_DEADLINE: Duration = Duration::from_secs(600);

impl Mirror {
    /// The blob's content, once nothing but fetching its pieces is left to do. With `is_lost`, the root has evicted some.
    async fn prepare(&self, name: &BlobName, is_lost: bool) -> Result<ContentRef, Reason> {
        let known = self.0.catalog.lock().blob(&name.0, name.1).filter(|_| !is_lost);
        if let Some(BlobRef { content, patch: None }) = known {
            return Ok(content);
        }
        let preparing = self.0.preparing.run(name.clone(), self.clone().locate_and_patch(name.clone(), known));
        preparing.await.unwrap_or_else(|| Err(Reason::new(Code::SHUTDOWN, "the mirror is stopping")))
    }

    async fn locate_and_patch(self, name: BlobName, known: Option<BlobRef>) -> Result<ContentRef, Reason> {
        let is_lost = async |patch: Patch| {
            self.content().prefetch(patch.content).await.is_err_and(|reason| reason.code == Code::NOT_FOUND)
        };
        // A new leader lacks the patch that the last one made, and makes the same when it is asked.
        let BlobRef { content, patch } = match known {
            Some(known @ BlobRef { patch: Some(patch), .. }) if !is_lost(patch).await => known,
            _ => self.locate(&name).await?,
        };
        let Some(patch) = patch else { return Ok(content) };
        let (repository, layer) = (&name.0, name.1);
        match self.rebuild(&name, content, patch).await {
            Ok(()) => {
                info!(%repository, %layer, size = content.size, travelled = patch.content.size, "rebuilt a layer")
            }
            Err(reason) if reason.code == Code::NO_PATH => return Err(reason),
            Err(reason) => info!(%repository, %layer, %reason, "cannot rebuild a layer, so it travels whole"),
        }
        self.remember(&name, BlobRef { content, patch: None }).await;
        Ok(content)
    }

    async fn locate(&self, name @ (repository, digest): &BlobName) -> Result<BlobRef, Reason> {
        let bases = self.0.catalog.lock().repositories.get(repository).map(|images| images.likely_bases(*digest));
        let mut request = BlobRequest { repository: repository.clone(), digest: *digest, base: None };
        for (base, BlobRef { content, .. }) in bases.into_iter().flatten().take(BASES_TRIED) {
            // Room for the base, and for a layer and a difference of a like size.
            let has_room = self.content().cache().check_room(content.size.saturating_mul(4)).await.is_ok();
            if has_room && self.content().keep(content).await {
                request.base = Some(base);
                break;
            }
        }
        let asking = tokio::time::timeout(LOCATE_DEADLINE, ask::<LocateBlob>(&self.0.config.uplink, &request));
        let blob = asking.await.map_err(|_| Reason::new(Code::NO_PATH, "the root is still fetching the blob"))??;
        self.remember(name, blob.clone()).await;
        Ok(blob)
    }

    async fn remember(&self, (repository, digest): &BlobName, blob: BlobRef) {
        let remember = |catalog: &mut super::Catalog| {
            catalog.set_blob(repository, *digest, blob);
            true
        };
        self.update(remember).await;
    }

    async fn rebuild(&self, name: &BlobName, layer: ContentRef, patch: Patch) -> Result<(), Reason> {
        let (content, failed) = (self.content(), |text: String| Reason::new(Code::CORRUPT, text));
        // Another repository may have the same layer.
        if content.keep(layer).await {
            return Ok(());
        }
        content.prefetch(patch.content).await?;
        let _turn = self.0.rebuilding.acquire().await;
        let base = self.0.catalog.lock().blob(&name.0, patch.base).ok_or_else(|| failed("its base is gone".into()))?;
        let (base, patch_bytes) =
            (content.local().blocking_reader(base.content), content.blocking_reader(patch.content));
        let mut writer = Writer::new(content.cache(), patch.secret, layer.size).await?;
        let scratch = scratch(&self.0.config.scratch_dir, layer.size);
        let rebuilding =
            move || layer_diff::rebuild(base, patch_bytes, &mut writer, layer.size, &scratch).map(|()| writer);
        let rebuilt = tokio::task::spawn_blocking(rebuilding).await.map_err(|error| failed(error.to_string()))?;
        let rebuilt = rebuilt.map_err(|error| failed(error.to_string()))?.finish().await?;
        if rebuilt == layer { Ok(()) } else { Err(failed("the result is not that layer".into())) }
    }

    /// Brings the whole blob into the cache.
    pub(super) async fn fetch_blob(&self, name: &BlobName) -> Result<(), Reason> {
        self.with_blob(name, |content| self.content().prefetch(content)).await
    }

    /// Runs `fetch` on the blob's content, and once more if the root must first publish that again.
    pub(super) async fn with_blob<F>(&self, name: &BlobName, fetch: impl Fn(ContentRef) -> F) -> Result<(), Reason>
    where
        F: Future<Output = Result<(), Reason>>,
    {
        match fetch(self.prepare(name, false).await?).await {
            Err(reason) if reason.code == Code::NOT_FOUND => {
                fetch(self.prepare(name, true).await?).await.map_err(evicted_again)
            }
            outcome => outcome,
        }
    }

    /// Fetches a blob in the background. On a slow link a node gives up on a pull many times before it is through.
    pub(super) async fn finish_blob(self, name: BlobName, size: u64) {
        // What does not fit would only evict the pieces that its client has yet to read.
        if self.content().cache().check_room(size).await.is_err() {
            return;
        }
        {
            let mut finishing = self.0.finishing.lock();
            if finishing.len() >= MAX_FINISHING || !finishing.insert(name.clone()) {
                return;
            }
        }
        let (mut backoff, mut held) = (Backoff::default(), 0);
        while self.fetch_blob(&name).await.as_ref().is_err_and(may_pass) {
            let before = std::mem::replace(&mut held, self.held_bytes(&name).await);
            if held > before {
                backoff = Backoff::default();
            }
            if !backoff.pause(FINISH_FOR).await {
                break;
            }
        }
        self.0.finishing.lock().remove(&name);
    }

    /// While a difference is on its way, the same share of the layer as has come of that.
    pub(super) async fn held_bytes(&self, name: &BlobName) -> u64 {
        let blob = self.0.catalog.lock().blob(&name.0, name.1);
        match blob {
            None => 0,
            Some(BlobRef { content, patch: None }) => self.content().held_bytes(content).await,
            Some(BlobRef { content, patch: Some(patch) }) => {
                let share = self.content().held_bytes(patch.content).await as f64 / (patch.content.size + 1) as f64;
                (content.size as f64 * share) as u64
            }
        }
    }

    /// The size that its manifest gives, if the mirror has that.
    pub(super) fn listed_size(&self, (repository, digest): &BlobName) -> Option<u64> {
        self.0.catalog.lock().repositories.get(repository)?.listed_size(*digest)
    }

    pub(super) async fn blob_size(&self, name: &BlobName) -> Result<u64, Reason> {
        let known = self.0.catalog.lock().blob(&name.0, name.1).map(|blob| blob.content.size);
        match known.or_else(|| self.listed_size(name)) {
            Some(size) => Ok(size),
            None => self.prepare(name, false).await.map(|content| content.size),
        }
    }

    /// The blob from `offset` on, if it has this size. It waits through short outages, and then goes on where it was.
    pub(super) fn read_blob(
        &self,
        name: BlobName,
        size: u64,
        offset: u64,
    ) -> impl Stream<Item = Result<Bytes, Reason>> + use<> {
        let start = (self.clone(), name, offset, FIRST_PATIENCE, None);
        stream::try_unfold(start, move |(mirror, name, offset, patience, mut pieces)| async move {
            let (mut backoff, mut is_lost) = (Backoff::default(), false);
            loop {
                let next = async {
                    let mut pieces = match pieces.take() {
                        Some(pieces) => pieces,
                        None => match mirror.prepare(&name, is_lost).await? {
                            content if content.size == size => mirror.content().read(content, offset),
                            _ => {
                                return Err(Reason::new(
                                    Code::CORRUPT,
                                    "the image's manifest gives the blob another size",
                                ));
                            }
                        },
                    };
                    let piece = pieces.try_next().await.map_err(|it| if is_lost { evicted_again(it) } else { it })?;
                    Ok::<_, Reason>(piece.map(|piece| (piece, pieces)))
                };
                match next.await {
                    Ok(None) => return Ok(None),
                    Ok(Some((piece, pieces))) => {
                        let offset = offset + piece.len() as u64;
                        return Ok(Some((piece, (mirror, name, offset, LATER_PATIENCE, Some(pieces)))));
                    }
                    Err(reason) if reason.code == Code::NOT_FOUND && !is_lost => is_lost = true,
                    Err(reason) if reason.code == Code::NO_PATH && backoff.pause(patience).await => {}
                    Err(reason) => return Err(reason),
                }
            }
        })
    }
}

fn evicted_again(reason: Reason) -> Reason {
    let text = "the root evicts the blob before it has been fetched; if this goes on, raise its --cache-size";
    if reason.code == Code::NOT_FOUND { Reason::new(Code::OVERLOADED, text) } else { reason }
}
