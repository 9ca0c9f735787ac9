//! Accepts operators' connections: serves them as the leader, and redirects or carries them as a follower.
//!
//! A connection belongs to the mode that it arrived in. Only an authenticated user's may outlast one call.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use futures::future::{Either, ready};
use hyper::{body::Incoming, server::conn::http1};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{ServerConfig, server::Accepted};
use tokio::{
    io::AsyncWriteExt,
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{Semaphore, SemaphorePermit, watch},
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::server::StartHandshake;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tower::ServiceExt;

use super::{
    Metrics,
    dashboard::{Guest, Sessions},
    gateway::{self, ClusterConnection},
    hello::{self, Hello},
    revocable::{GRACE, Revocable, long_ended},
    router::{Desk, Visitor, router},
    socket::{Socket, Tether, tune},
};
use crate::{
    admission::Permit,
    cluster::{HandshakeLimiter, HandshakePermit},
    fleet::{Fleet, Keys, Refusal, Refused},
    identity::{Peer, tls},
    limits::{KIB, MAX_HEADERS},
    net::Address,
    pipe::splice,
    tunnel::{ReadAhead, TLS_BUFFER_BYTES, carrier::Io},
};

const STRANGER_DEADLINE: Duration = Duration::from_secs(30);
const STRANGER_BYTES: usize = 64 * KIB;
/// How long a user's connection waits for its next call.
const IDLE_DEADLINE: Duration = Duration::from_secs(120);
const CARRIED_CONNECTIONS: usize = 8192;
const LEADER_DEADLINE: Duration = Duration::from_secs(5);
/// After a failed accept, which mostly means that no file descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub enum Mode {
    /// No root leads.
    Wait,
    Lead(Fleet),
    Redirect(Address),
    Proxy(Address),
}

/// Accepts connections until it is dropped.
pub struct Server {
    mode: watch::Sender<Mode>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    keys: Keys,
    router: Router,
    mode: watch::Receiver<Mode>,
    carried: Semaphore,
    sessions: Arc<Sessions>,
}

impl Server {
    /// Its certificate names `hosts`, and those that this machine is known to have.
    pub fn start(listener: TcpListener, keys: Keys, mut hosts: Vec<String>, metrics: Metrics) -> Self {
        let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
        hosts.extend(["localhost", "127.0.0.1", "::1", &machine].map(str::to_owned));
        hosts.extend(listener.local_addr().ok().filter(|it| !it.ip().is_unspecified()).map(|it| it.ip().to_string()));
        hosts.sort();
        hosts.dedup();
        let (mode, watched) = watch::channel(Mode::Wait);
        let carried = Semaphore::new(CARRIED_CONNECTIONS);
        let (router, sessions) = (router(&metrics), Arc::default());
        let shared = Arc::new(Shared { keys, router, mode: watched, carried, sessions });
        Self { mode, _task: AbortOnDropHandle::new(tokio::spawn(accept(listener, hosts, shared))) }
    }

    pub fn serve(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn accept(listener: TcpListener, hosts: Vec<String>, shared: Arc<Shared>) {
    let certify = || {
        let (key, chain) = shared.keys.authority().issue_api(&hosts);
        tls::api_server(&key, &chain)
    };
    let mut authority = shared.keys.changes();
    let (mut tls, handshake_limiter, mut failing) = (certify(), HandshakeLimiter::default(), false);
    loop {
        let accepted = listener.accept().await;
        let was_failing = std::mem::replace(&mut failing, accepted.is_err());
        let (socket, from) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "the operator API cannot accept connections");
                }
                handshake_limiter.evict();
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        if authority.has_changed().unwrap_or(false) {
            authority.mark_unchanged();
            tls = certify();
        }
        tune(&socket);
        let from = SocketAddr::new(from.ip().to_canonical(), from.port());
        tokio::spawn(shared.clone().visit(socket, from, tls.clone(), handshake_limiter.enter(from.ip())));
    }
}

/// One direction of a carried connection. Its end may be a half-close, so it stays to watch over the other.
async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    ended: &CancellationToken,
    other_ended: &CancellationToken,
) -> std::io::Result<()> {
    tokio::io::copy(&mut from, &mut to).await?;
    to.shutdown().await?;
    ended.cancel();
    splice::watch_half_closed(from.as_ref(), other_ended).await
}

async fn while_permitted<T>(
    permit: &mut HandshakePermit,
    deadline: Instant,
    work: impl Future<Output = T>,
) -> Option<T> {
    tokio::select! {
        done = timeout_at(deadline, work) => done.ok(),
        () = permit.evicted() => None,
    }
}

impl Shared {
    async fn visit(
        self: Arc<Self>,
        mut socket: TcpStream,
        from: SocketAddr,
        tls: Arc<ServerConfig>,
        mut permit: HandshakePermit,
    ) {
        let deadline = Instant::now() + STRANGER_DEADLINE;
        let hello = while_permitted(&mut permit, deadline, Box::pin(hello::read(&mut socket, STRANGER_BYTES))).await;
        let Some(Some(Hello { accepted, bytes })) = hello else { return };
        let cluster = accepted.client_hello().server_name().and_then(ClusterConnection::new);
        let mode = self.mode.borrow().clone();
        let desk = match mode {
            Mode::Lead(fleet) => Desk::Fleet(fleet),
            Mode::Wait => Desk::Closed(Refused::NotLeader.because(
                "no root leads at the moment; try again in a few seconds, and see the roots' logs if it lasts",
            )),
            Mode::Redirect(leader) if cluster.is_none() => Desk::Redirect(leader),
            // `kubectl proxy` would hand a redirect to its own client, which has no credentials to follow it with.
            Mode::Redirect(leader) | Mode::Proxy(leader) => match self.reach(&leader, &bytes).await {
                Ok((upstream, _room)) => {
                    drop((accepted, bytes));
                    return self.carry(socket, upstream, &leader, permit).await;
                }
                Err(refusal) => Desk::Closed(refusal),
            },
        };
        drop(bytes);

        let greeted = while_permitted(&mut permit, deadline, Box::pin(self.greet(socket, accepted, tls))).await;
        let Some(Some((socket, stream, peer))) = greeted else { return };
        let (guest, mut welcomed) = watch::channel(None);
        let mut visitor = Visitor { desk, from, peer, cluster, sessions: self.sessions.clone(), guest };
        let mut builder = http1::Builder::new();
        // More than a request may have, so that the gateway's refusal can name that limit.
        builder.timer(TokioTimer::new()).max_headers(2 * MAX_HEADERS);
        if let (Desk::Fleet(fleet), Ok(peer)) = (&visitor.desk, &visitor.peer)
            && let Ok((caller, session)) = fleet.authenticate(peer)
        {
            match fleet.budgets().connections.try_acquire(&caller.owner(), 1) {
                Ok(share) => {
                    drop(permit);
                    builder.header_read_timeout(IDLE_DEADLINE);
                    let (stream, tether) = (Revocable::new(stream, &session, share), socket.tether(&session));
                    let served = async {
                        self.serve(&builder, Box::new(stream), visitor, Some(tether)).await;
                        socket.linger().await;
                    };
                    return tokio::select! {
                        () = served => {}
                        () = long_ended(session) => {}
                    };
                }
                Err(full) => visitor.desk = Desk::Closed(full.into()),
            }
        }
        builder.keep_alive(false).max_buf_size(STRANGER_BYTES);
        let fleet = if let Desk::Fleet(fleet) = &visitor.desk { Some(fleet.clone()) } else { None };
        let mut served = Box::pin(async {
            // A stranger is not owed the effort.
            let is_known = visitor.peer.is_ok();
            self.serve(&builder, stream, visitor, None).await;
            if is_known {
                socket.linger().await;
            }
        });
        let (_share, guest, rights) = tokio::select! {
            _ = while_permitted(&mut permit, deadline, &mut served) => return,
            Some(welcome) = self.welcome(fleet, &mut welcomed) => welcome,
        };
        drop(permit);
        tokio::select! {
            () = served => {}
            () = long_ended(rights) => {}
            () = async { guest.gone().await; tokio::time::sleep(GRACE).await } => {}
        }
    }

    /// A browser has no certificate, and is known only once its one call has shown a session.
    async fn welcome(
        &self,
        fleet: Option<Fleet>,
        welcomed: &mut watch::Receiver<Option<Guest>>,
    ) -> Option<(Permit, Guest, CancellationToken)> {
        let guest = welcomed.wait_for(Option::is_some).await.ok()?.clone()?;
        let fleet = fleet?;
        let (caller, rights) = fleet.authenticate(&guest.peer).ok()?;
        Some((fleet.budgets().connections.try_acquire(&caller.owner(), 1).ok()?, guest, rights))
    }

    /// The rest of the TLS handshake, and whose certificate it showed.
    async fn greet(
        &self,
        socket: TcpStream,
        hello: Accepted,
        tls: Arc<ServerConfig>,
    ) -> Option<(Socket, Box<dyn Io>, Result<Peer, Refusal>)> {
        let socket = Socket::new(socket);
        let stream = StartHandshake::from_parts(hello, ReadAhead::new(socket.clone())).into_stream(tls).await;
        let mut stream = stream.inspect_err(|error| tracing::debug!(%error, "an API handshake failed")).ok()?;
        stream.get_mut().1.set_buffer_limit(TLS_BUFFER_BYTES);
        let remedy =
            "use admin.kubeconfig from the root's data folder, or credentials from `clustercontroller user add`";
        let peer = match stream.get_ref().1.peer_certificates() {
            Some(chain) => {
                self.keys.member().trust().identify(chain).map_err(|_| "the certificate is not from this fleet")
            }
            None => Err("the call shows no client certificate"),
        };
        let peer = peer.map_err(|cause| Refused::Unauthenticated.because(format!("{cause}; {remedy}")));
        Some((socket, Box::new(stream), peer))
    }

    async fn serve(&self, builder: &http1::Builder, io: Box<dyn Io>, visitor: Visitor, tether: Option<Tether>) {
        let (router, visitor) = (self.router.clone(), Arc::new(visitor));
        let service = hyper::service::service_fn(move |mut request: http::Request<Incoming>| {
            request.extensions_mut().insert(visitor.clone());
            if let Some(tether) = &tether {
                request.extensions_mut().insert(tether.clone());
            }
            if let Some(cluster) = &visitor.cluster
                && let Err(error) = cluster.add_prefix(visitor.fleet_if_known(), &mut request)
            {
                let text = format!("the request's target cannot be used: {error}; ask for a path of up to 63 KiB");
                return Either::Left(ready(Ok(gateway::status("", 400, &text))));
            }
            Either::Right(router.clone().oneshot(request))
        });
        if let Err(error) = builder.serve_connection(TokioIo::new(io), service).with_upgrades().await {
            tracing::debug!(%error, "an API connection broke");
        }
    }

    /// Connects to the leader, and passes on what the client has sent so far.
    async fn reach(&self, leader: &Address, hello: &[u8]) -> Result<(TcpStream, SemaphorePermit<'_>), Refusal> {
        let room = self.carried.try_acquire().map_err(|_| {
            Refused::Overloaded
                .because(format!("this root carries {CARRIED_CONNECTIONS} connections; ask {leader} directly"))
        })?;
        let connect = async {
            let mut upstream = TcpStream::connect((leader.host(), leader.port())).await?;
            tune(&upstream);
            upstream.write_all(hello).await.map(|()| upstream)
        };
        let upstream =
            timeout(LEADER_DEADLINE, connect).await.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
                let text =
                    format!("this root cannot reach the leader at {leader} ({error}); try again in a few seconds");
                Refused::NotLeader.because(text)
            })?;
        Ok((upstream, room))
    }

    /// Carries the connection to the leader, which ends its TLS, for as long as that one leads.
    async fn carry(&self, mut socket: TcpStream, mut upstream: TcpStream, leader: &Address, permit: HandshakePermit) {
        let (mut mode, sit_down) = (self.mode.clone(), permit.leave());
        let ((from_client, to_client), (from_leader, to_leader)) = (socket.split(), upstream.split());
        let (sent, received) = (CancellationToken::new(), CancellationToken::new());
        let (up, down) =
            (pass(from_client, to_leader, &sent, &received), pass(from_leader, to_client, &received, &sent));
        tokio::select! {
            _ = futures::future::try_join(up, down) => {}
            // The leader's end is a half-close, or how it got rid of a stranger, who must not keep a place by staying.
            () = async { received.cancelled().await; sit_down().evicted().await } => {}
            _ = mode.wait_for(|mode| !matches!(mode, Mode::Proxy(current) | Mode::Redirect(current) if current == leader)) => {}
        }
    }
}
