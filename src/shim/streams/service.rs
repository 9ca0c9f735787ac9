//! Connects to a ready pod behind a Kubernetes Service, which is looked up afresh for each connection.
//!
//! A pod's address is dialled only from inside the cluster, since elsewhere it may be another machine's. From outside,
//! or when that fails, the API server's port-forward carries the connection. Both need the right to port-forward.

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Connection, dial, port_forward};
use crate::{
    message::{payload::Impersonation, stream::Declined},
    shim::{Kube, endpoints},
};

/// Short, because a network policy that drops the attempt makes every connection wait this long.
const DIRECT_TIMEOUT: Duration = Duration::from_secs(1);
/// A Service's list of pods lags a moment behind them.
const MAX_PODS_TRIED: usize = 3;

pub struct Service<'a> {
    pub kube: &'a Kube,
    pub user: Option<&'a Impersonation>,
    pub namespace: &'a str,
    pub name: &'a str,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Service<'_> {
    pub async fn connect(&self, port: &str, dry_run: bool) -> Result<Connection, Declined> {
        let Self { namespace, name, .. } = self;
        let service = self.ask(&format!("/api/v1/namespaces/{namespace}/services/{name}"), None).await?;
        let port_name = port_name(&service, port).map_err(|ports| {
            Declined::new(404, format!("the Service {namespace}/{name} has no TCP port {port}; it has {ports}"))
        })?;
        let slices = self.slices().await?;
        let mut pods = ready_pods(&slices, port_name);
        fastrand::shuffle(&mut pods);

        let mut declined =
            Declined::new(503, format!("the Service {namespace}/{name} has no ready pod; check its pods"));
        for (pod, port) in pods.into_iter().take(MAX_PODS_TRIED) {
            self.authorise(pod).await?;
            if dry_run {
                return Ok(Connection::Unused);
            }
            match self.connect_pod(pod, port).await {
                Ok(connection) => return Ok(connection),
                Err(failed) => declined = failed,
            }
        }
        Err(declined)
    }

    /// The list of its EndpointSlices, or its Endpoints in that form where the API server has no slices.
    async fn slices(&self) -> Result<Value, Declined> {
        let Self { namespace, name, .. } = self;
        let path = format!("{}/namespaces/{namespace}/endpointslices", endpoints::SLICES_API);
        let slices = self.ask(&format!("{path}?labelSelector=kubernetes.io%2Fservice-name%3D{name}"), None).await;
        if slices.is_ok() || endpoints::has_slices(self.kube).await.unwrap_or(true) {
            return slices;
        }
        let endpoints = self.ask(&format!("/api/v1/namespaces/{namespace}/endpoints/{name}"), None).await?;
        let slice = |subset: &Value| json!({"ports": subset["ports"], "endpoints": subset["addresses"]});
        Ok(json!({"items": Value::from_iter(list(&endpoints["subsets"]).map(slice))}))
    }

    async fn authorise(&self, pod: &str) -> Result<(), Declined> {
        let namespace = self.namespace;
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "namespace": namespace, "name": pod, "resource": "pods", "subresource": "portforward", "verb": "create",
            }},
        });
        let review = self.ask("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", Some(&review)).await?;
        if review["status"]["allowed"] == true {
            return Ok(());
        }
        let who = self.user.map_or("the site's own account", |user| &user.user);
        Err(Declined::new(403, format!("{who} may not create pods/portforward in {namespace}; grant it at the site")))
    }

    async fn connect_pod(&self, pod: &str, port: u16) -> Result<Connection, Declined> {
        let path = format!("/api/v1/namespaces/{}/pods/{}", self.namespace, utf8_percent_encode(pod, NON_ALPHANUMERIC));
        // The kubelet wrote these addresses, whereas a slice holds whatever its author liked.
        let pod = self.ask(&path, None).await?;
        let ip = |field: &str| pod["status"][field].as_str()?.parse::<IpAddr>().ok();
        let is_inside = self.kube.in_pod() || ip("hostIP").is_some_and(|host| UdpSocket::bind((host, 0)).is_ok());
        if let Some(ip) = ip("podIP").filter(|_| is_inside && pod["status"]["phase"] == "Running") {
            match dial(&SocketAddr::new(ip, port).into(), DIRECT_TIMEOUT).await {
                Ok(tcp) => return Ok(Connection::Direct(tcp)),
                Err(error) => tracing::debug!(%ip, port, error, "using port-forward, as the pod cannot be dialled"),
            }
        }
        port_forward::open(self.kube, self.user, &path, port).await.map(Connection::PortForward)
    }

    async fn ask(&self, path: &str, body: Option<&Value>) -> Result<Value, Declined> {
        let (code, value) = self.kube.ask(path, body, self.user).await?;
        if code.is_success() { Ok(value) } else { Err(port_forward::refusal(code, &value)) }
    }
}

/// The name that ties a Service's port to its pods' ports, or a list of the ports that there are.
fn port_name<'a>(service: &'a Value, wanted: &str) -> Result<&'a str, String> {
    let ports = || list(&service["spec"]["ports"]).filter(|port| port["protocol"] == "TCP");
    let is_wanted =
        |port: &&Value| port["name"] == wanted || wanted.parse::<u16>().is_ok_and(|number| port["port"] == number);
    ports().find(is_wanted).map(|port| port["name"].as_str().unwrap_or_default()).ok_or_else(|| {
        let numbers: Vec<_> = ports().map(|port| port["port"].to_string()).collect();
        if numbers.is_empty() { "none".into() } else { numbers.join(", ") }
    })
}

/// Each ready pod, with the port that it serves `port_name` on.
fn ready_pods<'a>(slices: &'a Value, port_name: &str) -> Vec<(&'a str, u16)> {
    let mut pods = Vec::new();
    for slice in list(&slices["items"]) {
        let port = list(&slice["ports"]).find(|port| port["name"].as_str().unwrap_or_default() == port_name);
        let Some(port) = port.and_then(|port| u16::try_from(port["port"].as_u64()?).ok()) else { continue };
        // Kubernetes asks that an unknown state be read as ready.
        let ready = list(&slice["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] != false);
        let owners = ready.map(|endpoint| &endpoint["targetRef"]).filter(|owner| owner["kind"] == "Pod");
        pods.extend(owners.filter_map(|owner| Some((owner["name"].as_str()?, port))));
    }
    // A dual-stack Service lists each pod twice.
    pods.sort_unstable();
    pods.dedup();
    pods
}
