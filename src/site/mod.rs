//! Runs both halves of a site, `edge` and `cluster`, and all their links, in one task.
//!
//! A relay therefore reads a message, routes it and writes it to the next link without waking another task.

mod channels;
pub mod settings;
mod upward;

use std::pin::pin;

pub use self::{channels::Channels, upward::Upward};
use crate::{cluster, edge, identity::now, message::Reason};

/// Runs until `stop` gives the reason, which is then sent to the parent and to every child.
pub async fn run(mut edge: edge::Driver, mut cluster: cluster::Driver, stop: impl Future<Output = Reason>) {
    let (mut channels, mut stop) = (Channels::default(), pin!(stop));
    let reason = loop {
        edge.flush();
        cluster.flush();
        if channels.exchange(&mut edge.core, &mut cluster.core, now()) {
            continue;
        }
        tokio::select! {
            reason = &mut stop => break reason,
            () = edge.step() => {}
            () = cluster.step() => {}
        }
    };
    tokio::join!(edge.shutdown(reason.clone()), cluster.shutdown(reason));
}
