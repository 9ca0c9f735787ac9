//! Gets the objects of a revision: from the site's disk, or else from the root, as a difference from those that it has.

use futures::future::BoxFuture;

use super::{
    app::App,
    deployer::{Fault, Rendered},
};
use crate::{
    compression,
    manifest::{self, Manifests, Redactor},
    message::{Reason, app::AppName, content::Digest},
    services::{
        FromRoot, Progress,
        apps::{LocateObjects, ObjectsRequest, Release},
    },
};

/// Less than this is unpacked and parsed in a few milliseconds, which is not worth a thread.
const LARGE_BYTES: usize = 32 * 1024;

pub struct Fetched {
    /// The encoded objects, not yet verified.
    pub objects: Vec<u8>,
    /// The same as a patch from nothing, if they came in that form.
    pub packed: Option<Vec<u8>>,
}

pub trait ObjectSource: Send + Sync {
    /// `base` are other objects that the caller has. Any error is worth another try.
    fn fetch<'a>(
        &'a self,
        app: &'a AppName,
        objects: Digest,
        base: Option<(Digest, Vec<u8>)>,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<Fetched, Reason>>;
}

impl ObjectSource for FromRoot {
    fn fetch<'a>(
        &'a self,
        app: &'a AppName,
        objects: Digest,
        base: Option<(Digest, Vec<u8>)>,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<Fetched, Reason>> {
        Box::pin(async move {
            let request = ObjectsRequest { app: app.clone(), objects, base: base.as_ref().map(|(digest, _)| *digest) };
            let (patch, has_base) = self.patch::<LocateObjects>(&request, manifest::MAX_BYTES, progress).await?;
            let base = base.filter(|_| has_base).map(|(_, base)| base).unwrap_or_default();
            compute(patch.len() + base.len() / 8, move || {
                let objects = compression::apply_patch(&base, &patch, manifest::MAX_BYTES)?;
                Ok(Fetched { objects, packed: base.is_empty().then_some(patch) })
            })
            .await
        })
    }
}

/// Keeps long work off the thread that serves the links. `size` is that of the input, compressed.
async fn compute<T: Send + 'static>(size: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if size < LARGE_BYTES {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        Err(_) => std::future::pending().await,
    }
}

impl App {
    pub(super) fn objects_file(&self, objects: Digest) -> String {
        format!("{}.{objects}.zst", self.name)
    }

    /// `None` if they are missing or damaged.
    async fn stored_objects(&self, objects: Digest) -> Option<Vec<u8>> {
        let packed = self.site.folder.read(&self.objects_file(objects)).await.ok()??;
        let unpack = move |packed: &[u8]| {
            compression::apply_patch(&[], packed, manifest::MAX_BYTES).ok().filter(|bytes| Digest::of(bytes) == objects)
        };
        compute(packed.len(), move || unpack(&packed)).await
    }

    pub(super) async fn objects(&self, objects: Digest, progress: Progress<'_>) -> Result<Vec<u8>, Fault> {
        if let Some(bytes) = self.stored_objects(objects).await {
            return Ok(bytes);
        }
        let base = match self.read(|record| record.installation.applied().map(|release| release.objects)) {
            Some(digest) => self.stored_objects(digest).await.map(|bytes| (digest, bytes)),
            None => None,
        };
        let fetched = self.site.source.fetch(&self.name, objects, base, progress).await;
        let Fetched { objects: bytes, packed } =
            fetched.map_err(|reason| Fault::Transient(format!("cannot fetch the objects: {reason}")))?;
        let pack = move |bytes: Vec<u8>| {
            (Digest::of(&bytes) == objects).then(|| (packed.unwrap_or_else(|| compression::compress(&bytes)), bytes))
        };
        let (packed, bytes) = compute(bytes.len() / 8, move || pack(bytes))
            .await
            .ok_or_else(|| Fault::Transient("the objects that arrived are not the revision's".into()))?;
        let stored = self.store_objects(objects, packed.into()).await;
        stored.map(|()| bytes).map_err(|error| Fault::Final(format!("the site cannot store the revision: {error}")))
    }

    pub(super) async fn render(
        &self,
        release: &Release,
        progress: Progress<'_>,
    ) -> Result<(Rendered, Redactor), Fault> {
        let (bytes, values) = (self.objects(release.objects, progress).await?, release.values.clone());
        let rendered = compute(bytes.len() / 8, move || Manifests::decode(&bytes)?.render(&values)).await;
        let (objects, redactor) = rendered.map_err(|error| Fault::Final(error.to_string()))?;
        let inputs = crate::message::codec::encode(&(release.objects, &release.namespace, &release.values));
        let Release { namespace, user, adopt, .. } = release.clone();
        let digest = Digest::of(&inputs).to_string();
        Ok((Rendered { app: self.name.clone(), digest, namespace, user, adopt, objects }, redactor))
    }
}
