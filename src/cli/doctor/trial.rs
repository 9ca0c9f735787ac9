//! The parents of a site whose next pod is on trial. One that leads to the root is enough, as it is for the controller.

use std::{env, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{parent, report::Check};
use crate::{
    daemon::{Settings, Usage},
    edge::{Edge, FailoverPolicy},
    message::Reason,
    reconciler::{TRIAL_PARENT_VARIABLE, TRIAL_VARIABLE},
    tunnel::transport::{Dialer, ParentAddress},
};

/// The parent may be in the same wave, and be replacing its own pod just now.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The addresses that the new pod would dial. `None` unless this is a trial.
pub fn parents(settings: &Settings) -> Result<Option<Vec<ParentAddress>>, Usage> {
    if env::var_os(TRIAL_VARIABLE).is_none_or(|value| value.is_empty()) {
        return Ok(None);
    }
    if settings.is_root() {
        return Err(Usage("these settings name no parent, so the site would become a root; give it one".into()));
    }
    let other = env::var(TRIAL_PARENT_VARIABLE).ok().filter(|_| settings.failover == FailoverPolicy::Any);
    let other = other.map(|address| address.parse()).transpose();
    let other = other.map_err(|fault| Usage(format!("{TRIAL_PARENT_VARIABLE}: {fault}")))?;
    Ok(Some(settings.parents.iter().cloned().chain(other).collect()))
}

/// The first parent that passes, with what the root said of the token; or else how each has failed, in their order.
pub async fn reach_any(parents: &[ParentAddress], dialer: &Dialer, edge: &Edge) -> (Vec<Check>, Option<Reason>) {
    let until = Instant::now() + PATIENCE;
    let tries = parents.iter().enumerate().map(|(place, address)| async move {
        loop {
            let (check, reply) = parent::check(address, dialer, Some(edge)).await;
            if check.is_ok() || Instant::now() >= until {
                return (place, check, reply);
            }
            sleep(RETRY_PAUSE).await;
        }
    });
    let (mut tries, mut failed) = (FuturesUnordered::from_iter(tries), Vec::new());
    while let Some((place, check, reply)) = tries.next().await {
        if check.is_ok() {
            return (vec![check], reply);
        }
        failed.push((place, check));
    }
    failed.sort_by_key(|(place, _)| *place);
    (failed.into_iter().map(|(_, check)| check).collect(), None)
}
