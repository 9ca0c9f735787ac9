//! The routes that show and change clusters.

use axum::response::Response;
use http::Method;

use super::{
    endpoint::{Call, Endpoint, json, no_content},
    pieces::json_in_pieces,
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
        .query_with_targets::<ClusterQuery>()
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

async fn list(mut call: Call) -> Result<Response, Refusal> {
    let long = call.long_targets().await?;
    let ClusterQuery { clusters, labels, all, probe, brief } = call.query()?;
    let Call { fleet, caller, .. } = call;
    let names = fleet
        .listed(&caller, &Targets { clusters: long.clusters.or(clusters), labels: long.labels.or(labels), all })?;
    if probe || names.len() <= CLUSTERS_PER_PIECE {
        let mut clusters = fleet.show(&caller, &names, !brief);
        if probe {
            fleet.probe(&mut clusters).await;
        }
        return Ok(json(&clusters));
    }
    Ok(json_in_pieces(names, CLUSTERS_PER_PIECE, move |names| fleet.show(&caller, names, !brief)))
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
