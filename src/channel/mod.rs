//! The two bounded channels between the upper half of a process (`edge`, or `fleet` on the root) and `cluster`.
//!
//! Neither half stops receiving while it waits to send, so the pair cannot deadlock.

mod message;
mod uplink;

use tokio::sync::mpsc;

pub use self::{message::ClusterMessage, uplink::Uplink};
use crate::message::payload::Path;

const CAPACITY: usize = 256;

/// One link of this process, never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u64);

/// What `edge_to_cluster` carries. A cluster that moves has two uplinks for a while, so items say which they concern.
#[derive(Debug)]
pub enum Down {
    /// Routes and reports go to this link from now on, starting with the whole subtree.
    Attached(LinkId),
    /// The link is gone, and so are the requests that came over it.
    Detached(LinkId),
    /// This cluster's own path, to be told to its children. `relays` is left for `cluster` to fill.
    Path(Path),
    /// New links down get another heartbeat from now on, which the children are to be told.
    NewHeartbeat,
    Message(LinkId, ClusterMessage),
}

/// What `cluster_to_edge` carries. The message's hold must be kept until the message has been written or used.
#[derive(Debug)]
pub struct Up(pub LinkId, pub ClusterMessage);

pub struct UpperHalf {
    pub edge_to_cluster: mpsc::Sender<Down>,
    pub cluster_to_edge: mpsc::Receiver<Up>,
}

pub struct LowerHalf {
    pub edge_to_cluster: mpsc::Receiver<Down>,
    pub cluster_to_edge: mpsc::Sender<Up>,
}

pub fn halves() -> (UpperHalf, LowerHalf) {
    let (down_sender, down_receiver) = mpsc::channel(CAPACITY);
    let (up_sender, up_receiver) = mpsc::channel(CAPACITY);
    (
        UpperHalf { edge_to_cluster: down_sender, cluster_to_edge: up_receiver },
        LowerHalf { edge_to_cluster: down_receiver, cluster_to_edge: up_sender },
    )
}

/// Sends what `next` yields for as long as there is room, without waiting, and returns how many items that was.
pub fn fill<T>(sender: &mpsc::Sender<T>, next: impl FnMut() -> Option<T>) -> usize {
    std::iter::from_fn(next).take(sender.capacity()).filter_map(|item| sender.try_send(item).ok()).count()
}
