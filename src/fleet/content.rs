//! The root's end of content: the fleet's secret, from which every key comes, and fetching from a site.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore};

use super::{Dispatch, Refusal};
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
    single_flight::SingleFlight,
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
    publishing: Arc<SingleFlight<String, Result<ContentRef, Reason>>>,
    /// Two things are made at a time, as each is in memory meanwhile, with what it is made from.
    turns: Arc<Semaphore>,
}

fn stopping() -> Reason {
    Reason::new(Code::SHUTDOWN, "the root is stopping")
}

/// Keeps long work off the thread that serves the links.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Reason> {
    tokio::task::spawn_blocking(work).await.map_err(|_| stopping())
}

/// The same, for an operator's call.
pub async fn compute_or_refuse<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    compute(work).await.map_err(|_| Refusal::not_leader())?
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
        Self { content, store, secret: Arc::default(), publishing: Arc::default(), turns: Arc::new(Semaphore::new(2)) }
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

    /// The content that `subject` names. It is made only if the cache lacks it, and once for all who ask meanwhile.
    pub async fn publish_once(
        &self,
        subject: String,
        make: impl Future<Output = Result<Bytes, Reason>> + Send + 'static,
    ) -> Result<ContentRef, Reason> {
        let (origin, key) = (self.clone(), subject.clone());
        let publish = async move {
            let memo = origin.memo_name(&subject).await?;
            if let Some(content) = origin.recall(memo).await {
                return Ok(content);
            }
            let _turn = origin.turns.acquire().await;
            let content = origin.content.write(origin.secret(&subject).await?, &make.await?).await?;
            origin.content.cache().remember(memo, &content).await;
            Ok(content)
        };
        self.publishing.run(key, publish).await.unwrap_or_else(|| Err(stopping()))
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
