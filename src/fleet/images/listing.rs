//! Who has which image: what each site says, and the orders that still wait for it at the root.

use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{
    Images,
    types::{ImageInfo, ImageState},
};
use crate::{
    fleet::{Caller, registry::Backend},
    message::{ClusterName, Code, Reason},
    services::images::{CANCEL, HeldImage, ListImages},
};

const SITES_AT_ONCE: usize = 256;
/// For the whole listing, so that it ends within the time that the command line waits for a reply.
const DEADLINE: Duration = Duration::from_secs(15);

fn row(cluster: &ClusterName, held: HeldImage) -> ImageInfo {
    let HeldImage { image, digest, held_bytes, total_bytes, is_pulling, error } = held;
    let state = match &error {
        _ if is_pulling => ImageState::Pulling,
        Some(_) => ImageState::Failed,
        None if held_bytes == total_bytes => ImageState::Ready,
        None => ImageState::Partial,
    };
    let (cluster, image, error) = (cluster.clone(), Some(image), error.map(|reason| reason.to_string()));
    ImageInfo { cluster, image, digest, state, bytes: held_bytes, total_bytes, error }
}

impl Images {
    /// The sites that have used their mirror, or have been told to.
    pub fn mirrors(&self, caller: &Caller) -> Vec<ClusterName> {
        let all = Vec::from_iter(self.records.tables.lock().mirrors.keys().cloned());
        all.into_iter().filter(|site| self.records.registry.sees(caller, site)).collect()
    }

    pub async fn list(&self, caller: &Caller, sites: Vec<ClusterName>) -> Vec<ImageInfo> {
        let deadline = Instant::now() + DEADLINE;
        let asking = stream::iter(sites).map(|site| self.list_site(caller, site, deadline));
        let mut rows = asking.buffer_unordered(SITES_AT_ONCE).concat().await;
        rows.sort_by(|one, other| (&one.cluster, &one.image).cmp(&(&other.cluster, &other.image)));
        rows
    }

    async fn list_site(&self, caller: &Caller, site: ClusterName, deadline: Instant) -> Vec<ImageInfo> {
        // Read first, so that an order which reaches the site meanwhile is in one of the two lists.
        let Some(mirror) = self.records.tables.lock().mirrors.get(&site).cloned() else { return Vec::new() };
        let no_mirror = |remedy| Reason::new(Code::VERSION, format!("{site} has no mirror; {remedy}"));
        let held = match self.records.registry.backend(&site) {
            Some(Backend::Tunnel { .. }) => {
                match timeout_at(deadline, self.dispatch.call::<ListImages>(&caller.owner(), &site, &())).await {
                    Ok(Ok(response)) => response.value.ok_or_else(|| no_mirror("start it with --registry-listen")),
                    Ok(Err(why)) => Err(why.reason),
                    Err(_) => Err(Reason::new(Code::TIMEOUT, format!("{site} has not replied in time"))),
                }
            }
            _ => Err(no_mirror("only an enrolled site can have one")),
        };
        let (held, fault) = held.map_or_else(|reason| (Vec::new(), Some(reason)), |held| (held, None));
        let cannot_pull = fault.as_ref().is_some_and(|reason| reason.code == Code::VERSION);
        let error = fault.map(|reason| self.records.registry.explain(caller, &site, &reason));
        let unknown = ImageInfo::empty(&site, ImageState::Unknown, error);
        let held = held.into_iter().filter(|held| !mirror.pulls.contains_key(&held.image));
        let mut rows = Vec::from_iter(held.map(|held| row(&site, held)));
        let state = if cannot_pull { ImageState::Failed } else { ImageState::Waiting };
        let waiting = mirror.pulls.into_iter().filter(|(_, id)| *id != CANCEL);
        rows.extend(waiting.map(|(image, _)| ImageInfo { image: Some(image), state, ..unknown.clone() }));
        rows.extend((unknown.error.is_some() && !cannot_pull).then_some(unknown));
        rows
    }
}
