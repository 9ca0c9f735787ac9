//! The objects of revisions: read from the store, and made into content for the sites that ask.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{
    records::{DATA, data_key},
    types::AppName,
};
use crate::{
    compression,
    fleet::content::{Origin, compute},
    manifest::{self, Manifests},
    message::{
        Code, Reason,
        content::{ContentRef, Digest},
    },
    reconciler::{Fetched, ObjectSource},
    services::{Progress, apps::ObjectsRequest},
    store::{Store, StoreError},
};

pub async fn load(store: &dyn Store, app: &AppName, digest: Digest) -> Result<Vec<u8>, StoreError> {
    let key = data_key(app, digest);
    let packed = store.get(DATA, &key).await?;
    let unpack =
        move || compression::decompress(&packed?, manifest::MAX_BYTES).ok().filter(|it| Digest::of(it) == digest);
    let unpacked = compute(unpack).await.ok().flatten();
    unpacked.ok_or_else(|| StoreError::damaged(store.place(), format!("the record {DATA}/{key} is missing or damaged")))
}

#[derive(Clone)]
pub struct Library {
    store: Arc<dyn Store>,
    origin: Origin,
}

impl Library {
    pub fn new(store: Arc<dyn Store>, origin: Origin) -> Self {
        Self { store, origin }
    }

    async fn bytes(&self, app: &AppName, digest: Digest) -> Result<Vec<u8>, Reason> {
        load(&*self.store, app, digest).await.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))
    }

    pub(super) async fn manifests(&self, app: &AppName, digest: Digest) -> Result<Manifests, Reason> {
        let bytes = self.bytes(app, digest).await?;
        let decoded = compute(move || Manifests::decode(&bytes)).await?;
        decoded.map_err(|error| Reason::new(Code::STORAGE, error.to_string()))
    }

    /// Every site with the same base gets the same content, so it crosses each link once.
    pub(super) async fn patch(
        &self,
        ObjectsRequest { app, objects, base }: ObjectsRequest,
    ) -> Result<ContentRef, Reason> {
        let (library, subject) = (self.clone(), format!("app {app} {objects} from {base:?}"));
        let make = async move {
            let base = match base {
                Some(base) => library.bytes(&app, base).await?,
                None => Vec::new(),
            };
            let objects = library.bytes(&app, objects).await?;
            compute(move || compression::make_patch(&base, &objects).into()).await
        };
        self.origin.publish_once(subject, make).await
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
