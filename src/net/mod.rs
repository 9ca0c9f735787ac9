//! Network addresses and proxy settings, as operators write them.

mod address;
pub mod proxy;

pub use address::{Address, DEFAULT_TUNNEL_PORT, ListenAddress};
