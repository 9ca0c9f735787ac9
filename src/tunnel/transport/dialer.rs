//! The phases of a dial, in order. Each has its own deadline, and fails with its own code and remedy.

use std::{net::SocketAddr, sync::Arc};

use futures::future::BoxFuture;

use super::{Io, ParentAddress, Transport, dns::Resolver, ingress, proxy, public_tls, tcp};
use crate::{
    message::{ClusterName, Code, Reason},
    net::proxy::{ProxyError, ProxyRules},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Dns,
    Tcp,
    Proxy,
    IngressTls,
    Ingress,
}

impl Phase {
    /// The phase in which [`Dialer::connect`] fails with this code.
    pub fn of(code: Code) -> Self {
        match code {
            Code::DNS => Self::Dns,
            Code::TCP => Self::Tcp,
            Code::PROXY => Self::Proxy,
            Code::TLS => Self::IngressTls,
            _ => Self::Ingress,
        }
    }
}

#[cfg(feature = "bench")]
type InMemoryDialer = dyn Fn(&crate::net::Address) -> Option<Box<dyn Io>> + Send + Sync;

/// Finds out what a parent that speaks no TLS is, and returns why the named site cannot attach to it.
type Identify = for<'a> fn(&'a Dialer, &'a ParentAddress, &'a ClusterName) -> BoxFuture<'a, Option<Reason>>;

#[derive(Clone)]
pub struct Dialer {
    identify: Option<Identify>,
    rules: Arc<ProxyRules>,
    resolver: Resolver,
    #[cfg(feature = "bench")]
    pipes: Option<Arc<InMemoryDialer>>,
}

impl Dialer {
    /// Follows `HTTPS_PROXY` and `NO_PROXY`.
    pub fn from_env() -> Result<Self, ProxyError> {
        ProxyRules::from_env().map(Self::new)
    }

    pub fn new(rules: ProxyRules) -> Self {
        Self {
            identify: None,
            rules: Arc::new(rules),
            resolver: Resolver::system(),
            #[cfg(feature = "bench")]
            pipes: None,
        }
    }

    pub fn with_identify(self, identify: Identify) -> Self {
        Self { identify: Some(identify), ..self }
    }

    pub async fn identify(&self, parent: &ParentAddress, name: &ClusterName) -> Option<Reason> {
        self.identify?(self, parent, name).await
    }

    /// Uses no proxy, whatever the environment says.
    pub fn direct() -> Self {
        Self::new(ProxyRules::default())
    }

    /// Asks `lookup` in place of the system's resolver.
    #[cfg(test)]
    pub fn with_resolver<F>(self, lookup: impl Fn(&str) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = std::io::Result<Vec<std::net::IpAddr>>> + Send + 'static,
    {
        Self { resolver: Resolver(Arc::new(move |host| Box::pin(lookup(host)))), ..self }
    }

    /// Dials only the addresses for which `pipes` has no connection.
    #[cfg(feature = "bench")]
    pub fn with_pipes(self, pipes: Arc<InMemoryDialer>) -> Self {
        Self { pipes: Some(pipes), ..self }
    }

    pub async fn connect(&self, parent: &ParentAddress) -> Result<Transport, Reason> {
        #[cfg(feature = "bench")]
        if let Some(io) = self.pipes.as_ref().and_then(|pipes| pipes(parent.address())) {
            return Ok(Transport { io, local_ip: std::net::Ipv4Addr::LOCALHOST.into() });
        }
        Box::pin(self.trace(parent, &mut |_, _| ())).await
    }

    /// Connects, and tells `passed` what each phase found.
    pub async fn trace(
        &self,
        parent: &ParentAddress,
        passed: &mut (dyn FnMut(Phase, String) + Send),
    ) -> Result<Transport, Reason> {
        let target = parent.address();
        let proxy = self.rules.proxy_for(target.host(), target.port());
        let first = proxy.map_or(target, |proxy| proxy.address());
        let blame = |reason: Reason| match proxy {
            Some(proxy) => Reason::new(reason.code, format!("cannot reach the proxy {proxy} of HTTPS_PROXY: {reason}")),
            None => reason,
        };

        let ips = match first.host().parse() {
            Ok(ip) => vec![ip],
            Err(_) => {
                let ips = self.resolver.resolve(first.host()).await.map_err(blame)?;
                let shown: Vec<_> = ips.iter().map(ToString::to_string).collect();
                passed(Phase::Dns, format!("{} is {}", first.host(), shown.join(", ")));
                ips
            }
        };
        let addresses: Vec<_> = ips.into_iter().map(|ip| SocketAddr::new(ip, first.port())).collect();
        let tcp::Connected { stream, local, remote } = tcp::connect(&addresses).await.map_err(blame)?;
        passed(Phase::Tcp, format!("connected to {remote}"));

        let mut io: Box<dyn Io> = Box::new(stream);
        if let Some(proxy) = proxy {
            if proxy.is_tls() {
                io = public_tls::connect(io, first, Code::PROXY).await.map_err(blame)?;
            }
            proxy::tunnel(&mut io, proxy, target).await?;
            passed(Phase::Proxy, format!("{proxy} connected us to {target}"));
        }
        if let ParentAddress::Ingress { tls, .. } = parent {
            if *tls {
                io = public_tls::connect(io, target, Code::TLS).await?;
                passed(Phase::IngressTls, format!("the certificate is good for {}", target.host()));
            }
            io = ingress::upgrade(io, parent).await?;
            passed(Phase::Ingress, format!("{parent} forwards websockets to a controller"));
        }
        Ok(Transport { io, local_ip: local.ip().to_canonical() })
    }
}
