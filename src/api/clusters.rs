//! The handlers that show, import and change clusters.

use axum::response::Response;
use http::StatusCode;

use super::{
    batched::json_array,
    extract::{ApiCall, Json, LongQuery, Param, Query, words},
    response::json,
    types::{Cluster, ClusterPatch, ClusterQuery, ClustersPatch, NewImport, NewSettings, ProbeQuery},
};
use crate::{fleet::Refusal, message::ClusterName};

const CLUSTERS_PER_BATCH: usize = 500;

pub async fn fleet(call: ApiCall) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.info(&call.caller).await?))
}

pub async fn list(call: ApiCall, LongQuery(long, query): LongQuery<ClusterQuery>) -> Result<Response, Refusal> {
    let (ApiCall { fleet, caller, .. }, ClusterQuery { clusters, labels, all, state, probe, brief }) = (call, query);
    let states = words(state.as_deref(), &Cluster::STATES)?;
    let names = fleet.registry.listed(&caller, &long.or(clusters, labels, all))?;
    let (shown, seen_by) = (fleet.clone(), caller.clone());
    let show = move |names: &[ClusterName]| {
        let mut clusters = shown.show(&seen_by, names, !brief);
        clusters.retain(|cluster| states.is_empty() || states.iter().any(|state| cluster.is_in(state)));
        clusters
    };
    if probe || names.len() <= CLUSTERS_PER_BATCH {
        let mut clusters = show(&names);
        if probe {
            fleet.probe(&caller, &mut clusters).await;
        }
        return Ok(json(&clusters));
    }
    Ok(json_array(names, CLUSTERS_PER_BATCH, show))
}

pub async fn get(
    call: ApiCall,
    Param(name): Param<String>,
    Query(query): Query<ProbeQuery>,
) -> Result<Response, Refusal> {
    let mut detail = call.fleet.detail(&call.caller, &name.parse().map_err(Refusal::invalid)?)?;
    if query.probe {
        call.fleet.probe(&call.caller, std::slice::from_mut(&mut detail.cluster)).await;
    }
    Ok(json(&detail))
}

pub async fn import(call: ApiCall, Json(new): Json<NewImport>) -> Result<Response, Refusal> {
    call.audit.clusters(std::slice::from_ref(&new.name));
    call.audit.detail(format!("{}{}", new.name, if new.replace { " --replace" } else { "" }));
    let name = new.name.clone();
    Box::pin(call.fleet.imports.import(new)).await?;
    Ok(json(&call.fleet.detail(&call.caller, &name)?.cluster))
}

pub async fn patch(
    call: ApiCall,
    Param(name): Param<ClusterName>,
    Json(patch): Json<ClusterPatch>,
) -> Result<Response, Refusal> {
    note_patch(&call, &patch);
    let mut untargeted = call.fleet.patch_clusters(std::slice::from_ref(&name), &patch).await?;
    let cluster = call.fleet.detail(&call.caller, &name)?.cluster;
    Ok(json(&Cluster { untargeted_apps: untargeted.remove(&name).unwrap_or_default(), ..cluster }))
}

pub async fn patch_many(
    call: ApiCall,
    Json(ClustersPatch { targets, change }): Json<ClustersPatch>,
) -> Result<Response, Refusal> {
    note_patch(&call, &change);
    let (names, ApiCall { fleet, caller, .. }) = (call.select(&targets)?, call);
    let untargeted = fleet.patch_clusters(&names, &change).await?;
    Ok(json_array(names, CLUSTERS_PER_BATCH, move |names| {
        let with_apps =
            |it: Cluster| Cluster { untargeted_apps: untargeted.get(&it.name).cloned().unwrap_or_default(), ..it };
        fleet.show(&caller, names, true).into_iter().map(with_apps).collect()
    }))
}

fn note_patch(call: &ApiCall, patch: &ClusterPatch) {
    let labels = patch.labels.iter().map(|(key, value)| match value {
        Some(value) => format!("{key}={value}"),
        None => format!("{key}-"),
    });
    let flags = [patch.relay.map(|relay| format!("--relay {relay}")), patch.remove_apps.then(|| "--yes".to_owned())];
    call.audit.detail(labels.chain(flags.into_iter().flatten()).collect::<Vec<_>>().join(" "));
}

pub async fn set(
    call: ApiCall,
    Json(NewSettings { targets, settings, reason }): Json<NewSettings>,
) -> Result<Response, Refusal> {
    let changes = settings.iter().map(|(key, value)| match value {
        Some(value) => format!("--{key} {value}"),
        None => format!("--unset {key}"),
    });
    let changes = changes.chain(reason.iter().map(|reason| format!("--reason {reason}")));
    call.audit.detail(changes.collect::<Vec<_>>().join(" "));
    let (names, ApiCall { fleet, caller, .. }) = (call.select(&targets)?, call);
    fleet.settings.change(&names, &settings, reason.as_deref()).await?;
    Ok(json_array(names, CLUSTERS_PER_BATCH, move |names| fleet.show(&caller, names, true)))
}

pub async fn remove(call: ApiCall, Param(name): Param<ClusterName>) -> Result<StatusCode, Refusal> {
    call.fleet.registry.remove_cluster(&name).await.map(|()| StatusCode::NO_CONTENT)
}
