//! The handlers that show, import and change clusters.

use axum::response::Response;
use http::StatusCode;

use super::{
    batched::json_array,
    extract::{ApiCall, Json, LongQuery, Param, Query},
    response::json,
    types::{ClusterPatch, ClusterQuery, NewImport, NewSettings, ProbeQuery, Targets},
};
use crate::{fleet::Refusal, message::ClusterName};

const CLUSTERS_PER_BATCH: usize = 500;

pub async fn fleet(call: ApiCall) -> Result<Response, Refusal> {
    Ok(json(&call.fleet.info(&call.caller).await?))
}

pub async fn list(call: ApiCall, LongQuery(long, query): LongQuery<ClusterQuery>) -> Result<Response, Refusal> {
    let (ApiCall { fleet, caller, .. }, ClusterQuery { clusters, labels, all, probe, brief }) = (call, query);
    let names = fleet
        .registry
        .listed(&caller, &Targets { clusters: long.clusters.or(clusters), labels: long.labels.or(labels), all })?;
    if probe || names.len() <= CLUSTERS_PER_BATCH {
        let mut clusters = fleet.show(&caller, &names, !brief);
        if probe {
            fleet.probe(&caller, &mut clusters).await;
        }
        return Ok(json(&clusters));
    }
    Ok(json_array(names, CLUSTERS_PER_BATCH, move |names| fleet.show(&caller, names, !brief)))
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
    let labels = patch.labels.iter().map(|(key, value)| match value {
        Some(value) => format!("{key}={value}"),
        None => format!("{key}-"),
    });
    let flags = [patch.relay.map(|relay| format!("--relay {relay}")), patch.remove_apps.then(|| "--yes".to_owned())];
    call.audit.detail(labels.chain(flags.into_iter().flatten()).collect::<Vec<_>>().join(" "));
    Ok(json(&call.fleet.patch_cluster(&name, patch).await?))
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
