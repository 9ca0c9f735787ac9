//! Keeps a long-running command in touch with the fleet when the root in its credentials is gone.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::Mutex;

use crate::{
    api::types::{FLEET, FleetInfo},
    cli::{
        client::{self, Client, NotSent, Refused},
        output,
    },
    net::Address,
};

/// A root that has only just started is not listed yet, so the first refreshes come quickly.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A root's own address may be one that this machine cannot reach.
const SEARCH_DEADLINE: Duration = Duration::from_secs(5);

pub struct Roots {
    client: Client,
    current: Mutex<Address>,
    listed: Mutex<Vec<Address>>,
}

fn is_leaderless(error: &anyhow::Error) -> bool {
    error.is::<NotSent>() || error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == "not_leader")
}

fn get(path: &str) -> anyhow::Result<Request<Bytes>> {
    client::request(http::Method::GET, path, None)
}

impl Roots {
    pub fn new(client: Client) -> Self {
        Self { current: Mutex::new(client.credentials().server.clone()), listed: Mutex::default(), client }
    }

    /// A 2xx reply or an upgrade. The call goes to another root only if the current one has not taken it.
    pub async fn call(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let current = self.current.lock().clone();
        let error = match self.call_at(current.clone(), request.clone()).await {
            Err(error) if is_leaderless(&error) => error,
            outcome => return outcome,
        };
        let Ok(Some(other)) = tokio::time::timeout(SEARCH_DEADLINE, self.search(&current)).await else {
            return Err(error);
        };
        if std::mem::replace(&mut *self.current.lock(), other.clone()) == current {
            output::note(format_args!("now using the root at {other}, as the one at {current} leads to no leader"));
        }
        self.call_at(other, request).await
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Response<Incoming>> {
        self.call(get(path)?).await
    }

    async fn call_at(&self, root: Address, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        client::checked(Box::pin(self.client.send_to(root, request)).await?).await
    }

    /// The first of the other roots through which a leader answers.
    async fn search(&self, failed: &Address) -> Option<Address> {
        let mut others = self.listed.lock().clone();
        others.push(self.client.credentials().server.clone());
        let others = others.into_iter().filter(|root| root != failed);
        let mut tries = FuturesUnordered::from_iter(
            others.map(|root| async move { self.call_at(root.clone(), get(FLEET).ok()?).await.ok().map(|_| root) }),
        );
        while let Some(tried) = tries.next().await {
            if tried.is_some() {
                return tried;
            }
        }
        None
    }

    /// Asks which roots there are. After a failure the previous list is kept.
    pub async fn refresh(&self) {
        if let Ok(response) = self.get(FLEET).await
            && let Ok(FleetInfo { roots, .. }) = client::json(response).await
        {
            *self.listed.lock() = roots;
        }
    }

    pub async fn keep_refreshing(&self) {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            self.refresh().await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
