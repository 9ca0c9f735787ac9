//! The route that lists the inventory. It writes one cluster at a time, so a listing of the whole fleet is never in
//! memory.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{StreamExt, stream};

use super::{
    extract::{ApiCall, LongQuery, Param},
    response::{JSON, append_json, typed},
    types::{Coverage, InventoryNote, InventoryQuery, Targets},
};
use crate::{
    fleet::{Refusal, inventory::ClusterRows},
    message::inventory::Resource,
};

pub async fn list(
    call: ApiCall,
    Param(resource): Param<Resource>,
    LongQuery(long, query): LongQuery<InventoryQuery>,
) -> Result<Response, Refusal> {
    let (clusters, labels) = (long.clusters.or(query.clusters.clone()), long.labels.or(query.labels.clone()));
    let targets = Targets { clusters, labels, all: query.all };
    let excerpts = call.fleet.inventory.list(&call.caller, resource, &targets).await?;

    let notable = excerpts.iter().filter(|it| it.tally.stale || it.tally.state != Coverage::Current);
    let notes = notable.map(|it| InventoryNote { cluster: it.cluster.clone(), tally: it.tally.clone() });
    let mut start = br#"{"notes":"#.to_vec();
    append_json(&notes.collect::<Vec<_>>(), &mut start);
    start.extend_from_slice(br#","rows":["#);
    let rest = stream::unfold(Some(Rows { excerpts: excerpts.into_iter(), query, written: 0 }), |rows| async {
        // Yields between clusters, as links and other calls run on this thread too.
        tokio::task::yield_now().await;
        rows.map(Rows::next)
    });
    Ok(typed(JSON, Body::from_stream(stream::iter([start]).chain(rest).map(Ok::<_, Infallible>))))
}

struct Rows {
    excerpts: std::vec::IntoIter<ClusterRows>,
    query: InventoryQuery,
    written: usize,
}

impl Rows {
    /// The next cluster's rows, or the end of the reply.
    fn next(mut self) -> (Vec<u8>, Option<Self>) {
        let end = |chunk: &[u8], more: bool| ([chunk, format!("],\"more\":{more}}}\n").as_bytes()].concat(), None);
        let has_any = |it: &ClusterRows| if self.query.unhealthy { it.tally.unhealthy } else { it.tally.total } > 0;
        let Some(excerpt) = self.excerpts.find(has_any) else { return end(b"", false) };
        let mut chunk = Vec::new();
        for row in excerpt.rows(&self.query) {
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
