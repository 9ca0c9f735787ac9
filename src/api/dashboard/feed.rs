//! The dashboard's live feed: first every cluster that the user may see, and then each one that changes.
//!
//! A slow browser delays nobody else. It gets the latest state of each cluster, and skips the states between.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use axum::{body::Body, response::Response};
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout_at};

use super::sessions::BrowserSession;
use crate::{
    admission::Permit,
    api::{
        extract::ApiCall,
        response::{JSON_LINES, append_json, typed},
        types::{Cluster, Timestamp},
    },
    fleet::{Caller, Fleet, Refusal},
    message::ClusterName,
    rollout::ClusterState,
};

/// Keeps each line short, so that a large fleet blocks neither the root nor the page for long.
const CLUSTERS_PER_LINE: usize = 500;
/// Batches a burst of changes into few lines.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// An empty line this often lets the page tell a quiet fleet from a dead connection.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// As many as the page shows of a binary's SHA-256.
const BINARY_DIGITS: usize = 12;

#[derive(Serialize)]
struct Line {
    /// The root's time, so that ages are right even if the browser's clock is wrong.
    now: Timestamp,
    clusters: Vec<Cluster>,
    gone: Vec<ClusterName>,
    /// Whether another line follows at once.
    more: bool,
}

struct Feed {
    fleet: Fleet,
    caller: Caller,
    changes: BoxStream<'static, Vec<ClusterName>>,
    due: Vec<ClusterName>,
    /// Only these may be reported as gone, as any other name could reveal a cluster outside the user's labels.
    shown: HashSet<ClusterName>,
    _permit: Permit,
}

pub async fn open(call: ApiCall, session: BrowserSession) -> Result<Response, Refusal> {
    let (permit, fleet) = (call.fleet.budgets.dashboards.try_acquire(&call.caller.owner(), 1)?, call.fleet);
    let (caller, rights) = fleet.access.authenticate(&session.peer)?;
    let changes = stream::unfold(fleet.subscribe_all(), |mut it| async { Some((it.next().await, it)) }).boxed();
    let due = fleet.registry.names(&caller);
    let feed = Feed { fleet, caller, changes, due, shown: HashSet::new(), _permit: permit };
    let lines = stream::unfold((feed, true), |(mut feed, is_first)| async move {
        let line = if is_first { feed.take() } else { feed.next().await };
        let mut text = Vec::new();
        append_json(&line, &mut text);
        text.push(b'\n');
        Some((Ok::<_, Infallible>(text), (feed, false)))
    });
    let ended = async move { rights.run_until_cancelled(session.ended()).await };
    Ok(typed(JSON_LINES, Body::from_stream(lines.take_until(ended))))
}

impl Feed {
    async fn next(&mut self) -> Line {
        let keep_alive_at = Instant::now() + KEEP_ALIVE;
        tokio::task::yield_now().await;
        loop {
            if self.due.is_empty() {
                sleep(DEBOUNCE).await;
                self.due = timeout_at(keep_alive_at, self.changes.next()).await.ok().flatten().unwrap_or_default();
            }
            let line = self.take();
            if !line.clusters.is_empty() || !line.gone.is_empty() || Instant::now() >= keep_alive_at {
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
                    clusters.push(brief(detail.cluster));
                }
                Err(_) => gone.extend(self.shown.take(&name)),
            }
        }
        Line { now: Timestamp::now(), clusters, gone, more: !self.due.is_empty() }
    }
}

/// Leaves out what only a cluster's own page shows, as that asks for the whole.
fn brief(mut cluster: Cluster) -> Cluster {
    // The page derives paths from parents, because no change is sent for the clusters below a moved relay.
    cluster.path.clear();
    cluster.settings.clear();
    if let Some(binary) = &mut cluster.binary {
        binary.truncate(BINARY_DIGITS);
    }
    if let Some(upgrade) = &mut cluster.upgrade {
        upgrade.note = None;
        upgrade.error.take_if(|_| upgrade.state != ClusterState::Failed);
    }
    cluster
}
