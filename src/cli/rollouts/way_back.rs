//! Whether the sites of an upgrade that is rolled back have gone back. Unlike those of an app, they restart to do so.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{api::Api, status::Status};
use crate::{
    api::types::{AppQuery, ClusterState},
    message::ClusterName,
};

/// A site that has been offline for longer is not just restarting into another binary.
const RESTART_GRACE: Duration = Duration::from_secs(30);

pub enum WayBack {
    UnderWay,
    Ended { failed: Vec<ClusterName> },
}

/// `offline_since` is when earlier looks first saw each site offline.
pub async fn look<S: Status>(api: &Api, offline_since: &mut HashMap<ClusterName, Instant>) -> anyhow::Result<WayBack> {
    let status: S = api.status(&AppQuery::default()).await?;
    let (earlier, mut failed, mut is_under_way) = (std::mem::take(offline_since), Vec::new(), false);
    for row in status.rows().filter(|row| row.revision != row.wanted || row.state == ClusterState::Progressing) {
        match row.state {
            _ if row.is_offline() => {
                let since = earlier.get(row.cluster).copied().unwrap_or_else(Instant::now);
                offline_since.insert(row.cluster.clone(), since);
                is_under_way |= since.elapsed() < RESTART_GRACE;
            }
            ClusterState::Progressing | ClusterState::Waiting => is_under_way = true,
            ClusterState::Failed => failed.push(row.cluster.clone()),
            _ => {}
        }
    }
    Ok(if is_under_way { WayBack::UnderWay } else { WayBack::Ended { failed } })
}
