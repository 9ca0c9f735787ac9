//! One cluster's inventory a page at a time, with what is unhealthy first.

use std::collections::BTreeMap;

use axum::response::Response;
use http::Method;
use serde::Serialize;

use super::paging::{Page, Query};
use crate::{
    api::{
        endpoint::{Call, Endpoint, json},
        types::{InventoryQuery, Role, Row, Targets},
    },
    fleet::Refusal,
    message::{ClusterName, inventory::Resource},
};

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    page: Page<Row>,
    /// How many rows of each other kind a search finds.
    elsewhere: BTreeMap<&'static str, usize>,
}

pub fn endpoints() -> Vec<Endpoint> {
    let (path, summary) = ("/ui/inventory/{cluster}/{kind}", "Show one cluster's rows of one kind");
    vec![Endpoint::new(Method::GET, path, Role::Viewer, "dashboard.inventory", summary, |call| Box::pin(list(call)))]
}

async fn list(call: Call) -> Result<Response, Refusal> {
    let cluster: ClusterName = call.param("cluster").parse().map_err(Refusal::invalid)?;
    let (resource, query): (_, Query) = (call.param("kind").parse().map_err(Refusal::invalid)?, call.query()?);
    let (targets, Call { fleet, caller, .. }) =
        (Targets { clusters: Some(cluster.to_string()), ..Targets::default() }, call);
    let (mut rows, mut elsewhere) = (Vec::new(), BTreeMap::new());
    for kind in Resource::ALL.into_iter().filter(|kind| *kind == resource || query.is_search()) {
        let excerpts = fleet.inventory(&caller, kind, &targets).await?;
        let all = excerpts.iter().flat_map(|excerpt| excerpt.rows(&InventoryQuery::default()));
        let found =
            all.filter(|row| query.finds(&format!("{}/{}", row.namespace.as_deref().unwrap_or_default(), row.name)));
        if kind == resource {
            rows.extend(found);
        } else {
            elsewhere.insert(kind.name(), found.count());
        }
    }
    rows.sort_by_key(|row| row.problem.is_none());
    Ok(json(&Found { page: query.page(rows), elsewhere }))
}
