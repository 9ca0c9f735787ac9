//! One cluster's inventory a page at a time, with what is unhealthy first.

use axum::response::Response;
use http::Method;

use super::paging::Query;
use crate::{
    api::{
        endpoint::{Call, Endpoint, json},
        types::{InventoryQuery, Role, Targets},
    },
    fleet::Refusal,
    message::ClusterName,
};

pub fn endpoints() -> Vec<Endpoint> {
    let (path, summary) = ("/ui/inventory/{cluster}/{kind}", "Show one cluster's rows of one kind");
    vec![Endpoint::new(Method::GET, path, Role::Viewer, "dashboard.inventory", summary, |call| Box::pin(list(call)))]
}

async fn list(call: Call) -> Result<Response, Refusal> {
    let cluster: ClusterName = call.param("cluster").parse().map_err(Refusal::invalid)?;
    let (resource, query): (_, Query) = (call.param("kind").parse().map_err(Refusal::invalid)?, call.query()?);
    let (targets, Call { fleet, caller, .. }) =
        (Targets { clusters: Some(cluster.to_string()), ..Targets::default() }, call);
    let excerpts = fleet.inventory(&caller, resource, &targets).await?;
    let mut rows: Vec<_> = excerpts.iter().flat_map(|excerpt| excerpt.rows(&InventoryQuery::default())).collect();
    rows.retain(|row| query.finds(&format!("{}/{}", row.namespace.as_deref().unwrap_or_default(), row.name)));
    rows.sort_by_key(|row| row.problem.is_none());
    Ok(json(&query.page(rows)))
}
