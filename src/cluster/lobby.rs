//! Bounds the handshakes under way. When it is full, the oldest from the address that has most gives way, so a flood
//! from elsewhere cannot crowd a member out.
//!
//! A crowd of members, as after a restart, is better left to wait in the kernel's queue: the oldest handshake is the
//! one that has cost most. Only members earn that patience, so strangers alone cannot hold the door shut.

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
/// What each member that gets in adds to the wait for a free seat.
const PATIENCE: Duration = Duration::from_millis(5);
const MAX_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Seats {
    by_source: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    next: u64,
    patient_until: Option<Instant>,
}

impl Seats {
    fn free(&mut self, source: IpAddr, number: u64) {
        let Some(seats) = self.by_source.get_mut(&source) else { return };
        self.taken -= usize::from(seats.remove(&number).is_some());
        if seats.is_empty() {
            self.by_source.remove(&source);
        }
    }

    fn evict(&mut self) {
        let oldest =
            |(source, seats): (&IpAddr, &BTreeMap<u64, _>)| Some((seats.len(), *seats.keys().next()?, *source));
        let busiest = self.by_source.iter().filter_map(oldest).max_by_key(|(count, number, _)| (*count, !*number));
        if let Some((_, number, source)) = busiest {
            self.free(source, number);
        }
    }
}

#[derive(Clone, Default)]
pub struct Lobby(Arc<Mutex<Seats>>);

pub struct Seat {
    lobby: Lobby,
    source: IpAddr,
    number: u64,
    evicted: oneshot::Receiver<()>,
}

impl Lobby {
    pub fn enter(&self, address: IpAddr) -> Seat {
        let source = match address.to_canonical() {
            // One machine commonly has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let mut seats = self.0.lock();
        if seats.taken >= MAX_HANDSHAKES {
            seats.evict();
        }
        let ((sender, evicted), number) = (oneshot::channel(), seats.next);
        seats.by_source.entry(source).or_default().insert(number, sender);
        seats.taken += 1;
        seats.next += 1;
        Seat { lobby: self.clone(), source, number, evicted }
    }

    /// Returns when a seat is free, or when members have stopped freeing any.
    pub async fn await_turn(&self) {
        let is_worth_waiting =
            |seats: &Seats| seats.taken >= MAX_HANDSHAKES && seats.patient_until > Some(Instant::now());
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

    /// For when the process has run out of file descriptors before the lobby is full.
    pub fn evict(&self) {
        self.0.lock().evict();
    }
}

impl Seat {
    /// Gives the seat up, and returns a way to take another.
    pub fn leave(self) -> impl FnOnce() -> Self + Send {
        let (lobby, source) = (self.lobby.clone(), self.source);
        move || lobby.enter(source)
    }

    pub async fn evicted(&mut self) {
        let _ = (&mut self.evicted).await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.lobby.0.lock().free(self.source, self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_flood_from_one_network_evicts_only_its_own() {
        let lobby = Lobby::default();
        let mut member = lobby.enter("192.0.2.1".parse().unwrap());
        let mut flood: Vec<_> =
            (0..3 * MAX_HANDSHAKES).map(|host| lobby.enter(format!("2001:db8::{host:x}").parse().unwrap())).collect();
        assert!(member.evicted().now_or_never().is_none());
        let seated = flood.iter_mut().filter_map(|seat| seat.evicted().now_or_never().is_none().then_some(())).count();
        assert_eq!(seated, MAX_HANDSHAKES - 1);
        drop((member, flood));
        assert_eq!(lobby.0.lock().taken, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lobby_is_waited_for_only_as_long_as_members_have_earned() {
        let lobby = Lobby::default();
        let mut seats = Vec::from_iter((0..MAX_HANDSHAKES).map(|_| lobby.enter(Ipv6Addr::LOCALHOST.into())));
        for (members, patience) in [(0, Duration::ZERO), (3, 3 * PATIENCE), (10_000, MAX_PATIENCE)] {
            let start = Instant::now();
            (0..members).for_each(|_| lobby.handle_member());
            lobby.await_turn().await;
            assert_eq!(start.elapsed(), patience);
        }
        lobby.expect_crowd();
        assert!(lobby.await_turn().now_or_never().is_none());
        seats.pop();
        assert!(lobby.await_turn().now_or_never().is_some());
    }
}
