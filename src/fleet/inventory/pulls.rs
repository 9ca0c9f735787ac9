//! Pulls a cluster's inventory when it attaches and when it has news, one pull at a time for each.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::holding::{Holding, Next};
use crate::{
    fleet::{Fleet, Timestamp},
    limits::KIB,
    message::{
        ClusterName, Code, Kind, Reason, codec,
        inventory::{ApiState, MAX_UPDATE_BYTES, Pull, Update},
    },
    pipe::Pipe,
    shim::{
        Shim,
        inventory::{Collector, Scope},
    },
};

/// A tenth of the large answers that a link takes, so that an operator's still pass.
pub const PULLS_AT_ONCE: usize = 256;
pub const READS_AT_ONCE: usize = 32;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// A full set of pods over a modem.
const READ_TIMEOUT: Duration = Duration::from_secs(600);
/// Changes that come faster than this travel together.
pub const LEAST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// What one cluster may send in the long run.
const BYTES_PER_SECOND: usize = 1024 * KIB;

impl Fleet {
    /// Starts to follow every cluster that attaches from now on, and the root's own.
    pub fn follow_inventory(&self, scope: Scope) {
        let (fleet, mut changes) = (self.clone(), self.subscribe());
        self.spawn(async move {
            let follow = async {
                loop {
                    changes.next().await.iter().for_each(|name| fleet.review_inventory(name));
                }
            };
            tokio::join!(follow, fleet.watch_inventory(fleet.0.config.local.shim(), &scope));
        });
    }

    /// Collects, in this process, the inventory of the cluster that `shim` serves, until it is dropped.
    pub async fn watch_inventory(&self, shim: &Shim, scope: &Scope) {
        let (name, collector) = (shim.name(), Arc::new(Collector::start(shim, scope)));
        self.0.inventory.collectors.lock().insert(name.clone(), Arc::downgrade(&collector));
        loop {
            collector.changed().await;
            self.pull_inventory(name);
        }
    }

    fn review_inventory(&self, name: &ClusterName) {
        let known = self.0.state.lock().registry.get(name).map(|record| (record.offline.is_some(), record.since));
        match known {
            None if !name.is_root() => self.forget_inventory(name),
            Some((true, since)) => self.lapse_inventory(name, |holding| {
                holding.api = ApiState::Unknown;
                holding.lapse(since);
            }),
            _ => self.pull_inventory(name),
        }
    }

    /// Has the cluster pulled soon, however often it is asked.
    pub(in crate::fleet) fn pull_inventory(&self, name: &ClusterName) {
        if self.0.inventory.wanted.lock().insert(name.clone(), true).is_none() {
            self.spawn(self.clone().keep_pulling(name.clone()));
        }
    }

    async fn keep_pulling(self, name: ClusterName) {
        let (inventory, mut rest) = (&self.0.inventory, LEAST_PAUSE);
        inventory.loaded.cancelled().await;
        loop {
            let turn = inventory.pulls.acquire().await;
            let is_wanted = inventory.wanted.lock().insert(name.clone(), false) == Some(true);
            if !is_wanted || !self.is_online(&name) {
                inventory.wanted.lock().remove(&name);
                return;
            }
            let pulled = Box::pin(self.catch_up(&name)).await;
            drop(turn);
            let pause = match pulled {
                Ok(bytes) => {
                    rest = LEAST_PAUSE;
                    Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND as f64)
                }
                // An older release, or OTE-Stack.
                Err(reason) if reason.code == Code::VERSION => Duration::ZERO,
                Err(reason) => {
                    tracing::debug!(cluster = %name, code = reason.code.label(), %reason, "cannot pull the inventory");
                    if reason.code != Code::TOO_LARGE {
                        self.lapse_inventory(&name, |holding| holding.lapse(Timestamp::now()));
                    }
                    inventory.wanted.lock().insert(name.clone(), true);
                    rest = (rest * 2).min(LONGEST_PAUSE);
                    rest
                }
            };
            sleep(pause.max(LEAST_PAUSE)).await;
        }
    }

    /// Says how many bytes it took.
    async fn catch_up(&self, name: &ClusterName) -> Result<usize, Reason> {
        let mut total = 0;
        for with_buckets in [false, true] {
            let pull = self.0.state.lock().inventory.get(name).unwrap_or(&Holding::default()).pull(with_buckets);
            let (update, bytes) = self.fetch_update(name, &pull).await?;
            total += bytes;
            let take = |holding: &mut Holding, room| holding.handle_update(update, room, Timestamp::now());
            match self.is_online(name).then(|| self.edit_holding(name, take)) {
                None | Some(Next::Nothing) => return Ok(total),
                Some(Next::SendBuckets) => {}
                Some(Next::Rest) => return Err(Reason::new(Code::TOO_LARGE, "its rows are past a limit")),
            }
        }
        Err(Reason::new(Code::PROTOCOL, "its rows do not add up to what it says"))
    }

    async fn fetch_update(&self, name: &ClusterName, pull: &Pull) -> Result<(Update, usize), Reason> {
        if let Some(collector) = self.0.inventory.collectors.lock().get(name).and_then(Weak::upgrade) {
            return Ok((collector.pull(pull), 0));
        }
        let answer = timeout(ANSWER_TIMEOUT, self.ask(Kind::INVENTORY_PULL, codec::encode(pull), name.clone())).await;
        let answer = answer.map_err(|_| late())?.map_err(|no_answer| no_answer.reason)?;
        if answer.head.kind != Kind::INVENTORY_UPDATE {
            return Err(Reason::new(Code::VERSION, "it keeps no inventory"));
        }
        let bytes = match answer.stream {
            Some(stream) => self.read_update(stream).await?,
            None => answer.payload.into(),
        };
        Ok((Update::decode(&bytes)?, bytes.len()))
    }

    async fn read_update(&self, stream: Pipe) -> Result<Vec<u8>, Reason> {
        let _turn = self.0.inventory.reads.acquire().await;
        let (mut bytes, deadline) = (Vec::new(), Instant::now() + READ_TIMEOUT);
        let patience = || deadline.min(Instant::now() + ANSWER_TIMEOUT);
        while let Some(chunk) = timeout_at(patience(), stream.recv()).await.map_err(|_| late())?? {
            if bytes.len() + chunk.len() > MAX_UPDATE_BYTES {
                return Err(Reason::new(Code::PROTOCOL, "its update is longer than any that is within the limits"));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }
}

fn late() -> Reason {
    Reason::new(Code::TIMEOUT, "its update did not come in time")
}
