//! Bounds the handshakes under way. When it is full, the oldest from the address that has most gives way, so a flood
//! from elsewhere cannot crowd a member out.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_HANDSHAKES: usize = 1024;

#[derive(Default)]
struct Seats {
    by_source: BTreeMap<IpAddr, BTreeMap<u64, oneshot::Sender<()>>>,
    taken: usize,
    next: u64,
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
}
