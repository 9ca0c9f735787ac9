//! OTE-Stack's edge reports, from plain clusters and from the remote shims of enrolled ones.

use std::time::Duration;

use bytes::Bytes;

use crate::{
    channel::ClusterMessage,
    fleet::Fleet,
    message::{ClusterName, Reason},
    ote::{self, Command, Head, Message, trunk},
};

/// For the largest report on a slow link. The site sends it again.
const DEADLINE: Duration = Duration::from_secs(30 * 60);

impl Fleet {
    /// The caller has checked that the report is from `cluster`.
    pub fn pass_edge_report(&self, cluster: &ClusterName, body: Bytes) -> Result<(), Reason> {
        let head = Head { cluster: cluster.to_string(), parent: "root".into(), ..Head::of(Command::EdgeReport) };
        let message = Message { head, body };
        for report in ote::edge_reports(&message)? {
            self.take_reported_rows(cluster, report.resource_type, &report.body);
        }
        self.0.state.lock().plain.managers.tell(message);
        Ok(())
    }

    /// Reads a report from its stream, and ends the stream cleanly to say that it has come.
    pub(in crate::fleet) fn receive_edge_report(&self, origin: ClusterName, message: ClusterMessage) {
        let (Some(pipe), fleet) = (message.stream, self.clone()) else { return };
        self.spawn(async move {
            if let Ok(Ok(report)) = tokio::time::timeout(DEADLINE, trunk::read(&pipe)).await {
                // The site has checked its form, and could do no better by sending it again.
                let _ = fleet.pass_edge_report(&origin, report.body);
                pipe.finish();
            }
        });
    }
}
