//! Accepts plain links: on an enrolled cluster's tunnel port, and on ports that take nothing else.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{io::AsyncWriteExt, net::TcpListener, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    bodies::Hello,
    budgets::Budgets,
    link::{Incoming, KeepAlive, stream},
};
use crate::{
    admission::{Budget, Owner, Permit},
    cluster::{Acceptor, ForeignAcceptor, HandshakeLimiter, RootClient, Upstream},
    message::{Code, Kind, Reason, codec},
    pipe::Pipe,
    tunnel::{
        SharedHeartbeat,
        transport::{self, Accepted, Upgrade},
    },
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(30);
/// Shorter than the handshake's deadline, so that the child is told why.
const ROOT_DEADLINE: Duration = Duration::from_secs(15);

/// Takes the plain children of an enrolled cluster. The root admits each, and its link is carried there as a stream.
pub struct ChildAcceptor {
    is_insecure: bool,
    heartbeat: SharedHeartbeat,
    budgets: Arc<Budgets>,
    /// Anyone may dial, so these two have an owner for each IP address.
    children: Budget,
    hellos: Budget,
}

impl ChildAcceptor {
    /// Without `is_insecure` it only tells each plain child why it is refused.
    pub fn new(is_insecure: bool, heartbeat: impl Into<SharedHeartbeat>, budgets: Arc<Budgets>) -> Self {
        let heartbeat = heartbeat.into();
        let children = Budget::new("plain children of this parent", 4096);
        Self { is_insecure, heartbeat, budgets, children, hellos: Budget::new("hellos that wait for the root", 16) }
    }

    /// Asks the root, which answers with the stream for the child's link.
    async fn admit(&self, hello: &Hello, from: SocketAddr, root: RootClient) -> Result<(Pipe, Permit), Reason> {
        let owner = Owner::peer(&from.ip().to_string());
        let permit = self.children.try_acquire(&owner, 1)?;
        let query = async {
            let queued = self.hellos.acquire(&owner, 1).await;
            root.query(Kind::PLAIN_HELLO, codec::encode(hello), Box::new(queued)).await
        };
        let silent =
            || Err(Reason::new(Code::NO_PATH, format!("the root gave no reply about {}; try again", hello.name)));
        let reply = timeout(ROOT_DEADLINE, query).await.ok().flatten().unwrap_or_else(silent)?;
        reply.read::<Result<(), Reason>>()??;
        let pipe =
            reply.stream.ok_or_else(|| Reason::new(Code::PROTOCOL, "the root's consent came without a stream"))?;
        Ok((pipe, permit))
    }

    async fn link(&self, incoming: Incoming, from: SocketAddr, root: RootClient) -> Result<(), Reason> {
        let admitted = async {
            let hello = incoming.hello()?;
            Ok((self.admit(&hello, from, root).await?, hello.name))
        };
        let ((pipe, permit), child) = match admitted.await {
            Ok(admitted) => admitted,
            Err(reason) => return Err(incoming.refuse(reason).await),
        };
        let account = self.budgets.of_peer(child.as_str());
        let link = incoming.accept(KeepAlive::of(self.heartbeat.get()), account.clone()).await?;
        tracing::info!(%child, %from, "a plain child connected");
        tokio::spawn(async move {
            let reason = link.splice(stream::start(pipe, account)).await;
            drop(permit);
            tracing::warn!(%child, code = reason.code.label(), %reason, "lost a plain child");
        });
        Ok(())
    }
}

impl ForeignAcceptor for ChildAcceptor {
    fn accept(&self, upgrade: Upgrade, from: SocketAddr, upstream: Upstream) -> BoxFuture<'_, Result<(), Reason>> {
        Box::pin(async move {
            let incoming = Incoming::new(upgrade).await?;
            let (code, text) = match upstream {
                _ if incoming.path() == "/controller" => {
                    (Code::FORBIDDEN, "/controller commands the fleet, so a root serves it only on --controller-listen")
                }
                _ if !self.is_insecure => (
                    Code::STRANGER,
                    "plain OTE-Stack links are refused: enrol this site with a token, or start its parent with \
                     --insecure",
                ),
                Upstream::Serving(root) => return self.link(incoming, from, root).await,
                Upstream::Redirect(leader) => {
                    incoming.redirect(&leader).await;
                    return Ok(());
                }
                Upstream::Unavailable => {
                    (Code::NOT_LEADER, "this cluster is starting or stopping, or is a root that does not lead")
                }
            };
            Err(incoming.refuse(Reason::new(code, text)).await)
        })
    }
}

/// Serves a port that takes only plain links, until the handle is dropped.
pub(super) fn listen<F: Future<Output = Result<(), Reason>> + Send>(
    listener: TcpListener,
    accept: impl Fn(Incoming, SocketAddr) -> F + Send + Sync + 'static,
) -> AbortOnDropHandle<()> {
    let (mut acceptor, accept) = (Acceptor::new(listener, HandshakeLimiter::default()), Arc::new(accept));
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let ((socket, from, mut permit), accept) = (acceptor.next().await, accept.clone());
            let handshake = async move {
                match transport::accept(socket).await? {
                    Accepted::Foreign(upgrade) => accept(Incoming::new(*upgrade).await?, from).await,
                    Accepted::Fleet(mut io) => {
                        // OTE-Stack answers TLS with 400 too, which makes an enrolled site run `identify`. The rest is
                        // read because a close with bytes unread would be a reset, which may discard the answer.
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
                        tracing::debug!(%from, %reason, "refused a caller");
                    },
                    () = permit.evicted() => {}
                }
            });
        }
    }))
}
