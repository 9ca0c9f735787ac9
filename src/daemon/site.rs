//! Wires a site together: `edge` above, `cluster` below, and the shim between them.

use std::{net::SocketAddr, sync::Arc};

use futures::{FutureExt, future::OptionFuture};
use tokio::{net::TcpListener, sync::watch};

use super::{Context, Settings, Usage, in_own_task, logs};
use crate::{
    cluster::{self, TunnelServer},
    content::{self, Content},
    edge::{self, Edge},
    message::{Code, Reason},
    mirror::{self, Mirror},
    ote,
    reconciler::{self, Reconciler},
    services::{FromRoot, Services},
    shim::{Kube, inventory::Collector},
    site::{
        self,
        settings::{Configurable, OwnSettings, SettingsKeeper},
    },
    store::{DataDir, EmbeddedStore, SiteStore},
    text,
    tunnel::{self, SharedHeartbeat, transport::Dialer},
    upgrade,
};

pub async fn run(context: Context, mirror_listener: Option<TcpListener>) -> anyhow::Result<()> {
    let Context { settings, tunnel: listener, kube, registry, ready, stop, launched } = context;
    let store = open_store(&settings, kube.as_ref())?;
    let (budgets, ote_budgets) = (tunnel::Budgets::default(), ote::Budgets::new());
    let tunnel_metrics = tunnel::Metrics::register(&mut registry.lock(), &budgets);
    let cluster_metrics = cluster::Metrics::register(&mut registry.lock());
    let seal_metrics = edge::SealMetrics::register(&mut registry.lock());
    let bound = listener.as_ref().map(TcpListener::local_addr).transpose()?;
    let config = || edge_config(&settings, bound, tunnel_metrics.clone());
    let may_be_plain = settings.insecure && settings.token.is_none();
    let (config, second_config) = (config()?, config()?);
    let open = async {
        launched.restore_essentials(|path| !path.exists()).await;
        match Edge::open(config, store.clone()).await {
            Err(edge::OpenError::Store(error))
                if !error.is_transient() && launched.restore_essentials(|_| true).await =>
            {
                Edge::open(second_config, store.clone()).await
            }
            opened => opened,
        }
    };
    let opening = async {
        tokio::select! {
            opened = open => opened,
            () = edge::no_identity(&store), if may_be_plain => Err(edge::OpenError::NoToken),
        }
    };
    let Some(opened) = stop.run_until_cancelled(opening).await else { return Ok(()) };
    if may_be_plain && matches!(opened, Err(edge::OpenError::NoToken)) {
        return Box::pin(super::ote::run_site(Context {
            settings,
            tunnel: listener,
            kube,
            registry,
            ready,
            stop,
            launched,
        }))
        .await;
    }
    let mut edge = opened.map_err(|error| match &settings.absent_token_file {
        _ if !error.is_usage() => anyhow::Error::new(error),
        Some(file) => Usage(format!("the token file {} is missing or empty, and {error}", file.display())).into(),
        None => Usage(text::causes(&error)).into(),
    })?;
    tokio::spawn(stop.clone().run_until_cancelled_owned(publish_readiness(edge.status(), ready)));
    let (shim, remote_shim) = settings.shim(edge.name().clone(), kube, &ote_budgets);
    let cache =
        Content::open(&settings.data_dir, settings.cache_size, content::Metrics::register(&mut registry.lock()));
    let site::Upward { uplink, content, reports } = site::Upward::start(&edge, &shim, &cache);
    let own = OwnSettings {
        heartbeat_up: settings.heartbeat_is_given.then_some(settings.heartbeat),
        heartbeat_down: settings.heartbeat,
        log_level: settings.verbosity,
    };
    let (collector, heartbeat) =
        (Collector::start(&shim, &settings.inventory, None), SharedHeartbeat::from(own.heartbeat_down));
    let parts = Configurable {
        edge: edge.control(),
        heartbeat_down: heartbeat.clone(),
        collector: collector.clone(),
        content: content.clone(),
        set_log_level: logs::set_verbosity,
    };
    let keeper = SettingsKeeper::start(store.clone(), own, parts).await;
    let mirror = mirror_listener.map(|listener| {
        let (content, uplink, store, kube) = (content.clone(), uplink.clone(), store.clone(), shim.kube().cloned());
        Mirror::start(listener, mirror::Config { content, uplink, store, scratch_dir: settings.data_dir.clone(), kube })
    });
    let mirror = OptionFuture::from(mirror).await;
    let own = reconciler::OwnSite { data_dir: settings.data_dir.clone(), other_parent: edge.other_parent() };
    let from_root = FromRoot { uplink: uplink.clone(), content: content.clone() };
    let apps = reconciler::Config {
        deployer: shim.kube().cloned().map(|kube| reconciler::kubernetes(kube, Some(own))),
        source: Arc::new(from_root.clone()),
        images: mirror.clone().map(|mirror| Arc::new(mirror) as _),
        folder: store.folder(reconciler::FOLDER),
        link: edge.status(),
    };
    let services = Services::new(shim, store).with_collector(collector);
    let services = keeper.serve_root(services.with_content(content.clone()));
    let services = Reconciler::start(apps).await.serve_root(Mirror::serve_root(mirror, services));
    let services = upgrade::serve_root(&launched, from_root, services).await?;

    // Only now, as the mirror has pinned the images of apps again.
    cache.cache().trim();

    let Some(member) = stop.run_until_cancelled(edge.enrol()).await else { return Ok(()) };
    let server = listener.map(|listener| {
        TunnelServer::start(listener, member.clone(), heartbeat.clone(), tunnel_metrics)
            .with_foreign(ote::ChildAcceptor::new(settings.insecure, heartbeat, ote_budgets))
    });
    let (name, stopping) = (member.name().clone(), launched.clone());
    let goodbye = move |()| {
        let how = if stopping.is_restarting() { "restarts for an upgrade" } else { "was stopped" };
        Reason::new(Code::SHUTDOWN, format!("{name} {how}"))
    };
    let mut edge = edge::Driver::new(edge, member.clone(), services.clone(), &budgets, seal_metrics);
    edge.core.program = launched.program().map(Arc::new);
    remote_shim.into_iter().for_each(|remote_shim| remote_shim.report_to_root(uplink.reports.clone()));
    let (reports, content) = (Some(reports), Some(content));
    let config = cluster::Config { epochs: Vec::new(), metrics: cluster_metrics, budgets, reports, content };
    let cluster = cluster::Driver::new(server.as_ref(), member, config);
    in_own_task(site::run(edge, cluster, stop.cancelled_owned().map(goodbye))).await;
    // An upgrade has waited for the running task, and now keeps the next from starting.
    if !launched.is_restarting() {
        services.wind_down().await;
    }
    Ok(())
}

pub fn edge_config(
    settings: &Settings,
    listen: Option<SocketAddr>,
    metrics: tunnel::Metrics,
) -> Result<edge::Config, Usage> {
    Ok(edge::Config {
        name: settings.name.clone(),
        parents: settings.parents.clone(),
        token: settings.token.clone(),
        failover: settings.failover,
        heartbeat: settings.heartbeat_is_given.then_some(settings.heartbeat),
        listen,
        advertise: settings.advertise.clone(),
        dialer: Dialer::from_env().map_err(|error| Usage(error.to_string()))?.with_identify(ote::identify),
        metrics,
    })
}

fn open_store(settings: &Settings, kube: Option<&Kube>) -> anyhow::Result<SiteStore> {
    let folder = DataDir::open(&settings.data_dir)?;
    if EmbeddedStore::exists_in(folder.path()) {
        let folder = folder.path().display();
        return Err(Usage(format!("{folder} holds a root; give this site its own --data-dir")).into());
    }
    let store = SiteStore::new(folder);
    Ok(match kube.filter(|kube| kube.in_pod()) {
        Some(kube) => store.in_pod(kube.client(), kube.namespace()),
        None => store,
    })
}

async fn publish_readiness(mut status: watch::Receiver<Result<(), String>>, ready: watch::Sender<Result<(), String>>) {
    status.mark_changed();
    while status.changed().await.is_ok() {
        let _ = ready.send_replace(status.borrow_and_update().clone());
    }
}
