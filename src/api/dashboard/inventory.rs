//! One cluster's inventory a page at a time, with what is unhealthy first.

use std::collections::BTreeMap;

use axum::response::Response;
use serde::Serialize;

use super::paging::{Page, PageQuery};
use crate::{
    api::{
        extract::{ApiCall, Param, Query},
        response::json,
        types::{InventoryQuery, Row, Targets},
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

pub async fn list(
    ApiCall { fleet, caller, .. }: ApiCall,
    Param(cluster): Param<ClusterName>,
    Param(resource): Param<Resource, 1>,
    Query(query): Query<PageQuery>,
) -> Result<Response, Refusal> {
    let targets = Targets { clusters: Some(cluster.to_string()), ..Targets::default() };
    let (mut rows, mut elsewhere) = (Vec::new(), BTreeMap::new());
    for kind in Resource::ALL.into_iter().filter(|kind| *kind == resource || query.is_search()) {
        let excerpts = fleet.inventory.list(&caller, kind, &targets).await?;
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
