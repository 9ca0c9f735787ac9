//! Bounds the handshakes under way. When it is full, the oldest handshake of the address that has the most is evicted,
//! so a flood from one address cannot keep out members at others.
//!
//! When many members connect at once, as after a restart, it is better to leave them in the kernel's accept queue than
//! to evict handshakes that are nearly done. So the accept loop may wait for a free permit. Only a successful handshake
//! extends that wait, so unauthenticated peers cannot stall the loop.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

const MAX_HANDSHAKES: usize = 1024;
/// What each successful handshake adds to the wait for a free permit.
const WAIT_PER_SUCCESS: Duration = Duration::from_millis(5);
const MAX_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Permits {
    by_source: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    next: u64,
    wait_until: Option<Instant>,
}

impl Permits {
    fn free(&mut self, source: IpAddr, number: u64) {
        let Some(permits) = self.by_source.get_mut(&source) else { return };
        self.taken -= usize::from(permits.remove(&number).is_some());
        if permits.is_empty() {
            self.by_source.remove(&source);
        }
    }

    fn evict(&mut self) {
        let oldest =
            |(source, permits): (&IpAddr, &BTreeMap<u64, _>)| Some((permits.len(), *permits.keys().next()?, *source));
        let busiest = self.by_source.iter().filter_map(oldest).max_by_key(|(count, number, _)| (*count, !*number));
        if let Some((_, number, source)) = busiest {
            self.free(source, number);
        }
    }
}

#[derive(Clone, Default)]
pub struct HandshakeLimiter(Arc<Mutex<Permits>>);

pub struct HandshakePermit {
    limiter: HandshakeLimiter,
    source: IpAddr,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl HandshakeLimiter {
    pub fn enter(&self, address: IpAddr) -> HandshakePermit {
        let source = match address.to_canonical() {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut permits = self.0.lock();
        if permits.taken >= MAX_HANDSHAKES {
            permits.evict();
        }
        let ((sender, evicted), number) = (oneshot::channel(), permits.next);
        permits.by_source.entry(source).or_default().insert(number, sender);
        permits.taken += 1;
        permits.next += 1;
        HandshakePermit { limiter: self.clone(), source, number, evicted }
    }

    /// Returns when a permit is free, or when no handshake has succeeded for a while.
    pub async fn wait_for_room(&self) {
        let is_worth_waiting =
            |permits: &Permits| permits.taken >= MAX_HANDSHAKES && permits.wait_until > Some(Instant::now());
        while is_worth_waiting(&self.0.lock()) {
            sleep(WAIT_PER_SUCCESS).await;
        }
    }

    pub fn handle_success(&self) {
        let (until, now) = (&mut self.0.lock().wait_until, Instant::now());
        *until = Some((until.unwrap_or(now).max(now) + WAIT_PER_SUCCESS).min(now + MAX_WAIT));
    }

    /// Starts with the longest wait, for when every member is about to connect and none has succeeded yet.
    pub fn expect_reconnects(&self) {
        self.0.lock().wait_until = Some(Instant::now() + MAX_WAIT);
    }

    /// For when the process has run out of file descriptors before the handshake limiter is full.
    pub fn evict(&self) {
        self.0.lock().evict();
    }
}

impl HandshakePermit {
    /// Gives the permit up, and returns a way to take another.
    pub fn leave(self) -> impl FnOnce() -> Self + Send {
        let (limiter, source) = (self.limiter.clone(), self.source);
        move || limiter.enter(source)
    }

    pub async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        self.limiter.0.lock().free(self.source, self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_from_one_network_evicts_only_its_own() {
        let limiter = HandshakeLimiter::default();
        let mut member = limiter.enter("192.0.2.1".parse().unwrap());
        let mut flood: Vec<_> =
            (0..3 * MAX_HANDSHAKES).map(|host| limiter.enter(format!("2001:db8::{host:x}").parse().unwrap())).collect();
        assert!(member.evicted().now_or_never().is_none());
        let permitted =
            flood.iter_mut().filter_map(|permit| permit.evicted().now_or_never().is_none().then_some(())).count();
        assert_eq!(permitted, MAX_HANDSHAKES - 1);
        drop((member, flood));
        assert_eq!(limiter.0.lock().taken, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn only_successful_handshakes_make_callers_wait_at_a_full_limiter() {
        let limiter = HandshakeLimiter::default();
        let mut permits = Vec::from_iter((0..MAX_HANDSHAKES).map(|_| limiter.enter(Ipv6Addr::LOCALHOST.into())));
        for (members, wait) in [(0, Duration::ZERO), (3, 3 * WAIT_PER_SUCCESS), (10_000, MAX_WAIT)] {
            let start = Instant::now();
            (0..members).for_each(|_| limiter.handle_success());
            limiter.wait_for_room().await;
            assert_eq!(start.elapsed(), wait);
        }
        limiter.expect_reconnects();
        assert!(limiter.wait_for_room().now_or_never().is_none());
        permits.pop();
        assert!(limiter.wait_for_room().now_or_never().is_some());
    }
}
