//! Opens a connection to a destination: TCP, then a proxy and TLS where its kubeconfig has them, under one deadline.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Uri, uri::Scheme};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::{
    client::{
        legacy::connect::{
            Connected, Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Intercept,
    },
    rt::TokioIo,
};
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use crate::{
    identity::external::{self, ServerKind, TlsClient},
    net::proxy::Proxy,
    text,
};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds a destination that vanished under a quiet watch, which no deadline here would.
const KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Connector {
    /// For `https` URIs, and for an `https` proxy, which kubectl checks against the same authorities.
    pub tls: Option<TlsClient>,
    /// The name to expect in the certificate, in place of the URI's host.
    pub server_name: Option<ServerName<'static>>,
    pub proxy: Option<Via>,
}

#[derive(Clone)]
pub enum Via {
    Http(Proxy),
    Socks(Intercept),
}

/// Tries each address of the URI's host in turn, sharing `timeout` among them.
pub async fn tcp(uri: Uri, timeout: Duration) -> Result<TcpStream, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(timeout));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    within(timeout, async { Ok(tcp.oneshot(uri).await?.into_inner()) }).await
}

async fn within<T>(timeout: Duration, connect: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    let late = |_| Err(format!("the connect timed out after {}", humantime::format_duration(timeout)).into());
    tokio::time::timeout(timeout, connect).await.unwrap_or_else(late)
}

impl Connector {
    async fn connect(self, uri: Uri) -> Result<Stream, BoxError> {
        let stream = match &self.proxy {
            None => Stream(Box::new(TokioIo::new(tcp(uri.clone(), CONNECT_TIMEOUT).await?))),
            Some(proxy) => through(proxy, Self { tls: self.tls.clone(), ..Self::default() }, uri.clone()).await?,
        };
        let Some(tls) = self.tls.filter(|_| uri.scheme() == Some(&Scheme::HTTPS)) else { return Ok(stream) };
        let name = match self.server_name {
            Some(name) => name,
            None => uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned().try_into()?,
        };
        let secured = tls.connect(name, TokioIo::new(stream)).await.map_err(|error| format!("TLS failed: {error}"))?;
        Ok(Stream(Box::new(TokioIo::new(secured))))
    }
}

async fn through(proxy: &Via, direct: Connector, uri: Uri) -> Result<Stream, BoxError> {
    match proxy {
        Via::Http(proxy) => {
            let mut tunnel = Tunnel::new(proxy.to_string().parse()?, direct);
            if let Some(authorization) = proxy.authorization() {
                tunnel = tunnel.with_auth(authorization.try_into()?);
            }
            tunnel.call(uri).await.map_err(|error| format!("the proxy {proxy}: {}", text::causes(&error)).into())
        }
        Via::Socks(proxy) => {
            let mut socks = SocksV5::new(proxy.uri().clone(), direct);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.to_owned(), password.to_owned());
            }
            socks.call(uri).await.map_err(|error| format!("the proxy {}: {error}", proxy.uri()).into())
        }
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Stream, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(within(CONNECT_TIMEOUT, self.clone().connect(uri)))
    }
}

trait Io: Read + Write + Send + Unpin {}

impl<T: Read + Write + Send + Unpin> Io for T {}

/// One type for every way to connect, so that hyper is compiled once.
pub struct Stream(Box<dyn Io>);

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf).map_err(|error| {
            let explained = external::explain(&error, ServerKind::Kubernetes);
            explained.map_or(error, |fault| io::Error::other(format!("TLS failed: {fault}")))
        })
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
