//! What is kept in memory to spare the API server, or to tell how long something has lasted.

use std::{collections::HashMap, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::message::app::{AppName, Drift};

const FORGET_AFTER: Duration = Duration::from_secs(120);

/// When each run of a young container was first and last seen, by the site's monotonic clock.
#[derive(Default)]
pub struct Uptimes(Mutex<HashMap<u64, (Instant, Instant)>>);

impl Uptimes {
    pub fn observe(&self, run: u64) -> Duration {
        let (mut runs, now) = (self.0.lock(), Instant::now());
        // Only before the table would grow, so that the cost for each run stays constant.
        if runs.len() == runs.capacity() {
            runs.retain(|_, (_, last)| now - *last < FORGET_AFTER);
        }
        let (first, last) = runs.entry(run).or_insert((now, now));
        *last = now;
        now - *first
    }
}

/// What the last inspection of each app found.
#[derive(Default)]
pub struct Findings(Mutex<HashMap<AppName, Known>>);

#[derive(Default)]
pub struct Known {
    /// A fingerprint of the revision and the mode that this holds for.
    pub basis: u64,
    /// By a fingerprint of the object's path.
    pub objects: HashMap<u64, Finding>,
}

#[derive(Clone, Default)]
pub struct Finding {
    /// A fingerprint of its `resourceVersion`, if nothing needs another look until that changes.
    pub version: Option<u64>,
    /// A fingerprint of all but its status, if `drift` holds until that changes.
    pub content: Option<u64>,
    pub drift: Vec<Drift>,
    pub unrepairable: Option<String>,
}

impl Findings {
    pub fn take(&self, app: &AppName) -> Known {
        self.0.lock().remove(app).unwrap_or_default()
    }

    pub fn put(&self, app: &AppName, known: Known) {
        self.0.lock().insert(app.clone(), known);
    }
}

/// A workload's namespace, kind and name.
pub type Target = [String; 3];

/// Each is looked up at most once in a call on an app.
#[derive(Default)]
pub struct Autoscalers {
    /// Whatever has a `scaleTargetRef`, and so also KEDA's objects.
    pub in_revision: OnceLock<HashMap<Target, Scaler>>,
    /// By namespace.
    pub in_cluster: tokio::sync::Mutex<HashMap<String, HashMap<Target, Scaler>>>,
}

#[derive(Clone, Copy)]
pub struct Scaler {
    /// A plain HorizontalPodAutoscaler neither stops a workload, nor starts one that is stopped.
    pub reaches_zero: bool,
    /// Whether it carries the app's label.
    pub is_own: bool,
}
