//! The tunnel's listener. It authenticates each caller, and hands members to the running [`Driver`](super::Driver). On a
//! root that follows, it sends them to the leader.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Acceptor, HandshakeLimiter, HandshakePermit,
    core::{NewChild, Query},
};
use crate::{
    channel::ClusterMessage,
    identity::{CertificateRequest, Issued, Member, now, tls},
    limits::KIB,
    message::{ClusterName, Code, Credential, Kind, Reason},
    net::Address,
    pipe::Hold,
    rate_limit::RateLimiter,
    tunnel::{
        self, Connection, HelloResponse, InboundHandshake, Side,
        transport::{self, Accepted, Dialer, Io, Upgrade},
    },
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
/// Shorter than the caller's own deadline, so that it hears why.
const RESPONSE_DEADLINE: Duration = Duration::from_secs(15);
const MAX_CERT_REQUEST_BYTES: usize = 2 * KIB;
/// Anyone may ask for a certificate, so only this many requests wait for the link up at once.
const MAX_QUEUED_CERT_REQUESTS: usize = 16;
/// Ends the chain of connections between two followers that for a moment each take the other for the leader.
const MAX_PROXIED: usize = 8192;

/// What a tunnel server does while no router runs behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Follow {
    #[default]
    Wait,
    Redirect(Address),
    Proxy(Address),
}

pub(super) enum Inbound {
    Child(NewChild, Box<Connection>),
    Query(Query),
}

/// Takes the websockets that do not carry the fleet's own protocol.
pub trait ForeignAcceptor: Send + Sync {
    /// Returns once the caller is linked or refused.
    fn accept(&self, upgrade: Upgrade, from: SocketAddr, upstream: Upstream) -> BoxFuture<'_, Result<(), Reason>>;
}

/// What this cluster can do for a caller now.
pub enum Upstream {
    Serving(RootClient),
    /// This root follows the leader at that address.
    Redirect(Address),
    Unavailable,
}

pub struct RootClient(mpsc::Sender<Inbound>);

impl RootClient {
    /// Sends the root a report, and returns the notice with the same id. `None` if the path to the root was lost.
    pub async fn query(&self, kind: Kind, payload: Bytes, hold: Hold) -> Option<Result<ClusterMessage, Reason>> {
        let (reply, replied) = oneshot::channel();
        self.0.send(Inbound::Query(Query { kind, payload, hold, reply })).await.ok()?;
        replied.await.ok()
    }
}

struct Shared {
    member: Member,
    tls: Arc<ServerConfig>,
    heartbeat: tunnel::SharedHeartbeat,
    metrics: tunnel::Metrics,
    handshake_limiter: HandshakeLimiter,
    router: Mutex<Option<mpsc::Sender<Inbound>>>,
    follow: watch::Sender<Follow>,
    cert_requests: Arc<Semaphore>,
    proxied: Semaphore,
    foreign: OnceLock<Box<dyn ForeignAcceptor>>,
    /// Strangers must not be able to fill the disk through the log.
    warnings: Mutex<RateLimiter<60>>,
}

/// Accepts connections until it is dropped.
pub struct TunnelServer {
    shared: Arc<Shared>,
    _accepting: AbortOnDropHandle<()>,
}

impl TunnelServer {
    pub fn start(
        listener: TcpListener,
        member: Member,
        heartbeat: impl Into<tunnel::SharedHeartbeat>,
        metrics: tunnel::Metrics,
    ) -> Self {
        let shared = Arc::new(Shared {
            tls: tls::tunnel_server(&member),
            member,
            heartbeat: heartbeat.into(),
            metrics,
            handshake_limiter: HandshakeLimiter::default(),
            router: Mutex::new(None),
            follow: watch::Sender::default(),
            cert_requests: Arc::new(Semaphore::new(MAX_QUEUED_CERT_REQUESTS)),
            proxied: Semaphore::new(MAX_PROXIED),
            foreign: OnceLock::new(),
            warnings: Mutex::default(),
        });
        Self { _accepting: AbortOnDropHandle::new(tokio::spawn(accept(listener, shared.clone()))), shared }
    }

    pub fn with_foreign(self, acceptor: impl ForeignAcceptor + 'static) -> Self {
        self.shared.foreign.get_or_init(|| Box::new(acceptor));
        self
    }

    /// A change ends the connections that were being carried to the old leader.
    pub fn follow(&self, follow: Follow) {
        self.shared.follow.send_if_modified(|current| std::mem::replace(current, follow.clone()) != follow);
    }

    /// A connection to this tunnel server in memory.
    #[cfg(feature = "bench")]
    pub fn pipe(&self) -> tokio::io::DuplexStream {
        let ((near, far), shared) = (tokio::io::duplex(64 * KIB), self.shared.clone());
        tokio::spawn(async move { shared.receive_member(Box::new(far), ([127, 0, 0, 1], 0).into()).await });
        near
    }

    /// Callers go to the receiver for as long as it is open.
    pub(super) fn open(&self) -> (mpsc::Receiver<Inbound>, tunnel::Metrics) {
        let (sender, receiver) = mpsc::channel(64);
        *self.shared.router.lock() = Some(sender);
        self.shared.handshake_limiter.expect_reconnects();
        self.follow(Follow::Wait);
        (receiver, self.shared.metrics.clone())
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut acceptor = Acceptor::new(listener, shared.handshake_limiter.clone());
    loop {
        let (socket, from, permit) = acceptor.next().await;
        tokio::spawn(shared.clone().receive(socket, from, permit));
    }
}

impl Shared {
    fn router(&self) -> Option<mpsc::Sender<Inbound>> {
        self.router.lock().clone().filter(|router| !router.is_closed())
    }

    fn note_refusal(&self, from: SocketAddr, name: Option<&ClusterName>, reason: &Reason) {
        self.metrics.handshake_failed(Side::Parent, reason.code);
        let (child, code) = (name.map(tracing::field::display), reason.code.label());
        // A load balancer's probe, and a child that looks for the leader, are routine.
        if !matches!(reason.code, Code::CONNECTION_LOST | Code::NOT_LEADER)
            && self.warnings.lock().take("refused callers", now())
        {
            tracing::warn!(child, %from, code, %reason, "refused a caller");
        } else {
            tracing::debug!(child, %from, code, %reason, "refused a caller");
        }
    }

    async fn receive(self: Arc<Self>, socket: TcpStream, from: SocketAddr, mut permit: HandshakePermit) {
        let mut follow = self.follow.subscribe();
        let following = follow.borrow_and_update().clone();
        if let (Follow::Proxy(leader), None) = (following, self.router()) {
            drop(permit);
            tokio::select! {
                _ = follow.changed() => {}
                proxied = self.proxy(socket, leader) => proxied.unwrap_or_else(|reason| self.note_refusal(from, None, &reason)),
            }
            return;
        }
        let reason = tokio::select! {
            result = timeout(HANDSHAKE_DEADLINE, Box::pin(self.shake_hands(socket, from))) => match result {
                Ok(Ok(())) => return,
                Ok(Err(reason)) => reason,
                Err(_) => Reason::new(Code::TIMEOUT, format!("its handshake took over {HANDSHAKE_DEADLINE:?}")),
            },
            () = permit.evicted() => Reason::new(Code::OVERLOADED, "too many handshakes are under way"),
        };
        self.note_refusal(from, None, &reason);
    }

    async fn proxy(&self, mut socket: TcpStream, leader: Address) -> Result<(), Reason> {
        let full = |_| Reason::new(Code::OVERLOADED, format!("this follower carries its limit of {MAX_PROXIED} links"));
        let _permit = self.proxied.try_acquire().map_err(full)?;
        let _ = socket.set_nodelay(true);
        let mut transport = Dialer::direct().connect(&leader.into()).await?;
        let ((mut from_child, mut to_child), (mut from_leader, mut to_leader)) =
            (socket.split(), io::split(&mut transport.io));
        let up = async {
            io::copy(&mut from_child, &mut to_leader).await?;
            to_leader.shutdown().await?;
            std::future::pending::<io::Result<()>>().await
        };
        // Only the leader can authenticate the caller. When it hangs up, a caller that stays must not keep its permit.
        tokio::select! {
            _ = up => {}
            _ = io::copy(&mut from_leader, &mut to_child) => {}
        }
        Ok(())
    }

    async fn shake_hands(&self, socket: TcpStream, from: SocketAddr) -> Result<(), Reason> {
        match transport::accept(socket).await? {
            Accepted::Fleet(io) => self.receive_member(io, from).await,
            Accepted::Foreign(upgrade) => self.receive_foreign(*upgrade, from).await,
        }
    }

    async fn receive_member(&self, io: Box<dyn Io>, from: SocketAddr) -> Result<(), Reason> {
        let caller = InboundHandshake::listen(io, self.tls.clone(), self.member.trust(), &self.metrics).await?;
        let following = self.follow.borrow().clone();
        let reply = match (caller.hello.agree(), self.router(), following) {
            (Err(reason), ..) => HelloResponse::Refused(reason),
            (_, None, Follow::Redirect(leader)) => HelloResponse::Redirect(leader),
            (_, None, _) if self.member.name().is_root() => HelloResponse::Refused(Reason::new(
                Code::NOT_LEADER,
                "this root does not lead, and knows of no leader yet",
            )),
            (_, None, _) => HelloResponse::Refused(Reason::new(Code::SHUTDOWN, "this cluster is starting or stopping")),
            (_, Some(router), _) => match (caller.hello.cert_request.clone(), self.authenticate(&caller)) {
                (Some(signed), _) => self
                    .request_certificate(signed, RootClient(router))
                    .await
                    .map_or_else(HelloResponse::Refused, HelloResponse::Issued),
                (None, Err(reason)) => HelloResponse::Refused(reason),
                (None, Ok(credential)) => {
                    let (name, serial) = (caller.name.clone(), caller.hello.serial);
                    let connection = Box::new(caller.welcome(self.heartbeat.get()).await?);
                    self.handshake_limiter.handle_success();
                    let _ = router.send(Inbound::Child(NewChild { name, credential, serial, from }, connection)).await;
                    return Ok(());
                }
            },
        };
        if let HelloResponse::Refused(reason) = &reply {
            self.note_refusal(from, Some(&caller.name), reason);
        }
        caller.dismiss(&reply).await;
        Ok(())
    }

    async fn receive_foreign(&self, upgrade: Upgrade, from: SocketAddr) -> Result<(), Reason> {
        let Some(acceptor) = self.foreign.get() else { return Err(upgrade.decline().await) };
        let upstream = match (self.router(), self.follow.borrow().clone()) {
            (Some(router), _) => Upstream::Serving(RootClient(router)),
            (None, Follow::Redirect(leader)) => Upstream::Redirect(leader),
            (None, _) => Upstream::Unavailable,
        };
        acceptor.accept(upgrade, from, upstream).await
    }

    fn authenticate(&self, caller: &InboundHandshake) -> Result<Credential, Reason> {
        let stranger = |fault: &str| {
            let text = format!("{} {fault}; start it with a token from `clustercontroller token create`", caller.name);
            Reason::new(Code::STRANGER, text)
        };
        let peer = caller.peer.clone().ok_or_else(|| stranger("is a stranger: it showed no certificate"))??;
        if peer.cluster_name()? != caller.name || caller.name.is_root() {
            return Err(stranger("is not the name of a site in its certificate"));
        }
        if caller.name == *self.member.name() {
            return Err(Reason::new(Code::LOOP, format!("{} cannot be its own parent; correct its -p", caller.name)));
        }
        self.member.trust().admit(&peer.name, &peer.credential)?;
        Ok(peer.credential)
    }

    async fn request_certificate(&self, signed: Bytes, root: RootClient) -> Result<Issued, Reason> {
        if signed.len() > MAX_CERT_REQUEST_BYTES {
            return Err(Reason::new(Code::TOO_LARGE, "the request for a certificate is too long"));
        }
        CertificateRequest::open(&signed)?;
        let asking = async {
            let hold = Box::new(self.cert_requests.clone().acquire_owned().await.ok()?);
            root.query(Kind::CERTIFICATE_REQUEST, signed, hold).await
        };
        let response = timeout(RESPONSE_DEADLINE, asking).await.ok().flatten().unwrap_or_else(|| {
            Err(Reason::new(Code::NO_PATH, format!("the root gave {} no reply; trying again", self.member.name())))
        });
        response?.read()?
    }
}
