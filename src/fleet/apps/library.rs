//! The objects of revisions: read from the store, and made into content for the sites that ask.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    records::{DATA, data_key},
    types::AppName,
};
use crate::{
    compression,
    fleet::content::Origin,
    manifest::{self, Manifests},
    message::{
        Code, Reason,
        content::{ContentRef, Digest},
    },
    reconciler::{Fetched, ObjectSource, Progress},
    services::apps::ObjectsRequest,
    single_flight::SingleFlight,
    store::{Store, StoreError},
};

pub async fn load(store: &dyn Store, app: &AppName, digest: Digest) -> Result<Vec<u8>, StoreError> {
    let key = data_key(app, digest);
    let packed = store.get(DATA, &key).await?;
    let unpack =
        move || compression::decompress(&packed?, manifest::MAX_BYTES).ok().filter(|it| Digest::of(it) == digest);
    let unpacked = tokio::task::spawn_blocking(unpack).await.ok().flatten();
    unpacked.ok_or_else(|| StoreError::damaged(store.place(), format!("the record {DATA}/{key} is missing or damaged")))
}

fn stopping() -> Reason {
    Reason::new(Code::SHUTDOWN, "the root is stopping")
}

#[derive(Clone)]
pub struct Library {
    store: Arc<dyn Store>,
    origin: Origin,
    publishing: Arc<SingleFlight<ObjectsRequest, Result<ContentRef, Reason>>>,
    /// Two patches are made at a time, as both of their revisions are in memory meanwhile.
    turns: Arc<tokio::sync::Semaphore>,
}

impl Library {
    pub fn new(store: Arc<dyn Store>, origin: Origin) -> Self {
        Self { store, origin, publishing: Arc::default(), turns: Arc::new(tokio::sync::Semaphore::new(2)) }
    }

    async fn bytes(&self, app: &AppName, digest: Digest) -> Result<Vec<u8>, Reason> {
        load(&*self.store, app, digest).await.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))
    }

    pub(super) async fn manifests(&self, app: &AppName, digest: Digest) -> Result<Manifests, Reason> {
        let bytes = self.bytes(app, digest).await?;
        let decoded = tokio::task::spawn_blocking(move || Manifests::decode(&bytes)).await.map_err(|_| stopping())?;
        decoded.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))
    }

    /// Every site with the same base gets the same content, so it crosses each link once.
    pub(super) async fn patch(&self, request: ObjectsRequest) -> Result<ContentRef, Reason> {
        let library = self.clone();
        self.publishing
            .run(request.clone(), async move { library.publish(request).await })
            .await
            .unwrap_or_else(|| Err(stopping()))
    }

    async fn publish(&self, ObjectsRequest { app, objects, base }: ObjectsRequest) -> Result<ContentRef, Reason> {
        let subject = format!("app {app} {objects} from {base:?}");
        let memo = self.origin.memo_name(&subject).await?;
        if let Some(content) = self.origin.recall(memo).await {
            return Ok(content);
        }
        let _turn = self.turns.acquire().await;
        let base = match base {
            Some(base) => self.bytes(&app, base).await?,
            None => Vec::new(),
        };
        let objects = self.bytes(&app, objects).await?;
        let patch = tokio::task::spawn_blocking(move || compression::make_patch(&base, &objects))
            .await
            .map_err(|_| stopping())?;
        let content = self.origin.content.write(self.origin.secret(&subject).await?, &patch).await?;
        self.origin.content.cache().remember(memo, &content).await;
        Ok(content)
    }
}

/// For imported clusters, whose reconciler runs in this process.
impl ObjectSource for Library {
    fn fetch<'a>(
        &'a self,
        app: &'a AppName,
        objects: Digest,
        _: Option<(Digest, Vec<u8>)>,
        _: Progress<'a>,
    ) -> BoxFuture<'a, Result<Fetched, Reason>> {
        Box::pin(async move { Ok(Fetched { objects: self.bytes(app, objects).await?, packed: None }) })
    }
}
