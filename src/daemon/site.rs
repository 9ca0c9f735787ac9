//! Wires a site together: `edge` above, `cluster` below, and the shim between them.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::{mpsc, watch};

use super::{Context, Settings, Usage, apart, plain};
use crate::{
    channel,
    cluster::{self, TunnelServer},
    edge::{self, Edge},
    message::{Code, Reason},
    services::Services,
    shim::Kube,
    store::{DataDir, EmbeddedStore, SiteStore},
    text,
    tunnel::{self, carrier::Dialer},
};

pub async fn run(context: Context) -> anyhow::Result<()> {
    let Context { settings, tunnel: listener, kube, registry, ready, stop } = context;
    let store = open_store(&settings, kube.as_ref())?;
    let tunnel_metrics = tunnel::Metrics::register(&mut registry.lock());
    let cluster_metrics = cluster::Metrics::register(&mut registry.lock());
    let config = edge::Config {
        name: settings.name.clone(),
        parents: settings.parents.clone(),
        token: settings.token.clone(),
        failover: settings.failover,
        heartbeat: settings.heartbeat_is_given.then_some(settings.heartbeat),
        listen: listener.as_ref().map(|listener| listener.local_addr()).transpose()?,
        advertise: settings.advertise.clone(),
        dialer: Dialer::from_env().map_err(|error| Usage(error.to_string()))?,
        metrics: tunnel_metrics.clone(),
    };
    let may_be_plain = settings.insecure && settings.token.is_none();
    let opening = async {
        tokio::select! {
            opened = Edge::open(config, store.clone()) => opened,
            () = edge::plain::no_identity(&store), if may_be_plain => Err(edge::OpenError::NoToken),
        }
    };
    let Some(opened) = stop.run_until_cancelled(opening).await else { return Ok(()) };
    if may_be_plain && matches!(opened, Err(edge::OpenError::NoToken)) {
        return Box::pin(plain::run_site(Context { settings, tunnel: listener, kube, registry, ready, stop })).await;
    }
    let mut edge = opened.map_err(|error| match &settings.absent_token_file {
        _ if !error.is_usage() => anyhow::Error::new(error),
        Some(file) => Usage(format!("the token file {} is missing or empty, and {error}", file.display())).into(),
        None => Usage(text::causes(&error)).into(),
    })?;
    tokio::spawn(stop.clone().run_until_cancelled_owned(mirror(edge.status(), ready)));
    let local = Services::new(settings.shim(edge.name().clone(), kube), store).with_inventory(&settings.inventory);

    let Some(member) = stop.run_until_cancelled(edge.enrol()).await else { return Ok(()) };
    let tunnel_server = listener.map(|listener| {
        Arc::new(
            TunnelServer::start(listener, member.clone(), settings.heartbeat, tunnel_metrics)
                .insecure(settings.insecure),
        )
    });
    let (upper, lower) = channel::halves();
    let goodbye = Reason::new(Code::SHUTDOWN, format!("{} was stopped", member.name()));
    let stopping = stop.clone().cancelled_owned().map(|()| goodbye);
    let reports = local.shim().remote().map(|remote| {
        let (up, reports) = mpsc::channel(1);
        tokio::spawn(plain::report(remote.clone(), member.name().clone(), up));
        reports
    });
    let config = cluster::Config { epochs: Vec::new(), metrics: cluster_metrics, reports };
    let (open, parent) = (tunnel_server.clone(), member.clone());
    tokio::join!(
        apart(async move { cluster::run(open.as_deref(), parent, config, lower, stopping).await }),
        apart(edge.run(member, local.clone(), upper, stop.clone())),
    );
    local.wind_down().await;
    Ok(())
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

async fn mirror(mut status: watch::Receiver<Result<(), String>>, ready: watch::Sender<Result<(), String>>) {
    status.mark_changed();
    while status.changed().await.is_ok() {
        let _ = ready.send_replace(status.borrow_and_update().clone());
    }
}
