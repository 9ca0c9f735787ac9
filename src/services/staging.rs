//! What a site does to fetch a revision of anything that is rolled out: it asks the root where its content is, and says
//! when the transfer has stalled.

use std::{convert::Infallible, time::Duration};

use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, time::timeout};

use super::{ask, definition::Query};
use crate::{
    channel::Uplink,
    content::Content,
    message::{Code, Reason, content::ContentRef},
    rollout::Staging,
};

/// A transfer that brings nothing for this long no longer holds up its wave.
const STALLED_AFTER: Duration = Duration::from_secs(60);
const QUERY_DEADLINE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Patch {
    pub content: ContentRef,
    /// Whether the patch is from the site's base. Otherwise it is from nothing.
    pub has_base: bool,
}

/// Is told how many bytes have arrived.
pub type Progress<'a> = &'a (dyn Fn(u64) + Send + Sync);

#[derive(Clone)]
pub struct FromRoot {
    pub uplink: Uplink,
    pub content: Content,
}

impl FromRoot {
    /// The patch for a value of up to `limit` bytes, and whether it is from the site's base.
    pub async fn patch<Q: Query<Response = Patch>>(
        &self,
        request: &Q::Request,
        limit: usize,
        progress: Progress<'_>,
    ) -> Result<(Vec<u8>, bool), Reason> {
        let _ = self.uplink.status.clone().wait_for(Result::is_ok).await;
        let located = timeout(QUERY_DEADLINE, ask::<Q>(&self.uplink, request)).await;
        let located = located.map_err(|_| Reason::new(Code::TIMEOUT, "the root has not answered"))??;
        // A patch of what does not shrink is a little longer than that.
        if located.content.size > (limit + limit / 64) as u64 {
            return Err(Reason::new(Code::TOO_LARGE, "it is past this release's limit; upgrade the site"));
        }
        let (mut patch, mut pieces) = (Vec::new(), self.content.read(located.content, 0));
        while let Some(piece) = pieces.try_next().await? {
            patch.extend_from_slice(&piece);
            progress(patch.len() as u64);
        }
        Ok((patch, located.has_base))
    }
}

#[derive(Default)]
pub struct StallWatch {
    bytes: watch::Sender<u64>,
    hindrance: Mutex<Option<String>>,
}

impl StallWatch {
    pub fn progress(&self, held: u64) {
        self.bytes.send_if_modified(|last| std::mem::replace(last, held) != held);
    }

    /// What to blame, should the transfer stall.
    pub fn set_hindrance(&self, cause: Option<String>) {
        *self.hindrance.lock() = cause;
    }

    pub async fn run(&self, report: impl Fn(Staging)) -> Infallible {
        let mut arrivals = self.bytes.subscribe();
        loop {
            let hindrance = || self.hindrance.lock().clone().unwrap_or_else(|| "its transfer has stalled".into());
            report(
                timeout(STALLED_AFTER, arrivals.changed())
                    .await
                    .map_or_else(|_| Staging::Stalled(hindrance()), |_| Staging::Fetching),
            );
        }
    }
}
