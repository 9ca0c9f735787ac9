//! Who has which image: what each site says, and the orders that still wait for it at the root.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::{
    Images,
    types::{ImageInfo, ImageState},
};
use crate::{
    fleet::{Caller, registry::Backend},
    message::{ClusterName, Code, Reason},
    oci::ImageRef,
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

/// An order that is still at the root is shown like `waiting`, in place of what the site says of that image. A
/// cancellation has no row, so until the site has it, the site's own word stands.
fn with_orders(held: Vec<HeldImage>, mut orders: BTreeMap<ImageRef, u64>, waiting: &ImageInfo) -> Vec<ImageInfo> {
    orders.retain(|_, id| *id != CANCEL);
    let held = held.into_iter().filter(|held| !orders.contains_key(&held.image));
    let mut rows = Vec::from_iter(held.map(|held| row(&waiting.cluster, held)));
    rows.extend(orders.into_keys().map(|image| ImageInfo { image: Some(image), ..waiting.clone() }));
    rows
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
        let state = if cannot_pull { ImageState::Failed } else { ImageState::Waiting };
        let mut rows = with_orders(held, mirror.pulls, &ImageInfo { state, ..unknown.clone() });
        rows.extend((unknown.error.is_some() && !cannot_pull).then_some(unknown));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_on_its_way_hides_no_image_that_the_site_holds() {
        let (image, site): (ImageRef, ClusterName) = ("a.b/c:1".parse().unwrap(), "shop".parse().unwrap());
        let held = HeldImage {
            image: image.clone(),
            digest: None,
            held_bytes: 1,
            total_bytes: 1,
            is_pulling: false,
            error: None,
        };
        let states = |id| {
            let waiting = ImageInfo::empty(&site, ImageState::Waiting, None);
            let rows = with_orders(vec![held.clone()], BTreeMap::from([(image.clone(), id)]), &waiting);
            Vec::from_iter(rows.iter().map(|row| row.state))
        };
        assert_eq!([states(CANCEL), states(7)], [[ImageState::Ready], [ImageState::Waiting]]);
    }
}
