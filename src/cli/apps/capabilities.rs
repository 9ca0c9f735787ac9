//! What a chart is told about the clusters that it is for: their Kubernetes and their APIs.

use std::{collections::BTreeSet, time::Duration};

use http::Method;
use serde_json::Value;

use super::warn;
use crate::{
    api::types::{CLUSTERS, Cluster, HIDDEN, NewRequest, REQUESTS, RequestResult, RequestSpec, Span, Targets},
    cli::client::{self, Client},
    message::ClusterName,
};

/// Asks for every kind in one answer. An API server before 1.27 gives only the groups' versions.
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                         application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CLUSTERS_ASKED: usize = 3;
/// With these, helm's command line stays within what Linux takes.
const MAX_APIS: usize = 8000;
const MAX_WORD_BYTES: usize = 200;

pub struct Capabilities {
    pub version: Option<String>,
    pub apis: Option<Vec<String>>,
}

impl Capabilities {
    /// Fills in what is missing from the oldest targets, as what they take, newer ones mostly do too.
    pub async fn or_those_of(mut self, targets: &Targets, client: &Client) -> anyhow::Result<Self> {
        if self.version.is_some() && self.apis.is_some() {
            return Ok(self);
        }
        let Targets { clusters, labels, all } = targets;
        // An operator is not shown the names that another user gave.
        let clusters = clusters.clone().filter(|list| list != HIDDEN);
        let query = [("clusters", clusters.as_deref()), ("labels", labels.as_deref()), ("all", all.then_some("true"))];
        let clusters: Vec<Cluster> = match client.get(&client::with_query(CLUSTERS, &query)).await {
            // An app may be for clusters that have yet to join.
            Err(error) if error.downcast_ref::<client::Refused>().is_some_and(|it| it.status.is_client_error()) => {
                Vec::new()
            }
            listed => listed?,
        };
        let numbered = clusters.iter().filter_map(|it| Some((numbers(it.kubernetes_version.as_ref()?)?, it)));
        let mut known = Vec::from_iter(numbered);
        known.sort_by_key(|(numbers, cluster)| (*numbers, &cluster.name));
        self.version = self.version.or_else(|| known.first()?.1.kubernetes_version.clone());
        if self.version.is_none() {
            warn("no target has reported its Kubernetes, so helm assumes its own; give --kube-version");
        }
        let online = known.iter().map(|(_, cluster)| cluster).filter(|cluster| cluster.online);
        for cluster in online.take(MAX_CLUSTERS_ASKED) {
            if self.apis.is_none() {
                self.apis = apis_of(&cluster.name, client).await;
            }
        }
        if self.apis.is_none() {
            warn("no target said which APIs it has, so the chart may leave out objects; give --api-versions");
        }
        Ok(self)
    }
}

/// Whether a site's text is fit to be one item of a flag.
fn is_word(text: &str) -> bool {
    text.len() <= MAX_WORD_BYTES && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"./+-".contains(&b))
}

/// Of a version such as `v1.31.2+k3s1`.
fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version.strip_prefix('v').filter(|it| is_word(it))?.split(['.', '+', '-']).map(str::parse);
    Some([parts.next()?.ok()?, parts.next()?.ok()?, parts.next()?.ok()?])
}

/// As helm lists them: `apps/v1`, and `apps/v1/Deployment`.
async fn apis_of(cluster: &ClusterName, client: &Client) -> Option<Vec<String>> {
    let (core, named) = tokio::join!(discover(cluster, "/api", client), discover(cluster, "/apis", client));
    let (answers, mut apis) = ([core?, named?], BTreeSet::new());
    for group in answers.iter().flat_map(|answer| items(&answer["items"]).chain(items(&answer["groups"]))) {
        let name = group["name"].as_str().or(group["metadata"]["name"].as_str()).unwrap_or_default();
        for version in items(&group["versions"]) {
            let api = format!("{name}/{}", version["version"].as_str()?).trim_start_matches('/').to_owned();
            let kinds = items(&version["resources"]).filter_map(|resource| resource["responseKind"]["kind"].as_str());
            apis.extend(kinds.map(|kind| format!("{api}/{kind}")));
            apis.insert(api);
        }
    }
    apis.retain(|api| is_word(api));
    (apis.len() <= MAX_APIS).then(|| apis.into_iter().collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

async fn discover(cluster: &ClusterName, uri: &str, client: &Client) -> Option<Value> {
    let headers = [("accept".to_owned(), vec![DISCOVERY.to_owned()])].into();
    let request = NewRequest {
        targets: Targets { clusters: Some(cluster.to_string()), ..Targets::default() },
        request: RequestSpec { uri: uri.to_owned(), headers, ..RequestSpec::default() },
        timeout: Some(Span(TIMEOUT)),
        concurrency: None,
    };
    let result: RequestResult = client.call(Method::POST, REQUESTS, &request).await.ok()?;
    serde_json::from_str(&result.body.filter(|_| result.code == 200)?).ok()
}
