//! Network addresses and proxy settings, as operators write them, and what listeners share.

mod accept;
mod address;
pub mod authorization;
pub mod proxy;
mod query;

pub use accept::accept;
pub use address::{Address, DEFAULT_TUNNEL_PORT, ListenAddress};
pub use query::with_query;
