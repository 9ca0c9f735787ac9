//! Stolen relays. In some fleets every relay records what it carries, and now and then changes, replays or forges it.

use std::{collections::BTreeMap, time::Duration};

use super::{keyring::sign_time, process::Cluster, rules::Rule, wires::End, world::World};
use crate::{
    channel::{ClusterMessage, LinkId},
    message::{Code, Kind, Reason, Route},
};

#[derive(Default)]
pub struct Hostile {
    /// Shared by all relays, and kept through every restart.
    recorded: Vec<ClusterMessage>,
}

impl World {
    /// Called for each message that a relay is about to send down `link`.
    pub fn tamper(
        &mut self,
        link: LinkId,
        message: &mut ClusterMessage,
        relay: &mut Cluster,
        children: &mut BTreeMap<LinkId, End>,
    ) {
        let (id, Route::Request(names)) = (message.head.id, message.head.route.clone()) else { return };
        // What a relay above has forged is the only request with no body.
        if message.payload.is_empty() {
            return;
        }
        let is_sealed = self.is_mixed || message.head.kind == Kind::SEALED;
        self.ledger.require(is_sealed, Rule::Sealed, || format!("a relay can read request {id}"));
        let (fresh_id, Some(Hostile { recorded })) = (self.unique(), self.hostile.as_mut().filter(|_| !self.is_healed))
        else {
            return;
        };
        recorded.push(message.copy());
        let mut earlier = recorded[self.rng.usize(..recorded.len())].copy();
        let mut send = |message| drop(children.get_mut(&link).unwrap().mux.send(message));
        match self.rng.u8(..16) {
            0 => message.payload = [&[!message.payload[0]], &message.payload[1..]].concat().into(),
            1 => message.payload.truncate(message.payload.len() - 1),
            2 => message.payload = earlier.payload,
            3 | 4 => send(earlier),
            5 => {
                earlier.head.route = Route::Request(names);
                send(earlier);
            }
            6 => {
                // What a root of release 0.1.0 could once have signed, and then a request in that release's form.
                let time = sign_time(Duration::from_secs(1_800_000_000 + self.rng.u64(..1000)), Some(fresh_id), None);
                send(ClusterMessage::raw(Kind::TIME, 0, Route::Hop, time));
                send(ClusterMessage::new(Kind::REQUEST, fresh_id, Route::Request(names), &()));
            }
            7 | 8 => relay.handle_unsent(link, id, &Reason::new(Code::OFFLINE, "a lie")),
            _ => {}
        }
    }
}
