//! The destination `status`, and the watch on the API server that feeds it.
//!
//! An answer only reads what the watch last saw, so an API server that hangs never holds one up.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::Kube;
use crate::message::{
    ClusterName, Reason, VERSION,
    payload::{Answer, Request},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// The API server's version or why it gave none, and when.
type Seen = Option<(Result<String, Reason>, Instant)>;
/// The same without the time, so that it changes only with the API server.
pub type ApiCheck = Option<Result<String, Reason>>;

pub struct Status {
    name: ClusterName,
    started: Instant,
    path: Mutex<Vec<ClusterName>>,
    seen: Arc<Mutex<Seen>>,
    pub checks: watch::Receiver<ApiCheck>,
    /// Brings the next check forward.
    pub doubt: Arc<Notify>,
    watch: Option<AbortOnDropHandle<()>>,
}

impl Status {
    pub fn new(name: ClusterName, kube: Option<Kube>) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let ((checked, checks), doubt) = (watch::channel(None), Arc::<Notify>::default());
        let watch =
            kube.map(|kube| AbortOnDropHandle::new(tokio::spawn(watch(kube, seen.clone(), checked, doubt.clone()))));
        Self { path: Mutex::new(vec![name.clone()]), name, started: Instant::now(), seen, checks, doubt, watch }
    }

    pub fn set_path(&self, path: Vec<ClusterName>) {
        *self.path.lock() = path;
    }

    pub fn parent(&self) -> Option<ClusterName> {
        self.path.lock().iter().nth_back(1).cloned()
    }

    pub fn answer(&self, request: &Request, destinations: Vec<&str>, actions: Vec<&str>) -> Answer {
        if request.method != "GET" {
            return Answer::text(405, "the destination \"status\" takes only GET");
        }
        let kubernetes = match &*self.seen.lock() {
            None => json!({"state": if self.watch.is_some() { "connecting" } else { "none" }}),
            Some((Ok(version), at)) => {
                json!({"state": "ready", "version": version, "ageSeconds": at.elapsed().as_secs()})
            }
            Some((Err(reason), at)) => {
                json!({"state": "waiting", "error": reason.to_string(), "ageSeconds": at.elapsed().as_secs()})
            }
        };
        let mut body = json!({
            "name": self.name,
            "version": VERSION,
            "uptimeSeconds": self.started.elapsed().as_secs(),
            "kubernetes": kubernetes,
            "destinations": destinations,
            "actions": actions,
        });
        // It names relays that may lie outside the labels of an operator or a viewer.
        if request.user.is_none() {
            body["path"] = json!(*self.path.lock());
        }
        let headers = vec![("content-type".into(), "application/json".into())];
        Answer { code: 200, headers, body: body.to_string().into() }
    }
}

async fn watch(kube: Kube, seen: Arc<Mutex<Seen>>, checked: watch::Sender<ApiCheck>, doubt: Arc<Notify>) {
    loop {
        let now = kube.check().await;
        let before = seen.lock().replace((now.clone(), Instant::now()));
        if before.is_none_or(|(before, _)| before != now) {
            checked.send_replace(Some(now.clone()));
            match &now {
                Ok(version) => tracing::info!(credentials = kube.origin(), version, "the Kubernetes API is ready"),
                Err(reason) => tracing::warn!(%reason, "waiting for the Kubernetes API"),
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
        if now.is_ok() {
            let _ = tokio::time::timeout(CHECK_INTERVAL - RETRY_INTERVAL, doubt.notified()).await;
        }
    }
}
