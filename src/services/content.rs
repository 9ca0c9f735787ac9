//! The ways in which content is fetched: by a site from above, and by the root from a site.

use bytes::Bytes;
use futures::future::BoxFuture;

use super::definition::{Notice, NoticeHandler, Report};
use crate::{
    admission::Owner,
    channel::Uplink,
    content::{Content, Source},
    message::{
        ClusterName, Kind,
        codec::{self, Malformed},
        message_id,
    },
    pipe::Pipe,
    shim::Shim,
};

/// Opens a site's stream of content to the root itself. It names the relay whose cache the site passes over.
pub struct FetchFromRoot;

impl Report for FetchFromRoot {
    const KIND: Kind = Kind::CONTENT_FROM_ROOT;
    type Payload = ClusterName;
}

/// Where a site fetches from: the nearest cluster above it that has a cache.
pub struct Upstream {
    pub uplink: Uplink,
    pub shim: Shim,
}

impl Source for Upstream {
    fn peer(&self) -> ClusterName {
        self.shim.parent().unwrap_or_else(ClusterName::root)
    }

    fn open(&self, past_peer: bool) -> BoxFuture<'_, Pipe> {
        let id = message_id(&Owner::CONTENT, 0);
        Box::pin(match past_peer {
            true => self.uplink.open(FetchFromRoot::KIND, id, codec::encode(&self.peer())),
            false => self.uplink.open(Kind::CONTENT, id, Bytes::new()),
        })
    }
}

/// Opens the root's stream of content to a site, such as for a task's answer.
pub struct FetchFromSite;

impl Notice for FetchFromSite {
    const KIND: Kind = Kind::CONTENT_FROM_SITE;
    type Payload = ();

    fn encode((): &()) -> Bytes {
        Bytes::new()
    }

    fn decode(_: &[u8]) -> Result<(), Malformed> {
        Ok(())
    }
}

impl NoticeHandler<FetchFromSite> for Content {
    fn handle(&self, (): (), stream: Option<Pipe>) {
        if let Some(pipe) = stream {
            tokio::spawn(self.local().serve(pipe, Owner::FLEET));
        }
    }
}
