//! The connections that have not authenticated. When it is full, the address with the most there loses its oldest, so a
//! flood from one place crowds out only itself.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
};

use tokio_util::sync::CancellationToken;

const SEATS: usize = 512;

#[derive(Default)]
pub struct Lobby(VecDeque<(IpAddr, CancellationToken)>);

impl Lobby {
    /// The token is cancelled when the connection must go. The connection cancels it to give up its seat.
    pub fn enter(&mut self, from: IpAddr) -> CancellationToken {
        if self.0.len() >= SEATS {
            self.0.retain(|(_, seat)| !seat.is_cancelled());
        }
        if self.0.len() >= SEATS {
            let mut counts = HashMap::<IpAddr, usize>::new();
            self.0.iter().for_each(|(address, _)| *counts.entry(*address).or_default() += 1);
            let most = counts.values().max();
            let oldest = self.0.iter().position(|(address, _)| counts.get(address) == most);
            oldest.and_then(|index| self.0.remove(index)).into_iter().for_each(|(_, seat)| seat.cancel());
        }
        let seat = CancellationToken::new();
        self.0.push_back((from, seat.clone()));
        seat
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_from_one_address_evicts_only_itself() {
        let mut lobby = Lobby::default();
        let operator = lobby.enter([10, 0, 0, 1].into());
        let flood: Vec<_> = (0..2 * SEATS).map(|_| lobby.enter([10, 0, 0, 2].into())).collect();
        assert!(!operator.is_cancelled());
        assert_eq!(flood.iter().filter(|seat| !seat.is_cancelled()).count(), SEATS - 1);
    }
}
