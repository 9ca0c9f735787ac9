//! Pulls a cluster's inventory when it attaches and when it has news, one pull at a time for each.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{
    Inventory,
    cluster::{ClusterInventory, Next},
};
use crate::{
    admission::Owner,
    fleet::{Timestamp, subscription::Subscription},
    limits::KIB,
    message::{
        ClusterName, Code, Reason, codec,
        inventory::{ApiState, Pull, Update},
    },
    services::{PullInventory, Service, read_encoded},
};

/// A tenth of the large answers that a link takes, so that an operator's still pass.
pub const PULLS_AT_ONCE: usize = 256;
pub const READS_AT_ONCE: usize = 32;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A full set of pods over a modem.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
/// Changes that come faster than this travel together.
const MIN_PULL_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// What one cluster may send in the long run.
const BYTES_PER_SECOND: usize = 1024 * KIB;

impl Inventory {
    /// Pulls each cluster that attaches, and marks the rows of one that goes offline as stale.
    pub(super) async fn follow(self, mut changes: Subscription) {
        loop {
            changes.next().await.iter().for_each(|name| self.handle_changed(name));
        }
    }

    fn handle_changed(&self, name: &ClusterName) {
        let known = self.registry.read().get(name).map(|record| (record.offline.is_some(), record.since));
        match known {
            None if !name.is_root() => self.forget(name),
            Some((true, since)) => self.edit_if_known(name, |cluster| {
                cluster.api = ApiState::Unknown;
                cluster.mark_stale(since);
            }),
            _ => self.pull(name),
        }
    }

    /// Has the cluster pulled soon, however often it is asked.
    pub(super) fn pull(&self, name: &ClusterName) {
        if self.wanted.lock().insert(name.clone(), true).is_none() {
            self.registry.term().spawn(self.clone().keep_pulling(name.clone()));
        }
    }

    async fn keep_pulling(self, name: ClusterName) {
        let mut backoff = MIN_PULL_INTERVAL;
        self.loaded.cancelled().await;
        loop {
            let permit = self.pulls.acquire().await;
            let is_wanted = self.wanted.lock().insert(name.clone(), false) == Some(true);
            if !is_wanted || !self.registry.is_online(&name) {
                self.wanted.lock().remove(&name);
                return;
            }
            let pulled = Box::pin(self.catch_up(&name)).await;
            drop(permit);
            let pause = match pulled {
                Ok(bytes) => {
                    backoff = MIN_PULL_INTERVAL;
                    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND as f64)
                }
                // An older release, or OTE-Stack.
                Err(reason) if reason.code == Code::VERSION => Duration::ZERO,
                Err(reason) => {
                    tracing::debug!(cluster = %name, code = reason.code.label(), %reason, "cannot pull the inventory");
                    if reason.code != Code::TOO_LARGE {
                        self.edit_if_known(&name, |cluster| cluster.mark_stale(Timestamp::now()));
                    }
                    self.wanted.lock().insert(name.clone(), true);
                    backoff = (backoff * 2).min(LONGEST_PAUSE);
                    backoff
                }
            };
            sleep(pause.max(MIN_PULL_INTERVAL)).await;
        }
    }

    /// Says how many bytes it took.
    async fn catch_up(&self, name: &ClusterName) -> Result<usize, Reason> {
        let mut total = 0;
        for with_buckets in [false, true] {
            let pull = self.state.lock().get(name).unwrap_or(&ClusterInventory::default()).pull(with_buckets);
            let (update, bytes) = self.fetch_update(name, &pull).await?;
            total += bytes;
            let take = |cluster: &mut ClusterInventory, room| cluster.handle_update(update, room, Timestamp::now());
            match self.registry.is_online(name).then(|| self.edit(name, take)) {
                None | Some(Next::Nothing) => return Ok(total),
                Some(Next::SendBuckets) => {}
                Some(Next::BackOff) => return Err(Reason::new(Code::TOO_LARGE, "its rows are past a limit")),
            }
        }
        Err(Reason::new(Code::PROTOCOL, "its rows do not add up to what it says"))
    }

    async fn fetch_update(&self, name: &ClusterName, pull: &Pull) -> Result<(Update, usize), Reason> {
        let asking = self.dispatch.send(&Owner::FLEET, name, PullInventory::KIND, codec::encode(pull).into());
        let answer = timeout(ANSWER_TIMEOUT, asking).await.map_err(|_| late())?.map_err(|why| why.reason)?;
        let _permit = if answer.stream.is_some() { Some(self.reads.acquire().await) } else { None };
        let reading = timeout(READ_TIMEOUT, read_encoded::<PullInventory>(answer));
        let bytes = reading.await.map_err(|_| late())?.map_err(|why| why.reason)?.value;
        Ok((Update::decode(&bytes)?, bytes.len()))
    }
}

fn late() -> Reason {
    Reason::new(Code::TIMEOUT, "its update did not come in time")
}
