//! Looks a host up afresh on every dial, under a deadline.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, ToSocketAddrs},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::within;
use crate::message::{Code, Reason};

/// Past the 10 s that glibc spends on two dead name servers before it asks a third.
const DEADLINE: Duration = Duration::from_secs(15);
/// `getaddrinfo` cannot be cancelled, so a hung lookup keeps its thread. A few allow later dials despite that.
const MAX_THREADS_PER_HOST: usize = 4;
const MAX_ADDRESSES: usize = 8;

type Found = io::Result<Vec<IpAddr>>;
type Lookup = dyn Fn(&str) -> BoxFuture<'static, Found> + Send + Sync;

#[derive(Clone)]
pub struct Resolver(pub(super) Arc<Lookup>);

impl Resolver {
    pub fn system() -> Self {
        Self::on_threads(|host| Ok((host, 0).to_socket_addrs()?.map(|address| address.ip()).collect()))
    }

    /// Uses threads of its own: tokio's blocking pool would make a hung lookup hold up the process's exit.
    pub(super) fn on_threads(lookup: fn(&str) -> Found) -> Self {
        let busy = Mutex::new(HashMap::<String, Weak<Semaphore>>::new());
        Self(Arc::new(move |host| {
            let host = host.to_owned();
            let mut busy = busy.lock();
            busy.retain(|_, threads| threads.strong_count() > 0);
            let threads = busy.get(&host).and_then(Weak::upgrade);
            let threads = threads.unwrap_or_else(|| Arc::new(Semaphore::new(MAX_THREADS_PER_HOST)));
            busy.insert(host.clone(), Arc::downgrade(&threads));
            Box::pin(async move {
                let permit = threads.acquire_owned().await.map_err(io::Error::other)?;
                let (sender, found) = oneshot::channel();
                std::thread::Builder::new().name("dns".into()).spawn(move || {
                    let _ = sender.send(lookup(&host));
                    drop(permit);
                })?;
                found.await.map_err(io::Error::other)?
            })
        }))
    }

    /// At least one address, in the order to try them.
    pub async fn resolve(&self, host: &str) -> Result<Vec<IpAddr>, Reason> {
        let remedy = "check the name, and the name servers in /etc/resolv.conf";
        let lookup = async {
            match (self.0)(host).await {
                Ok(ips) if ips.is_empty() => Err(format!("DNS has no address for {host}; {remedy}")),
                Ok(ips) => Ok(alternate_families(ips)),
                Err(error) => Err(format!("the DNS lookup of {host} failed ({error}); {remedy}")),
            }
        };
        within(DEADLINE, Code::DNS, lookup, |late| format!("DNS gave no answer for {host} in {late}; {remedy}")).await
    }
}

/// Keeps the resolver's order within each family, but takes them in turn, so that broken IPv6 delays a dial only briefly.
fn alternate_families(ips: Vec<IpAddr>) -> Vec<IpAddr> {
    let mut seen = [0, 0];
    let mut ranked = Vec::new();
    for ip in ips {
        let rank = &mut seen[usize::from(ip.is_ipv6())];
        if *rank < MAX_ADDRESSES && ranked.iter().all(|(_, earlier)| *earlier != ip) {
            *rank += 1;
            ranked.push((*rank, ip));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, ip)| ip).take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn families_take_turns() {
        let ips = |list: &str| list.split(' ').map(|ip| ip.parse().unwrap()).collect::<Vec<IpAddr>>();
        assert_eq!(alternate_families(ips("::1 ::2 ::1 ::3 1.0.0.1 1.0.0.2")), ips("::1 1.0.0.1 ::2 1.0.0.2 ::3"));
    }

    #[tokio::test]
    async fn hung_lookups_hold_few_threads_and_delay_no_other_host() {
        static HUNG: AtomicUsize = AtomicUsize::new(0);
        let resolver = Resolver::on_threads(|host| {
            if host == "hung" {
                HUNG.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(Duration::from_secs(3600));
            }
            Ok(vec![[127, 0, 0, 1].into()])
        });

        tokio::time::pause();
        for _ in 0..20 {
            assert_eq!(resolver.resolve("hung").await.unwrap_err().code, Code::DNS);
        }
        tokio::time::resume();
        assert!(resolver.resolve("other").await.is_ok());
        assert!(HUNG.load(Ordering::SeqCst) <= MAX_THREADS_PER_HOST);
    }
}
