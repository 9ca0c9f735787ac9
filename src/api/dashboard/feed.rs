//! The live picture: every cluster that the user sees, once, and from then on only those that change.
//!
//! A slow browser holds up nobody, and is sent the latest state of each cluster, not every state between.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use axum::{body::Body, response::Response};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http::Method;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::sign_in::guest;
use crate::{
    admission::Permit,
    api::{
        endpoint::{Call, Endpoint, typed},
        types::{Cluster, Role, Timestamp},
    },
    fleet::{Caller, Fleet, Refusal},
    message::ClusterName,
};

/// So that a large fleet holds up neither the root nor the page for long.
const CLUSTERS_PER_LINE: usize = 500;
/// Gathers a storm of changes into few lines.
const GATHER: Duration = Duration::from_millis(100);
/// An empty line this often lets the page tell a quiet fleet from a dead connection.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Line {
    /// So that ages are right in a browser whose clock is not.
    now: Timestamp,
    clusters: Vec<Cluster>,
    gone: Vec<ClusterName>,
    /// Whether more is known already, and follows at once.
    more: bool,
}

struct Feed {
    fleet: Fleet,
    caller: Caller,
    changes: BoxStream<'static, Vec<ClusterName>>,
    due: Vec<ClusterName>,
    /// Only these may be reported gone: any other name may be of a cluster outside the user's labels.
    shown: HashSet<ClusterName>,
    _permit: Permit,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::new(Method::GET, "/ui/feed", Role::Viewer, "dashboard.feed", "Follow the clusters", |call| {
        Box::pin(open(call))
    })]
}

async fn open(call: Call) -> Result<Response, Refusal> {
    let guest = guest(&call)?.clone();
    let (permit, fleet) = (call.fleet.budgets().dashboards.try_acquire(&call.caller.owner(), 1)?, call.fleet);
    let (caller, rights) = fleet.authenticate(&guest.peer)?;
    let changes = stream::unfold(fleet.subscribe_all(), |mut it| async { Some((it.next().await, it)) }).boxed();
    let due = fleet.names(&caller);
    let feed = Feed { fleet, caller, changes, due, shown: HashSet::new(), _permit: permit };
    let lines = stream::unfold((feed, true), |(mut feed, is_first)| async move {
        let line = if is_first { feed.take() } else { feed.next().await };
        let mut text = serde_json::to_vec(&line).expect("it has only text keys");
        text.push(b'\n');
        Some((Ok::<_, Infallible>(text), (feed, false)))
    });
    let ended = async move { rights.run_until_cancelled(guest.gone()).await };
    Ok(typed("application/x-ndjson", Body::from_stream(lines.take_until(ended))))
}

impl Feed {
    async fn next(&mut self) -> Line {
        let quiet_until = Instant::now() + QUIET;
        tokio::task::yield_now().await;
        loop {
            if self.due.is_empty() {
                sleep(GATHER).await;
                self.due = timeout_at(quiet_until, self.changes.next()).await.ok().flatten().unwrap_or_default();
            }
            let line = self.take();
            if !line.clusters.is_empty() || !line.gone.is_empty() || Instant::now() >= quiet_until {
                return line;
            }
        }
    }

    fn take(&mut self) -> Line {
        let names = self.due.split_off(self.due.len().saturating_sub(CLUSTERS_PER_LINE));
        let (mut clusters, mut gone) = (Vec::new(), Vec::new());
        for name in names {
            match self.fleet.detail(&self.caller, &name) {
                Ok(detail) => {
                    self.shown.insert(name);
                    // The page works paths out from parents, as a relay's move changes them without a word.
                    clusters.push(Cluster { path: Vec::new(), ..detail.cluster });
                }
                Err(_) => gone.extend(self.shown.take(&name)),
            }
        }
        Line { now: Timestamp::now(), clusters, gone, more: !self.due.is_empty() }
    }
}
