//! The route that lists the inventory. It writes one cluster at a time, so a listing of the whole fleet is never in
//! memory.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{StreamExt, stream};
use http::Method;
use serde::Serialize;

use super::{
    endpoint::{Call, Endpoint, JSON, typed},
    types::{Coverage, INVENTORY, InventoryNote, InventoryQuery, Listing, Role, Targets},
};
use crate::fleet::{Refusal, inventory::Excerpt};

pub fn endpoints() -> Vec<Endpoint> {
    let summary = "List the last known nodes, pods, services or deployments";
    vec![
        Endpoint::new(Method::GET, format!("{INVENTORY}/{{kind}}"), Role::Viewer, "inventory.list", summary, |call| {
            Box::pin(list(call))
        })
        .query_with_targets::<InventoryQuery>()
        .gives::<Listing>(),
    ]
}

fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("the API's types have only text keys");
}

async fn list(mut call: Call) -> Result<Response, Refusal> {
    let resource = call.param("kind").parse().map_err(Refusal::invalid)?;
    let long = call.long_targets().await?;
    let query: InventoryQuery = call.query()?;
    let (clusters, labels) = (long.clusters.or(query.clusters.clone()), long.labels.or(query.labels.clone()));
    let targets = Targets { clusters, labels, all: query.all };
    let (fleet, caller) = (call.fleet, call.caller);
    let excerpts = fleet.inventory(&caller, resource, &targets).await?;

    let notable = excerpts.iter().filter(|it| it.tally.stale || it.tally.state != Coverage::Current);
    let notes = notable.map(|it| InventoryNote { cluster: it.cluster.clone(), tally: it.tally.clone() });
    let mut start = br#"{"notes":"#.to_vec();
    append(&notes.collect::<Vec<_>>(), &mut start);
    start.extend_from_slice(br#","rows":["#);
    let rest = stream::unfold(Some(Rows { excerpts: excerpts.into_iter(), query, written: 0 }), |rows| async {
        // Links and other calls share this thread.
        tokio::task::yield_now().await;
        rows.map(Rows::next)
    });
    Ok(typed(JSON, Body::from_stream(stream::iter([start]).chain(rest).map(Ok::<_, Infallible>))))
}

struct Rows {
    excerpts: std::vec::IntoIter<Excerpt>,
    query: InventoryQuery,
    written: usize,
}

impl Rows {
    /// The next cluster's rows, or the end of the reply.
    fn next(mut self) -> (Vec<u8>, Option<Self>) {
        let end = |chunk: &[u8], more: bool| ([chunk, format!("],\"more\":{more}}}\n").as_bytes()].concat(), None);
        let has_any = |it: &Excerpt| if self.query.unhealthy { it.tally.unhealthy } else { it.tally.total } > 0;
        let Some(excerpt) = self.excerpts.find(has_any) else { return end(b"", false) };
        let mut chunk = Vec::new();
        for row in excerpt.rows(&self.query) {
            if Some(self.written) == self.query.limit {
                return end(&chunk, true);
            }
            chunk.extend((self.written > 0).then_some(b','));
            append(&row, &mut chunk);
            self.written += 1;
        }
        (chunk, Some(self))
    }
}
