//! What a site asks for by itself: content, and the root's answers to its queries.

use tokio::sync::mpsc;

use crate::{
    channel::{ClusterMessage, Uplink},
    content::Content,
    edge::Edge,
    services::Upstream,
    shim::Shim,
};

pub struct Upward {
    pub uplink: Uplink,
    /// Fetches what it lacks through `uplink`.
    pub content: Content,
    /// What `uplink` sends, for `cluster` to pass up.
    pub reports: mpsc::Receiver<ClusterMessage>,
}

impl Upward {
    /// Needs a tokio runtime.
    pub fn start(edge: &Edge, shim: &Shim, cache: &Content) -> Self {
        let (sender, reports) = mpsc::channel(1);
        let uplink = Uplink { name: edge.name().clone(), reports: sender, status: edge.status() };
        let (content, fetching) = cache.with_source(Upstream { uplink: uplink.clone(), shim: shim.clone() });
        tokio::spawn(fetching);
        Self { uplink, content, reports }
    }
}
