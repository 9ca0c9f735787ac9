//! What the tests share of the machine itself.

use parking_lot::RwLock;

/// Chromium aborts its open requests whenever the host gains or loses an address, as it does with a lab's node and with
/// each pod that has a network of its own. So a browser holds this to read, and whoever makes those holds it to write.
pub static HOST_ADDRESSES: RwLock<()> = RwLock::new(());
