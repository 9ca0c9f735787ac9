//! The routes that show and change clusters.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use futures::{FutureExt, Stream, StreamExt, stream};
use http::Method;
use serde::Serialize;

use super::{
    endpoint::{Call, Endpoint, JSON, json, no_content, typed},
    types::{
        CLUSTERS, Cluster, ClusterDetail, ClusterPatch, ClusterQuery, FLEET, FleetInfo, ProbeQuery, Role, Targets,
    },
};
use crate::{fleet::Refusal, message::ClusterName};

const CLUSTERS_PER_PIECE: usize = 500;

pub fn endpoints() -> Vec<Endpoint> {
    let one = format!("{CLUSTERS}/{{name}}");
    vec![
        Endpoint::new(Method::GET, FLEET, Role::Viewer, "fleet.get", "Show the fleet and the caller", |call| {
            Box::pin(async move { Ok(json(&call.fleet.info(&call.caller).await?)) })
        })
        .gives::<FleetInfo>(),
        Endpoint::new(Method::GET, CLUSTERS, Role::Viewer, "cluster.list", "List clusters", |call| {
            Box::pin(list(call))
        })
        .query::<ClusterQuery>()
        .gives::<Vec<Cluster>>(),
        Endpoint::new(Method::GET, &one, Role::Viewer, "cluster.get", "Show one cluster", |call| Box::pin(get(call)))
            .query::<ProbeQuery>()
            .gives::<ClusterDetail>(),
        Endpoint::new(Method::PATCH, &one, Role::Admin, "cluster.change", "Change labels or the relay role", |call| {
            Box::pin(patch(call))
        })
        .body::<ClusterPatch>()
        .gives::<Cluster>(),
        Endpoint::new(
            Method::DELETE,
            &one,
            Role::Admin,
            "cluster.remove",
            "Remove a cluster and revoke its key",
            |call| Box::pin(remove(call)),
        ),
    ]
}

fn name(call: &Call) -> Result<ClusterName, Refusal> {
    call.param("name").parse().map_err(Refusal::invalid)
}

async fn list(call: Call) -> Result<Response, Refusal> {
    let ClusterQuery { clusters, labels, all, probe, brief } = call.query()?;
    let Call { fleet, caller, .. } = call;
    let names = fleet.listed(&caller, &Targets { clusters, labels, all })?;
    if probe || names.len() <= CLUSTERS_PER_PIECE {
        let mut clusters = fleet.show(&caller, &names, !brief);
        if probe {
            fleet.probe(&mut clusters).await;
        }
        return Ok(json(&clusters));
    }
    let pieces = in_pieces(names, move |names| fleet.show(&caller, names, !brief));
    Ok(typed(JSON, Body::from_stream(pieces.map(Ok::<_, Infallible>))))
}

/// One JSON array, made as it is read, so that a large fleet is never held twice and never holds up the root for long.
fn in_pieces<N, T: Serialize>(names: Vec<N>, show: impl Fn(&[N]) -> Vec<T>) -> impl Stream<Item = Vec<u8>> {
    let mut is_first = true;
    let items = stream::iter(names).chunks(CLUSTERS_PER_PIECE).map(move |names| {
        let mut piece = Vec::new();
        for item in show(&names) {
            piece.extend((!std::mem::take(&mut is_first)).then_some(b','));
            serde_json::to_writer(&mut piece, &item).expect("the API's types have only text keys");
        }
        piece
    });
    let items = items.then(|piece| tokio::task::yield_now().map(|()| piece));
    stream::iter([b"[".to_vec()]).chain(items).chain(stream::iter([b"]\n".to_vec()]))
}

async fn get(call: Call) -> Result<Response, Refusal> {
    let ProbeQuery { probe } = call.query()?;
    let mut detail = call.fleet.detail(&call.caller, &name(&call)?)?;
    if probe {
        call.fleet.probe(std::slice::from_mut(&mut detail.cluster)).await;
    }
    Ok(json(&detail))
}

async fn patch(mut call: Call) -> Result<Response, Refusal> {
    let name = name(&call)?;
    let patch: ClusterPatch = call.json().await?;
    let labels = patch.labels.iter().map(|(key, value)| match value {
        Some(value) => format!("{key}={value}"),
        None => format!("{key}-"),
    });
    call.audit.detail(labels.chain(patch.relay.map(|relay| format!("--relay {relay}"))).collect::<Vec<_>>().join(" "));
    Ok(json(&call.fleet.patch_cluster(&name, patch).await?))
}

async fn remove(call: Call) -> Result<Response, Refusal> {
    let name = name(&call)?;
    call.fleet.remove_cluster(&name).await.map(|()| no_content())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_pieces_make_one_array_whichever_clusters_have_gone_meanwhile() {
        for kept in [0..0, 0..1, 0..1700, 500..1000, 1200..1700] {
            let show = |names: &[u32]| Vec::from_iter(names.iter().copied().filter(|name| kept.contains(name)));
            let text = in_pieces((0..1700).collect(), show).concat().await;
            assert_eq!(serde_json::from_slice::<Vec<u32>>(&text).unwrap(), Vec::from_iter(kept));
        }
    }
}
