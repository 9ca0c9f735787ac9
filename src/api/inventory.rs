//! The routes that list the inventory. They write one cluster at a time, so a listing of the whole fleet is never in
//! memory.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{StreamExt, stream};
use serde::Serialize;

use super::{
    extract::{ApiCall, LongQuery, Param},
    response::{JSON, append_json, typed},
    types::{Coverage, InventoryNote, InventoryQuery, Tally},
};
use crate::{
    fleet::{Refusal, inventory::ClusterRows, registry::Unsealed},
    message::inventory::Resource,
};

pub async fn list(
    call: ApiCall,
    Param(resource): Param<Resource>,
    query: LongQuery<InventoryQuery>,
) -> Result<Response, Refusal> {
    listing(&call, resource, query, ClusterRows::rows, |_| {}).await
}

pub async fn images(call: ApiCall, query: LongQuery<InventoryQuery>) -> Result<Response, Refusal> {
    let mark_older = |ClusterRows { cluster, tally, .. }: &mut ClusterRows| {
        let is_older =
            call.fleet.registry.read().get(cluster).is_some_and(|it| it.unsealed() == Some(Unsealed::OlderRelease));
        if is_older && tally.total > 0 {
            *tally = Tally { note: Some("its release does not report them; upgrade it".into()), ..Tally::default() };
        }
    };
    listing(&call, Resource::Pods, query, ClusterRows::images, mark_older).await
}

async fn listing<T: Serialize + 'static>(
    call: &ApiCall,
    resource: Resource,
    LongQuery(long, query): LongQuery<InventoryQuery>,
    rows: fn(&ClusterRows, &InventoryQuery) -> Vec<T>,
    amend: impl Fn(&mut ClusterRows),
) -> Result<Response, Refusal> {
    let targets = long.or(query.clusters.clone(), query.labels.clone(), query.all);
    let mut excerpts = call.fleet.inventory.list(&call.caller, resource, &targets).await?;
    excerpts.iter_mut().for_each(amend);

    let notable = excerpts.iter().filter(|it| it.tally.stale || it.tally.state != Coverage::Current);
    let notes = notable.map(|it| InventoryNote { cluster: it.cluster.clone(), tally: it.tally.clone() });
    let mut start = br#"{"notes":"#.to_vec();
    append_json(&notes.collect::<Vec<_>>(), &mut start);
    start.extend_from_slice(br#","rows":["#);
    let rest = stream::unfold(Some(Rows { excerpts: excerpts.into_iter(), query, rows, written: 0 }), |rows| async {
        // Yields between clusters, as links and other calls run on this thread too.
        tokio::task::yield_now().await;
        rows.map(Rows::next)
    });
    Ok(typed(JSON, Body::from_stream(stream::iter([start]).chain(rest).map(Ok::<_, Infallible>))))
}

struct Rows<T> {
    excerpts: std::vec::IntoIter<ClusterRows>,
    query: InventoryQuery,
    rows: fn(&ClusterRows, &InventoryQuery) -> Vec<T>,
    written: usize,
}

impl<T: Serialize> Rows<T> {
    /// The next cluster's rows, or the end of the reply.
    fn next(mut self) -> (Vec<u8>, Option<Self>) {
        let end = |chunk: &[u8], more: bool| ([chunk, format!("],\"more\":{more}}}\n").as_bytes()].concat(), None);
        let has_any = |it: &ClusterRows| if self.query.unhealthy { it.tally.unhealthy } else { it.tally.total } > 0;
        let Some(excerpt) = self.excerpts.find(has_any) else { return end(b"", false) };
        let mut chunk = Vec::new();
        for row in (self.rows)(&excerpt, &self.query) {
            if Some(self.written) == self.query.limit {
                return end(&chunk, true);
            }
            chunk.extend((self.written > 0).then_some(b','));
            append_json(&row, &mut chunk);
            self.written += 1;
        }
        (chunk, Some(self))
    }
}
