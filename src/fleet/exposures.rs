//! Which services each site exposes. A site is asked once for each of its processes, as only a restart changes them.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde::Deserialize;

use super::{Caller, Fleet, Pace, registry::Backend};
use crate::{
    limits::KIB,
    message::{ClusterName, ProcessId, codec, payload::Request},
    services::SendRequest,
};

/// A site that takes longer is asked again the next time.
const DEADLINE: Duration = Duration::from_secs(10);

const MAX_STATUS_BYTES: usize = 64 * KIB;

#[derive(Default)]
pub struct Exposures(Mutex<HashMap<ClusterName, Exposed>>);

struct Exposed {
    process: Option<ProcessId>,
    destinations: Vec<String>,
}

impl Fleet {
    /// Those of `names` that expose `destination`, or did when they last told this leader.
    pub async fn exposing(&self, caller: &Caller, mut names: Vec<ClusterName>, destination: &str) -> Vec<ClusterName> {
        #[derive(Deserialize)]
        struct Status {
            destinations: Vec<String>,
        }
        let mut unheard = HashMap::new();
        for name in &names {
            let process = match self.registry.read().get(name) {
                Some(site) if site.offline.is_none() && matches!(site.backend, Backend::Tunnel { .. }) => site.process,
                None if name.is_root() => None,
                _ => continue,
            };
            if self.exposures.0.lock().get(name).is_none_or(|known| known.process != process) {
                unheard.insert(name.clone(), process);
            }
        }
        let request = codec::encode(&Request::get("status", "/", caller.impersonation()));
        let pace = Pace { timeout: DEADLINE, ..Pace::default() };
        let mut outcomes = self.dispatch.fan_out::<SendRequest>(
            caller.owner(),
            request.into(),
            unheard.keys().cloned().collect(),
            pace,
        );
        while let Some(outcome) = outcomes.next().await {
            let (Ok(answer), Some(process)) = (outcome.result, unheard.remove(&outcome.cluster)) else { continue };
            if let Ok(Status { destinations }) =
                serde_json::from_slice(&answer.body.into_bytes(MAX_STATUS_BYTES).await.unwrap_or_default())
            {
                self.exposures.0.lock().insert(outcome.cluster, Exposed { process, destinations });
            }
        }
        let known = self.exposures.0.lock();
        names.retain(|name| known.get(name).is_some_and(|known| known.destinations.iter().any(|it| it == destination)));
        names
    }
}
