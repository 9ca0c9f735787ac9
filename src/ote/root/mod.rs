//! Plain clusters at the root, where all their links end, and OTE-Stack's controller manager.
//!
//! A plain link gets only names that no enrolled cluster has, online or not, and that no other link holds. It is heard
//! only on those names, and only in answers and reports: nothing that it sends starts a request.

mod inventory;
mod link;
mod manager;
mod requests;
mod together;

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;

use self::link::PlainLink;
pub use self::manager::{Leadership, serve_managers};
use super::{
    Budgets, RemoteShim,
    bodies::edge_reports,
    link::stream,
    wire::{Command, Head, Message},
};
use crate::{
    admission::Budget,
    fleet::{
        Fleet,
        registry::{Backend, Core},
    },
    message::{ClusterName, Kind, ProcessId, Reason, inventory::Resource},
    net::Address,
    pipe::Pipe,
};

/// For the largest report on a slow link. The site sends it again.
const REPORT_DEADLINE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub struct Root(Arc<Shared>);

impl Deref for Root {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

/// The link and the listener of each plain child of one cluster.
type Siblings = BTreeMap<ClusterName, (ProcessId, Option<Address>)>;

pub struct Shared {
    fleet: Fleet,
    is_insecure: bool,
    has_remote_shim: bool,
    budgets: Arc<Budgets>,
    links: Mutex<HashMap<ProcessId, Arc<PlainLink>>>,
    /// By the enrolled cluster that they dialled.
    children: Mutex<HashMap<ClusterName, Siblings>>,
    /// Each link is a stream, so this leaves a child of the root some for the gateway.
    links_through: Budget,
    /// Plain clusters that this term has added to the registry.
    added: AtomicUsize,
    managers: Mutex<manager::Managers>,
    groups: Mutex<together::Groups>,
    reported: Mutex<HashMap<(ClusterName, Resource), inventory::Changes>>,
}

/// The link that has `name`. The registry records it as the cluster's process.
fn link_id(registry: &Core, name: &ClusterName) -> Option<ProcessId> {
    registry.get(name).filter(|record| record.backend == Backend::Ote && record.offline.is_none())?.process
}

impl Root {
    /// Serves plain clusters for the fleet's term. Without `is_insecure` it refuses their links.
    pub fn start(
        fleet: &Fleet,
        is_insecure: bool,
        remote_shim: Option<Arc<RemoteShim>>,
        budgets: &Arc<Budgets>,
    ) -> Self {
        let (links, children, added, managers, groups, reported) = Default::default();
        let (has_remote_shim, links_through) =
            (remote_shim.is_some(), Budget::per_owner("plain links through one child of the root", 1000));
        let root = Self(Arc::new(Shared {
            fleet: fleet.clone(),
            is_insecure,
            has_remote_shim,
            budgets: budgets.clone(),
            links,
            children,
            links_through,
            added,
            managers,
            groups,
            reported,
        }));
        fleet.dispatch.set_ote(Arc::new(root.clone()));
        let greeting = root.clone();
        fleet.dispatch.on(Kind::PLAIN_HELLO, move |_, parent, hello| {
            greeting.handle_hello(parent, hello.head.id, hello.read()?, hello.hold);
            Ok(())
        });
        let reporting = root.clone();
        fleet.dispatch.on(Kind::EDGE_REPORT, move |_, origin, report| {
            report
                .stream
                .into_iter()
                .for_each(|pipe| reporting.fleet.term.spawn(reporting.clone().read_edge_report(origin.clone(), pipe)));
            Ok(())
        });
        if let Some(remote_shim) = remote_shim {
            let root = root.clone();
            fleet.term.spawn(async move {
                loop {
                    // Its form was checked where it came in.
                    let _ = root.handle_edge_report(&ClusterName::root(), remote_shim.next_report().await.body);
                }
            });
        }
        root
    }

    fn link_of(&self, name: &ClusterName) -> Option<Arc<PlainLink>> {
        let id = link_id(&self.fleet.registry.read(), name)?;
        self.links.lock().get(&id).cloned()
    }

    fn is_held_by(&self, name: &ClusterName, link: &PlainLink) -> bool {
        link_id(&self.fleet.registry.read(), name) == Some(link.id)
    }

    /// The caller has checked that the report is from `cluster`.
    fn handle_edge_report(&self, cluster: &ClusterName, body: Bytes) -> Result<(), Reason> {
        let head = Head { cluster: cluster.to_string(), parent: "root".into(), ..Head::of(Command::EdgeReport) };
        let message = Message { head, body };
        for report in edge_reports(&message)? {
            self.take_reported_rows(cluster, report.resource_type, &report.body);
        }
        self.managers.lock().tell(message);
        Ok(())
    }

    /// Reads the report of an enrolled site's remote shim, and ends the stream cleanly to say that it has come.
    async fn read_edge_report(self, origin: ClusterName, pipe: Pipe) {
        let account = self.budgets.of_peer(origin.as_str());
        if let Ok(Ok(report)) = tokio::time::timeout(REPORT_DEADLINE, stream::read(&pipe, &account)).await {
            // The site has checked its form, and could do no better by sending it again.
            let _ = self.handle_edge_report(&origin, report.body);
            pipe.finish();
        }
    }
}
