//! Keeps clusters that depend on each other from being on trial together.

use std::collections::HashSet;

use crate::message::ClusterName;

/// Those that are on trial now. `above` are the clusters that one depends on.
#[derive(Default)]
pub struct Trials {
    on_trial: HashSet<ClusterName>,
    above_any: HashSet<ClusterName>,
}

impl Trials {
    pub fn add(&mut self, cluster: &ClusterName, above: Vec<ClusterName>) {
        self.on_trial.insert(cluster.clone());
        self.above_any.extend(above);
    }

    pub fn admits(&self, cluster: &ClusterName, above: &[ClusterName]) -> bool {
        // One that is on trial already may be told to go back at once.
        self.on_trial.contains(cluster)
            || !(self.above_any.contains(cluster) || above.iter().any(|relay| self.on_trial.contains(relay)))
    }
}
