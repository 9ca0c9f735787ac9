//! The route that imports a cluster.

use axum::response::Response;
use http::Method;

use super::{
    endpoint::{Call, Endpoint, json},
    types::{CLUSTERS, Cluster, NewImport, Role},
};
use crate::fleet::Refusal;

pub fn endpoints() -> Vec<Endpoint> {
    let summary = "Import a cluster that the root reaches by a kubeconfig";
    vec![
        Endpoint::new(Method::POST, CLUSTERS, Role::Admin, "cluster.import", summary, |call| Box::pin(import(call)))
            .body::<NewImport>()
            .gives::<Cluster>(),
    ]
}

async fn import(mut call: Call) -> Result<Response, Refusal> {
    let new: NewImport = call.json().await?;
    call.audit.clusters(std::slice::from_ref(&new.name));
    call.audit.detail(format!("{}{}", new.name, if new.replace { " --replace" } else { "" }));
    Ok(json(&Box::pin(call.fleet.import(new)).await?))
}
