//! Wires what speaks OTE-Stack's plain protocol: a site that is not enrolled, `/controller`, and both sides of `-r`.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{
    io::AsyncWriteExt,
    net::TcpListener,
    sync::{mpsc, watch},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{Context, LogFormat, StopSignals, Usage, logs};
use crate::{
    channel::ClusterMessage,
    cluster::{Acceptor, HandshakeLimiter},
    edge::plain::{self, Children, Site},
    fleet::Fleet,
    message::{ClusterName, Code, Kind, Reason, Route},
    net::{Address, ListenAddress},
    ote::{Call, Command, Pulse, trunk},
    pipe::Pipe,
    shim::{self, Kube, Remote, Responder, Shim},
    tunnel::carrier::{self, Accepted, Dialer, ParentAddress},
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

type Receiving = BoxFuture<'static, Result<(), Reason>>;

/// Hands each call for a plain link to `receive`, until it is dropped.
fn listen(
    listener: TcpListener,
    receive: impl Fn(Call, SocketAddr) -> Receiving + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    let (mut acceptor, receive) = (Acceptor::new(listener, HandshakeLimiter::default()), Arc::new(receive));
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let ((socket, from, mut permit), receive) = (acceptor.next().await, receive.clone());
            let handshake = async move {
                match carrier::accept(socket).await? {
                    Accepted::Plain(call) => receive(*call, from).await,
                    Accepted::Fleet(mut io) => {
                        // OTE-Stack answers TLS so too, and the caller then asks what this port is. Its hello is read
                        // to the end, as a close with bytes unread would be a reset, which may discard the answer.
                        let _ = io.write_all(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n").await;
                        let _ = io.shutdown().await;
                        let _ = tokio::io::copy(&mut io, &mut tokio::io::sink()).await;
                        Err(Reason::new(Code::TLS, "this port takes only plain links"))
                    }
                }
            };
            tokio::spawn(async move {
                tokio::select! {
                    ended = timeout(HANDSHAKE_DEADLINE, handshake) => if let Ok(Err(reason)) = ended {
                        debug!(%from, %reason, "refused a caller");
                    },
                    () = permit.evicted() => {}
                }
            });
        }
    }))
}

/// Runs a site that has no certificate and no token.
pub(super) async fn run_site(context: Context) -> anyhow::Result<()> {
    let Context { settings, tunnel, kube, ready, stop, .. } = context;
    let name = plain::name(settings.name.clone()).map_err(|error| Usage(error.to_string()))?;
    if let Some(url) = settings.parents.iter().find(|parent| matches!(parent, ParentAddress::Ingress { .. })) {
        return Err(Usage(format!("a plain link cannot pass the ingress {url}; give HOST:PORT, or a token")).into());
    }
    warn!(cluster = %name, "not enrolled, so its links are plain: neither encrypted nor authenticated");
    if let Some(file) = &settings.absent_token_file {
        warn!(file = %file.display(), "the token file is missing or empty; to enrol, put a token there and restart");
    }
    // OTE-Stack's parent insists on an address, even from a site that takes no children.
    let bound = tunnel.as_ref().map(TcpListener::local_addr).transpose()?;
    let address =
        bound.map_or(":0".to_owned(), |bound| super::advertised(settings.advertise.as_ref(), bound).to_string());
    let children = Children::new(name.clone(), settings.heartbeat);
    let receiver = children.clone();
    let _listening = tunnel.map(|listener| listen(listener, move |call, _| Box::pin(receiver.clone().receive(call))));
    let site = Site {
        shim: settings.shim(name, kube),
        parents: settings.parents.clone(),
        failover: settings.failover,
        heartbeat: settings.heartbeat,
        listen: address,
        dialer: Dialer::from_env().map_err(|error| Usage(error.to_string()))?,
        children,
    };
    stop.run_until_cancelled(Box::pin(site.run(&ready))).await;
    Ok(())
}

/// Sends a remote shim's edge reports to the root, in order, each until the root has it.
pub(super) async fn report(remote: Remote, name: ClusterName, up: mpsc::Sender<ClusterMessage>) {
    loop {
        let (report, mut pause) = (remote.next_report().await, Duration::from_millis(250));
        loop {
            let (near, far) = Pipe::pair();
            trunk::write(&near, report.clone());
            near.finish();
            let message = ClusterMessage::new(Kind::EDGE_REPORT, 0, Route::Report(name.clone()), &());
            if up.send(ClusterMessage { stream: Some(far), ..message }).await.is_err() {
                return;
            }
            if near.recv().await.is_ok() {
                break;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// What a root does with a controller manager.
#[derive(Clone, Default)]
pub(super) enum Managing {
    #[default]
    Wait,
    Lead(Fleet),
    /// The leader's tunnel address.
    Follow(Address),
}

/// Serves `/controller`. A follower redirects to the same port on the leader's host.
pub(super) fn serve_managers(
    listener: TcpListener,
    managing: watch::Receiver<Managing>,
) -> std::io::Result<AbortOnDropHandle<()>> {
    let port = listener.local_addr()?.port();
    Ok(listen(listener, move |call, from| {
        let managing = managing.borrow().clone();
        Box::pin(async move {
            let own_ip = call.stream.local_addr().ok().map(|own| own.ip().to_canonical().to_string());
            let elsewhere = |leader: &Address| {
                let host = leader.to_string().rsplit_once(':')?.0.to_owned();
                Address::with_default_port(&host, port).ok().filter(|_| own_ip.as_deref() != Some(leader.host()))
            };
            let refusal = match managing {
                _ if call.path() != "/controller" => Reason::new(Code::HELLO, "this port serves only /controller"),
                Managing::Lead(fleet) => {
                    return call.accept(Pulse::PATIENT).await.map(|it| fleet.serve_manager(it, from));
                }
                Managing::Follow(leader) if let Some(leader) = elsewhere(&leader) => {
                    call.redirect(&leader).await;
                    return Ok(());
                }
                _ => Reason::new(Code::NOT_LEADER, "this root does not lead"),
            };
            Err(call.refuse(refusal).await)
        })
    }))
}

/// Runs the server side of `-r` until a signal stops it.
pub async fn run_shim(
    address: &ListenAddress,
    kube: Kube,
    helm: Option<Address>,
    verbosity: u32,
    warnings: Vec<String>,
) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let listener = address
        .bind()
        .map_err(|error| anyhow::anyhow!("cannot listen on {address}: {error}; give --listen another address"))?;
    logs::start(LogFormat::Text, verbosity);
    for warning in warnings {
        warn!("{warning}");
    }
    let bound = listener.local_addr()?;
    info!(listener = %"shim", address = %bound, "listening");
    if !bound.ip().is_loopback() {
        warn!("anyone who reaches this port acts with the kubeconfig's credentials; keep it behind a firewall");
    }
    let exposed: std::collections::BTreeMap<_, _> = helm.map(|helm| ("helm".to_owned(), helm)).into_iter().collect();
    let _listening = listen(listener, move |call, from| {
        let (kube, exposed) = (Some(kube.clone()), exposed.clone());
        Box::pin(async move {
            let Some(name) = call.path().strip_prefix("/clustercontroller/").and_then(|name| name.parse().ok()) else {
                return Err(call.refuse(Reason::new(Code::HELLO, "a controller dials /clustercontroller/NAME")).await);
            };
            let mut link = call.accept(Pulse::PATIENT).await?;
            info!(cluster = %name, %from, "a controller connected");
            let shim = Shim::new(shim::Config { name, kube, exposed, max_answer: u64::MAX });
            let mut responder = Responder::new(shim, link.outbox().clone());
            tokio::spawn(async move {
                let reason = loop {
                    let started = link.recv().await.and_then(|message| match message.head.command() {
                        Command::ControlReq | Command::ControlMultiReq => responder.start(&message),
                        _ => Ok(()),
                    });
                    if let Err(reason) = started {
                        break reason;
                    }
                };
                warn!(%from, code = reason.code.label(), %reason, "lost a controller");
                link.close(reason);
            });
            Ok(())
        })
    });
    let signal = signals.next().await;
    info!(%signal, "stopping");
    Ok(())
}
