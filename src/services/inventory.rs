//! The root's pulls of a cluster's inventory, and the report that prompts one.

use super::definition::{Handler, Outcome, Report, Reporter, Service};
use crate::{
    limits::KIB,
    message::{
        Kind,
        codec::Malformed,
        inventory::{MAX_UPDATE_BYTES, Pull, Update},
    },
    shim::inventory::Collector,
};

pub struct PullInventory;

impl Service for PullInventory {
    const KIND: Kind = Kind::INVENTORY_PULL;
    const RESPONSE_KIND: Kind = Kind::INVENTORY_UPDATE;
    /// Low, because a stream moves only as the root reads it, and so does not delay the answers to requests.
    const MAX_INLINE_BYTES: usize = 2 * KIB;
    const MAX_RESPONSE_BYTES: usize = MAX_UPDATE_BYTES;
    type Request = Pull;
    type Response = Update;

    fn decode_response(bytes: &[u8]) -> Result<Update, Malformed> {
        Update::decode(bytes)
    }
}

impl Handler<PullInventory> for Collector {
    async fn handle(self, pull: Pull) -> Outcome<PullInventory> {
        Ok(self.pull(&pull).into())
    }
}

/// Says that a pull would find something new. It is repeated until a pull comes.
pub struct InventoryChanged;

impl Report for InventoryChanged {
    const KIND: Kind = Kind::INVENTORY_NEWS;
    type Payload = ();
}

impl Reporter<InventoryChanged> for Collector {
    async fn next(self) {
        self.changed().await;
    }
}
