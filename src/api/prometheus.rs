//! What Prometheus needs to scrape the sites: a plain GET of an exposed service, and HTTP service discovery.

use std::time::Duration;

use axum::{body::Body, response::Response};
use futures::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{
    batched::json_array,
    extract::{ApiCall, Param, Query},
    requests,
    types::{CLUSTERS, RequestSpec, Targets},
};
use crate::{
    fleet::{Refusal, Refused, prometheus_labels},
    message::{
        ClusterName, Code, Reason,
        payload::{Answer, Request},
    },
    selector::Labels,
    services::{self, SendRequest},
    shim::check_exposed_name,
};

/// For the head of the answer, and then for each part of its body. Prometheus has its own, and hangs up sooner.
const DEADLINE: Duration = Duration::from_secs(120);
const TARGETS_PER_BATCH: usize = 500;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DiscoveryQuery {
    /// The name under which the sites expose their metrics. `metrics` unless given.
    destination: Option<String>,
    /// The path there. `/metrics` unless given.
    path: Option<String>,
    /// Exact names, globs and `/regular expressions/`, with commas between.
    clusters: Option<String>,
    /// A Kubernetes label selector.
    labels: Option<String>,
}

/// One cluster, in the form of Prometheus's HTTP service discovery.
#[derive(Serialize, JsonSchema)]
pub struct ScrapeTarget {
    /// The root, as the caller has reached it.
    targets: [String; 1],
    labels: Labels,
}

/// A GET at an exposed service, if the caller may send it.
fn get(call: &mut ApiCall, destination: String, uri: String, accept: Option<&str>) -> Result<Request, Refusal> {
    check_exposed_name(&destination).map_err(|_| {
        Refusal::invalid("that cannot be the name of an exposed service; give one that --expose has at the site")
    })?;
    let headers = accept.map(|accept| ("accept".to_owned(), vec![accept.to_owned()])).into_iter().collect();
    requests::build(call, RequestSpec { destination: Some(destination), uri, headers, ..RequestSpec::default() })
}

pub async fn discover(
    mut call: ApiCall,
    headers: HeaderMap,
    Query(query): Query<DiscoveryQuery>,
) -> Result<Response, Refusal> {
    let destination = query.destination.unwrap_or_else(|| "metrics".into());
    let path = format!("/{}", query.path.as_deref().unwrap_or("metrics").trim_start_matches('/'));
    get(&mut call, destination.clone(), path.clone(), None)?;
    let (all, clusters, labels) = (query.clusters.is_none() && query.labels.is_none(), query.clusters, query.labels);
    let is_exact = clusters.is_some();
    let names = match call.select(&Targets { clusters, labels, all }) {
        // Prometheus keeps its old targets after an error.
        Err(refusal) if refusal.kind == Refused::NotFound && !is_exact => Vec::new(),
        names => names?,
    };
    let ApiCall { fleet, caller, .. } = call;
    let names = fleet.exposing(&caller, names, &destination).await;
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok());
    let root = host.map_or_else(|| fleet.access.api_address().to_string(), str::to_owned);
    Ok(json_array(names, TARGETS_PER_BATCH, move |names| {
        let targets = fleet.show(&caller, names, false).into_iter().map(|cluster| {
            let (name, mut labels) = (&cluster.name, prometheus_labels(&cluster.labels));
            let own = [
                ("__scheme__", "https".to_owned()),
                ("__metrics_path__", format!("{CLUSTERS}/{name}/exposed/{destination}{path}")),
                ("instance", name.to_string()),
                ("cluster", name.to_string()),
                ("__meta_clustercontroller_online", cluster.online.to_string()),
                ("__meta_clustercontroller_maintenance", cluster.maintenance.is_some().to_string()),
            ];
            labels.extend(own.map(|(key, value)| (key.to_owned(), value)));
            ScrapeTarget { targets: [root.clone()], labels }
        });
        targets.collect()
    }))
}

pub async fn scrape(
    mut call: ApiCall,
    Param(cluster): Param<ClusterName>,
    Param(destination): Param<String, 1>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    // As the caller wrote it, after /v1/clusters/NAME/exposed/DESTINATION.
    let below = uri.path_and_query().and_then(|target| target.as_str().splitn(7, '/').nth(6)).unwrap_or_default();
    let accept = headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    let request = get(&mut call, destination, format!("/{below}"), accept)?;
    call.select(&Targets { clusters: Some(cluster.to_string()), ..Targets::default() })?;
    let ApiCall { fleet, caller, .. } = call;
    let permit = fleet.budgets.scrapes.try_acquire(&caller.owner(), 1)?;
    let late = |_| Reason::new(Code::TIMEOUT, format!("the service has sent nothing for {} s", DEADLINE.as_secs()));
    let answer = timeout(DEADLINE, fleet.dispatch.call::<SendRequest>(&caller.owner(), &cluster, &request)).await;
    let answer = answer.map_err(late).and_then(|answer| answer.map_err(|failure| failure.reason));
    let services::Response { value: Answer { code, headers, body }, stream: rest } =
        answer.map_err(|reason| Refused::Unavailable.because(fleet.registry.explain(&caller, &cluster, &reason)))?;

    let rest = stream::try_unfold((rest, permit), move |(pipe, permit)| async move {
        let Some(pipe) = pipe else { return Ok::<_, Reason>(None) };
        Ok(timeout(DEADLINE, pipe.recv()).await.map_err(late)??.map(|chunk| (chunk, (Some(pipe), permit))))
    });
    let mut response = Response::new(Body::from_stream(stream::iter([Ok(body)]).chain(rest)));
    let code = StatusCode::from_u16(code).ok().filter(|code| (200..600).contains(&code.as_u16()));
    *response.status_mut() = code.unwrap_or(StatusCode::BAD_GATEWAY);
    // No other header passes, so a site can neither redirect the caller nor run a script at the root's origin.
    let media_type =
        headers.iter().find(|(name, _)| name == "content-type").and_then(|(_, it)| HeaderValue::try_from(it).ok());
    let own =
        [(header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    response.headers_mut().extend(own.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response.headers_mut().extend(media_type.map(|media_type| (header::CONTENT_TYPE, media_type)));
    Ok(response)
}
