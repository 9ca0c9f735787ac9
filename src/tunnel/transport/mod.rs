//! Gets bytes between a child and its parent, whatever lies between them: DNS, TCP, a forward proxy, an ingress.
//!
//! Nothing here is trusted. The fleet's own mutual TLS runs inside every transport, from end to end.

mod accept;
mod address;
mod dialer;
mod dns;
pub mod head;
mod ingress;
mod proxy;
mod public_tls;
mod tcp;
#[cfg(test)]
mod tests;
mod websocket;

use std::{net::IpAddr, time::Duration};

pub use accept::{Accepted, Upgrade, accept};
pub use address::ParentAddress;
pub use dialer::{Dialer, Phase};
pub use tcp::tune;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::message::{Code, Reason};

/// A byte stream. Written bytes may wait in a buffer until it is flushed.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection to a parent, ready for the fleet's TLS.
pub struct Transport {
    pub io: Box<dyn Io>,
    /// This machine's address on the way to the parent.
    pub local_ip: IpAddr,
}

/// Runs one phase of a dial under its deadline. `late` words a timeout, given the deadline as text.
async fn within<T>(
    deadline: Duration,
    code: Code,
    phase: impl Future<Output = Result<T, String>>,
    late: impl FnOnce(String) -> String,
) -> Result<T, Reason> {
    let outcome = tokio::time::timeout(deadline, phase).await;
    outcome.unwrap_or_else(|_| Err(late(format!("{} s", deadline.as_secs())))).map_err(|text| Reason::new(code, text))
}
