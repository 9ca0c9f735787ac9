//! Wires a root together: its store and keys once, and a fleet for each term in which it leads.

mod follow;
mod join;
pub mod state;
mod term;

use std::{future::pending, sync::Arc, time::Duration};

use anyhow::bail;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use super::{Context, Settings, StoreKind, Usage, advertised};
use crate::{
    api,
    cluster::{self, TunnelServer},
    content::{self, Content},
    election::{Election, LeaseGuard, Standing},
    fleet::{self, AdminFile, Keys},
    message::ClusterName,
    net::Address,
    ote::{self, Leadership, RemoteShim},
    services::Services,
    shim::Kube,
    store::{DataDir, SiteStore, Store, StoreError},
    tunnel,
};

const RETRY: Duration = Duration::from_secs(1);

/// What outlives a term.
struct Root {
    settings: Settings,
    kube: Option<Kube>,
    store: Arc<dyn Store>,
    keys: Keys,
    local: Services,
    content: Content,
    tunnel_server: Option<TunnelServer>,
    api: api::Server,
    leadership: watch::Sender<Leadership>,
    remote_shim: Option<Arc<RemoteShim>>,
    link_budgets: tunnel::Budgets,
    ote_budgets: Arc<ote::Budgets>,
    advertise: Option<Address>,
    api_advertise: Address,
    fleet_metrics: fleet::Metrics,
    cluster_metrics: cluster::Metrics,
    leading: Gauge,
    ready: watch::Sender<Result<(), String>>,
    stop: CancellationToken,
}

pub async fn run(context: Context, api: TcpListener, controller: Option<TcpListener>) -> anyhow::Result<()> {
    let Context { settings, tunnel, kube, registry, ready, stop, .. } = context;
    let dir = DataDir::open(&settings.data_dir)?;
    let bound = tunnel.as_ref().map(TcpListener::local_addr).transpose()?;
    let advertise = bound.map(|bound| advertised(settings.advertise.as_ref(), bound));
    let api_advertise = advertised(settings.api_advertise.as_ref(), api.local_addr()?);

    let open = || open(&settings, &dir, kube.as_ref(), &api_advertise);
    let Some(opened) = stop.run_until_cancelled(retry_while_store_is_down(settings.store, &ready, open)).await else {
        return Ok(());
    };
    let (store, keys) = opened?;
    let maintained = keys.clone();
    let _maintain = AbortOnDropHandle::new(tokio::spawn(async move { maintained.maintain().await }));

    let leadership = watch::Sender::default();
    let _managers = controller.map(|listener| ote::serve_managers(listener, leadership.subscribe())).transpose()?;

    let api_names = [&settings.api_names[..], &[api_advertise.host().to_owned()]].concat();
    let api_cert = settings.api_cert.clone().map(api::PublicCertificate::follow).transpose().map_err(Usage)?;
    let root = {
        let registry = &mut *registry.lock();
        let (link_budgets, ote_budgets) = (tunnel::Budgets::default(), ote::Budgets::new());
        let (shim, remote_shim) = settings.shim(ClusterName::root(), kube.clone(), &ote_budgets);
        let tunnel_metrics = tunnel::Metrics::register(registry, &link_budgets);
        let leading = Gauge::default();
        registry.register("leader", "1 while this root leads, and else 0", leading.clone());
        let content = Content::open(dir.path(), settings.cache_size, content::Metrics::register(registry));
        content.cache().trim();
        Root {
            leading,
            local: Services::new(shim, SiteStore::new(dir.clone())),
            content,
            tunnel_server: tunnel.map(|tunnel| {
                TunnelServer::start(tunnel, keys.member(), settings.heartbeat, tunnel_metrics)
                    .with_foreign(ote::ChildAcceptor::new(settings.insecure, settings.heartbeat, ote_budgets.clone()))
            }),
            remote_shim,
            link_budgets,
            ote_budgets,
            leadership,
            api: api::Server::start(api, keys.clone(), api_names, api_cert, api::Metrics::register(registry)),
            fleet_metrics: fleet::Metrics::register(registry),
            cluster_metrics: cluster::Metrics::register(registry),
            settings,
            kube,
            store,
            keys,
            advertise,
            api_advertise,
            ready,
            stop,
        }
    };
    let outcome = match root.kube.as_ref().filter(|_| root.settings.leader_election) {
        Some(kube) => {
            let election = root.start_election(kube, &dir);
            let outcome = root.compete(&election).await;
            election.release().await;
            outcome
        }
        None => root.lead_alone().await,
    };
    // After the release, so that a slow task does not hold up the next leader.
    root.local.wind_down().await;
    outcome
}

async fn open(
    settings: &Settings,
    dir: &DataDir,
    kube: Option<&Kube>,
    api_advertise: &Address,
) -> anyhow::Result<(Arc<dyn Store>, Keys)> {
    let store = state::open_to_run(settings, dir, kube).await?;
    let admin_file = AdminFile { data_dir: dir.clone(), address: api_advertise.clone() };
    let keys = Keys::open(store.clone(), settings.cert_ttl, Some(admin_file)).await?;
    state::remember(dir, settings.store, &keys.authority(), Some(api_advertise.clone())).await?;
    Ok((store, keys))
}

/// Repeats `step` for as long as the store is out of reach or full, and says what it waits for. A file that
/// cannot be read will not get better by itself.
async fn retry_while_store_is_down<T, F: Future<Output = anyhow::Result<T>>>(
    kind: StoreKind,
    ready: &watch::Sender<Result<(), String>>,
    step: impl Fn() -> F,
) -> anyhow::Result<T> {
    let passes = |error: &StoreError| match kind {
        StoreKind::Embedded => matches!(error, StoreError::Full { .. }),
        StoreKind::Kubernetes => error.is_transient(),
    };
    let mut waited = false;
    loop {
        match step().await {
            Err(error) if error.downcast_ref().is_some_and(passes) => {
                if !std::mem::replace(&mut waited, true) {
                    warn!(cause = %error, "waiting for the store");
                }
                ready.send_modify(|ready| *ready = Err(format!("waiting for the store: {error}")));
                tokio::time::sleep(RETRY).await;
            }
            Ok(value) if waited => {
                info!("reached the store");
                return Ok(value);
            }
            outcome => return outcome,
        }
    }
}

impl Root {
    async fn lead_alone(&self) -> anyhow::Result<()> {
        self.lead(LeaseGuard::permanent(), pending()).await?;
        if !self.stop.is_cancelled() {
            bail!(
                "another root, or a restore, has taken over {}; run roots that share a store with --leader-election",
                self.store.place()
            );
        }
        Ok(())
    }

    async fn compete(&self, election: &Election) -> anyhow::Result<()> {
        let mut standing = election.standing();
        while !self.stop.is_cancelled() {
            let current = standing.borrow_and_update().clone();
            self.follow(&current);
            let Standing::Leading(lease_guard) = current else {
                self.stop.run_until_cancelled(standing.changed()).await.transpose()?;
                continue;
            };
            self.lead(lease_guard, async { drop(standing.changed().await) }).await?;
            // A root that was fenced while it holds the lock claims the store again, but not in a tight loop.
            if standing.borrow().is_leading() {
                self.stop.run_until_cancelled(tokio::time::sleep(RETRY)).await;
            }
        }
        Ok(())
    }
}
