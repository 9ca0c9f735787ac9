//! Bounds the handshakes under way. When it is full, the oldest from the address that has most gives way, so a flood
//! from elsewhere cannot crowd a member out.
//!
//! A crowd of members, as after a restart, is better left to wait in the kernel's queue: the oldest handshake is the
//! one that has cost most. Only members earn that patience, so strangers alone cannot hold the acceptor shut.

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
/// What each member that gets in adds to the wait for a free permit.
const PATIENCE: Duration = Duration::from_millis(5);
const MAX_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Permits {
    by_source: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    next: u64,
    patient_until: Option<Instant>,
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
    handshake_limiter: HandshakeLimiter,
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
        HandshakePermit { handshake_limiter: self.clone(), source, number, evicted }
    }

    /// Returns when a permit is free, or when members have stopped freeing any.
    pub async fn await_turn(&self) {
        let is_worth_waiting =
            |permits: &Permits| permits.taken >= MAX_HANDSHAKES && permits.patient_until > Some(Instant::now());
        while is_worth_waiting(&self.0.lock()) {
            sleep(PATIENCE).await;
        }
    }

    pub fn handle_member(&self) {
        let (until, now) = (&mut self.0.lock().patient_until, Instant::now());
        *until = Some((until.unwrap_or(now).max(now) + PATIENCE).min(now + MAX_PATIENCE));
    }

    /// Every member is about to dial, and none has yet had time to get in.
    pub fn expect_crowd(&self) {
        self.0.lock().patient_until = Some(Instant::now() + MAX_PATIENCE);
    }

    /// For when the process has run out of file descriptors before the handshake limiter is full.
    pub fn evict(&self) {
        self.0.lock().evict();
    }
}

impl HandshakePermit {
    /// Gives the permit up, and returns a way to take another.
    pub fn leave(self) -> impl FnOnce() -> Self + Send {
        let (handshake_limiter, source) = (self.handshake_limiter.clone(), self.source);
        move || handshake_limiter.enter(source)
    }

    pub async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for HandshakePermit {
    fn drop(&mut self) {
        self.handshake_limiter.0.lock().free(self.source, self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_from_one_network_evicts_only_its_own() {
        let handshake_limiter = HandshakeLimiter::default();
        let mut member = handshake_limiter.enter("192.0.2.1".parse().unwrap());
        let mut flood: Vec<_> = (0..3 * MAX_HANDSHAKES)
            .map(|host| handshake_limiter.enter(format!("2001:db8::{host:x}").parse().unwrap()))
            .collect();
        assert!(member.evicted().now_or_never().is_none());
        let permitted =
            flood.iter_mut().filter_map(|permit| permit.evicted().now_or_never().is_none().then_some(())).count();
        assert_eq!(permitted, MAX_HANDSHAKES - 1);
        drop((member, flood));
        assert_eq!(handshake_limiter.0.lock().taken, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_handshake_limiter_is_waited_for_only_as_long_as_members_have_earned() {
        let handshake_limiter = HandshakeLimiter::default();
        let mut permits =
            Vec::from_iter((0..MAX_HANDSHAKES).map(|_| handshake_limiter.enter(Ipv6Addr::LOCALHOST.into())));
        for (members, patience) in [(0, Duration::ZERO), (3, 3 * PATIENCE), (10_000, MAX_PATIENCE)] {
            let start = Instant::now();
            (0..members).for_each(|_| handshake_limiter.handle_member());
            handshake_limiter.await_turn().await;
            assert_eq!(start.elapsed(), patience);
        }
        handshake_limiter.expect_crowd();
        assert!(handshake_limiter.await_turn().now_or_never().is_none());
        permits.pop();
        assert!(handshake_limiter.await_turn().now_or_never().is_some());
    }
}
