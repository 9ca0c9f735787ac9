//! The calls that a search makes of the Kubernetes API, as its user.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use http::Request;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::timeout;

use super::lines::Lines;
use crate::{
    limits::MIB,
    message::{
        logs::{Logs, Source},
        stream::Declined,
    },
    net::with_query,
    shim::{Kube, kubernetes::read_json},
};

/// For the head of a response, and for a page of pods.
pub const DEADLINE: Duration = Duration::from_secs(30);
const PODS_PER_PAGE: &str = "100";
const MAX_PAGE_BYTES: usize = 32 * MIB;
/// More than etcd takes for one object.
const MAX_POD_BYTES: usize = 3 * MIB;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    #[serde(rename = "containerID")]
    id: String,
    state: States,
    last_state: States,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct States {
    running: Option<IgnoredAny>,
    terminated: Option<IgnoredAny>,
}

/// One run of a container.
#[derive(Clone, PartialEq)]
pub struct Run {
    id: String,
    pub is_running: bool,
}

impl Pod {
    /// Those of its containers that are asked for, and have a log.
    pub fn containers(&self, asked: &Logs) -> Vec<(Source, Run)> {
        let (Metadata { namespace, name: pod, .. }, status) = (&self.metadata, &self.status);
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses).filter(|it| {
            // The kubelet serves the last run of one that waits for its restart.
            let has_started = it.state.running.is_some() || it.state.terminated.is_some();
            (it.last_state.terminated.is_some() || (has_started && !asked.previous))
                && asked.container.as_ref().is_none_or(|name| *name == it.name)
        });
        let source = |container: &String| Source {
            namespace: namespace.clone(),
            pod: pod.clone(),
            container: container.clone(),
        };
        containers
            .map(|it| (source(&it.name), Run { id: it.id.clone(), is_running: it.state.running.is_some() }))
            .collect()
    }

    pub fn holds(&self, source: &Source) -> bool {
        (&self.metadata.namespace, &self.metadata.name) == (&source.namespace, &source.pod)
    }
}

#[derive(Deserialize)]
pub struct WatchEvent {
    pub r#type: String,
    pub object: Pod,
}

pub struct Api {
    pub kube: Kube,
    pub asked: Logs,
}

fn escaped(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, NON_ALPHANUMERIC)
}

impl Api {
    async fn get(&self, path: String, query: &[(&str, Option<&str>)]) -> Result<Incoming, Declined> {
        let request = Request::get(with_query(&path, query))
            .body(Bytes::new())
            .map_err(|error| Declined::new(400, error.to_string()))?;
        let call = async {
            let response = Box::pin(self.kube.call(request, self.asked.user.as_ref())).await?;
            let code = response.status();
            if code.is_success() {
                return Ok(response.into_body());
            }
            let status = read_json(response).await.unwrap_or_default();
            let text =
                status["message"].as_str().map_or_else(|| format!("the Kubernetes API answers {code}"), str::to_owned);
            Err(Declined::new(code.as_u16(), text))
        };
        timeout(DEADLINE, call).await.unwrap_or_else(|_| Err(late()))
    }

    async fn pods(&self, query: [(&str, Option<&str>); 2]) -> Result<Incoming, Declined> {
        let Logs { namespace, selector, pod, .. } = &self.asked;
        let within = namespace.as_ref().map(|name| format!("/namespaces/{}", escaped(name))).unwrap_or_default();
        let by_name = pod.as_ref().map(|name| format!("metadata.name={name}"));
        let selectors = [("labelSelector", selector.as_deref()), ("fieldSelector", by_name.as_deref())];
        self.get(format!("/api/v1{within}/pods"), &[selectors, query].concat()).await
    }

    /// With the version to watch from.
    pub async fn list(&self) -> Result<(Vec<(Source, Run)>, String), Declined> {
        #[derive(Deserialize)]
        struct Page {
            metadata: Metadata,
            items: Option<Vec<Pod>>,
        }
        let (mut containers, mut next) = (Vec::new(), None::<String>);
        loop {
            let body = self.pods([("limit", Some(PODS_PER_PAGE)), ("continue", next.as_deref())]).await?;
            let body =
                timeout(DEADLINE, Limited::new(body, MAX_PAGE_BYTES).collect().boxed()).await.map_err(|_| late())?;
            let page = body.ok().and_then(|body| serde_json::from_slice(&body.to_bytes()).ok());
            let Page { metadata, items } =
                page.ok_or_else(|| Declined::new(502, "the Kubernetes API gave no whole list of pods"))?;
            containers.extend(items.iter().flatten().flat_map(|pod| pod.containers(&self.asked)));
            if metadata.r#continue.is_empty() {
                return Ok((containers, metadata.resource_version));
            }
            next = Some(metadata.r#continue);
        }
    }

    /// Each line is a [`WatchEvent`].
    pub async fn watch(&self, version: &str) -> Result<Lines, Declined> {
        Ok(Lines::new(self.pods([("watch", Some("true")), ("resourceVersion", Some(version))]).await?, MAX_POD_BYTES))
    }

    /// Each line starts with its time and a space.
    pub async fn log(&self, source: &Source, options: &[(&str, Option<&str>)]) -> Result<Incoming, Declined> {
        let path = format!("/api/v1/namespaces/{}/pods/{}/log", escaped(&source.namespace), escaped(&source.pod));
        let fixed = [
            ("container", Some(source.container.as_str())),
            ("timestamps", Some("true")),
            ("previous", self.asked.previous.then_some("true")),
        ];
        self.get(path, &[&fixed, options].concat()).await
    }
}

pub fn late() -> Declined {
    Declined::new(504, format!("the Kubernetes API has sent nothing for {} s", DEADLINE.as_secs()))
}
