//! The root's end of content: the fleet's secret, from which every key comes, and fetching from a site.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::Dispatch;
use crate::{
    admission::Owner,
    content::{Content, Source},
    identity::random,
    message::{
        ClusterName, Code, Reason,
        content::{ContentRef, Digest, Secret},
    },
    pipe::Pipe,
    services::{FetchFromRoot, FetchFromSite, Report},
    store::{Record, Store},
};

#[derive(Serialize, Deserialize)]
struct FleetSecret {
    secret: Secret,
}

impl Record for FleetSecret {
    const TABLE: &str = "content";
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct Origin {
    pub content: Content,
    store: Arc<dyn Store>,
    /// Made when it is first needed, as a root whose disk is full must still start.
    secret: Arc<OnceCell<Secret>>,
}

struct FromSite(Dispatch, ClusterName);

impl Source for FromSite {
    fn peer(&self) -> ClusterName {
        self.1.clone()
    }

    fn open(&self, _: bool) -> BoxFuture<'_, Pipe> {
        Box::pin(async {
            let (near, far) = Pipe::pair();
            self.0.notify::<FetchFromSite>(&Owner::CONTENT, &self.1, &(), Some(far)).await;
            near
        })
    }
}

impl Origin {
    pub(super) fn start(content: Content, store: Arc<dyn Store>, dispatch: &Dispatch) -> Self {
        let served = content.clone();
        dispatch.on(FetchFromRoot::KIND, move |dispatch, site, report| {
            let relay: ClusterName = report.read()?;
            if dispatch.registry().may_log_refusal() {
                tracing::warn!(%site, %relay, "a site got wrong bytes from its relay, and now fetches from the root");
            }
            let serving = report.stream.map(|pipe| served.clone().serve(pipe, Owner::peer(site.as_str())));
            serving.into_iter().for_each(|serving| dispatch.registry().term().spawn(serving));
            Ok(())
        });
        Self { content, store, secret: Arc::default() }
    }

    /// The secret for one thing, which `purpose` names. Every leader derives the same, and so makes the same pieces.
    pub async fn secret(&self, purpose: &str) -> Result<Secret, Reason> {
        let load = || async {
            let stored = self.store.load_or_create("secret", &FleetSecret { secret: Secret(random()) }).await;
            stored.map(|stored| stored.secret).map_err(|error| Reason::new(Code::STORAGE, error.to_string()))
        };
        Ok(self.secret.get_or_try_init(load).await?.derive(purpose))
    }

    /// Where the cache remembers something. No child can guess the name, and have the memo removed as a damaged piece.
    pub async fn memo_name(&self, subject: &str) -> Result<Digest, Reason> {
        self.secret(&format!("memo {subject}")).await.map(|secret| Digest(secret.0))
    }

    /// What the memo `name` points to, if all of that is still in the cache.
    pub async fn recall(&self, name: Digest) -> Option<ContentRef> {
        let content = self.content.cache().recall(name).await?;
        self.content.keep(content).await.then_some(content)
    }

    /// Loads what a site has published. The pieces that an earlier try got are not fetched again.
    pub async fn load_from(
        &self,
        dispatch: &Dispatch,
        (site, bytes_per_second): (&ClusterName, Option<u64>),
        content: ContentRef,
        limit: usize,
    ) -> Result<Bytes, Reason> {
        let (at_site, fetching) = self.content.with_source(FromSite(dispatch.clone(), site.clone()));
        at_site.set_rate(bytes_per_second);
        tokio::select! {
            loaded = at_site.load(content, limit) => loaded,
            never = fetching => match never {},
        }
    }
}
