//! One term of leadership: claim the store, serve the fleet, and close every link at the end.

use std::{pin::pin, sync::Arc};

use anyhow::ensure;
use tokio::sync::oneshot;
use tracing::{info, warn};

use super::{Leadership, Root, join, retry_while_store_is_down};
use crate::{
    api::Mode,
    channel::{LowerHalf, halves},
    cluster,
    daemon::in_own_task,
    election::LeaseGuard,
    fleet::{self, Fleet},
    message::{Code, Reason},
    ote,
};

impl Root {
    /// Returns once the process is stopping, `deposed` has ended, or the store has another writer.
    pub(super) async fn lead(&self, lease_guard: LeaseGuard, deposed: impl Future<Output = ()>) -> anyhow::Result<()> {
        let not_leader = || Reason::new(Code::NOT_LEADER, "this root no longer leads");
        let over = async {
            tokio::select! {
                () = self.stop.cancelled() => Reason::new(Code::SHUTDOWN, "the root is stopping"),
                () = deposed => not_leader(),
            }
        };
        let mut over = pin!(over);
        let (fleet, lower) = tokio::select! {
            biased;
            _ = &mut over => return Ok(()),
            started = retry_while_store_is_down(self.settings.store, &self.ready, || self.start_fleet(&lease_guard)) => started?,
        };
        if let Some(kube) = self.kube.as_ref().filter(|kube| self.serves_resources(kube.in_pod())) {
            ote::resources::start(&fleet, kube.client());
        }
        self.leading.set(1);
        let ote = ote::Root::start(&fleet, self.settings.insecure, self.remote_shim.clone(), &self.ote_budgets);
        self.api.serve(Mode::Lead(fleet.clone()));
        self.leadership.send_replace(Leadership::Leader(ote));
        self.ready.send_modify(|ready| *ready = Ok(()));
        info!(store = %self.store.place(), "leading");
        if self.keys.is_new() {
            fleet.term.spawn(join::show_once(fleet.clone(), self.settings.data_dir.clone(), self.advertise.clone()));
        }

        let (metrics, budgets) = (self.cluster_metrics.clone(), self.link_budgets.clone());
        let (epochs, content) = (fleet.registry.epochs(), Some(self.content.clone()));
        let config = cluster::Config { epochs, metrics, budgets, reports: None, content };
        let cluster = cluster::Driver::new(self.tunnel_server.as_ref(), self.keys.member(), config);
        // The fleet stops first, so that it does not record the closing of the links as the fault of each site.
        let (ending, ended) = oneshot::channel();
        let end = async {
            let reason = tokio::select! {
                reason = over => reason,
                () = self.store.fenced() => {
                    warn!("another process has written to the store, so this term ends");
                    not_leader()
                }
            };
            self.leading.set(0);
            self.api.serve(Mode::Wait);
            self.leadership.send_replace(Leadership::Unknown);
            self.ready.send_modify(|ready| *ready = Err(reason.to_string()));
            fleet.stop().await;
            let _ = ending.send(reason);
        };
        tokio::join!(in_own_task(cluster.run(lower, async move { ended.await.unwrap_or_else(|_| not_leader()) })), end);
        Ok(())
    }

    async fn start_fleet(&self, lease_guard: &LeaseGuard) -> anyhow::Result<(Fleet, LowerHalf)> {
        self.store.claim().await?;
        let stored = fleet::load_authority(&*self.store).await?.map(|authority| authority.fleet_id());
        ensure!(
            stored == Some(self.keys.authority().fleet_id()),
            "{} no longer holds the fleet that this root started with; `restore` that fleet, or give this root a new \
             --data-dir",
            self.store.place()
        );
        let (lease_guard, (upper, lower)) = (lease_guard.clone(), halves());
        let config = fleet::Config {
            store: self.store.clone(),
            keys: self.keys.clone(),
            local: self.local.clone().with_inventory(&self.settings.inventory, None),
            advertise: self.advertise.clone(),
            api_advertise: self.api_advertise.clone(),
            max_answer: self.settings.max_answer,
            content: self.content.clone(),
            spool_dir: self.settings.data_dir.clone(),
            link_budgets: self.link_budgets.clone(),
            leads: Arc::new(move || lease_guard.holds()),
            metrics: self.fleet_metrics.clone(),
            oidc: self.settings.oidc.clone(),
        };
        Ok((Fleet::start(config, upper).await?, lower))
    }

    /// A kubeconfig that was merely found may be any cluster that the user last worked with.
    fn serves_resources(&self, in_pod: bool) -> bool {
        in_pod || self.settings.kube_config.is_some() || self.settings.leader_election
    }
}
