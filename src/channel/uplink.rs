//! Lets a site's own code open streams toward the root.

use bytes::Bytes;
use tokio::sync::{mpsc, watch};

use super::ClusterMessage;
use crate::{
    message::{ClusterName, Code, Kind, Reason, Route},
    pipe::Pipe,
};

#[derive(Clone)]
pub struct Uplink {
    pub name: ClusterName,
    /// To `cluster`, which sends them up.
    pub reports: mpsc::Sender<ClusterMessage>,
    /// `Ok` while the site has a path to the root.
    pub status: watch::Receiver<Result<(), String>>,
}

impl Uplink {
    /// Sends a report with a stream, and gives the stream's other end. Whatever goes wrong arrives there.
    pub async fn open(&self, kind: Kind, id: u64, payload: Bytes) -> Pipe {
        let (near, far) = Pipe::pair();
        if self.status.borrow().is_err() {
            far.reset(Reason::new(Code::NO_PATH, format!("{} has no path to the root now", self.name)));
            return near;
        }
        let report = ClusterMessage::raw(kind, id, Route::Report(self.name.clone()), payload);
        let _ = self.reports.send(ClusterMessage { stream: Some(far), ..report }).await;
        near
    }
}
