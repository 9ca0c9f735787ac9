//! Which destinations a site has, and how an HTTP request gets to each.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use http::{HeaderValue, Method, Request, Response, header::CONTENT_TYPE};
use hyper::body::Incoming;

use super::{
    Kube,
    client::{Body, Client},
    connector::Connector,
    guard::Audience,
};
use crate::{
    message::{
        ClusterName,
        payload::{Impersonation, NoAnswer},
        stream::Target,
    },
    net::Address,
    text,
};

pub const STATUS: &str = "status";
const API: &str = "api";
pub const ACTION: &str = crate::message::action::DESTINATION;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether `--expose` may give a service this name.
pub fn check_exposed_name(name: &str) -> Result<(), String> {
    if [STATUS, API, ACTION].contains(&name) {
        return Err(format!("the destination \"{name}\" is built in; expose the service under another name"));
    }
    if Target::is_exposed_name(name) {
        return Ok(());
    }
    let name = text::line(name);
    Err(format!("\"{name}\" cannot name a destination; use up to 63 letters, digits, '-', '_' and '.', such as web"))
}

pub struct Destinations {
    cluster: ClusterName,
    pub kube: Option<Kube>,
    exposed: BTreeMap<String, Address>,
    client: Client,
}

pub enum Destination<'a> {
    Api(&'a Kube),
    Exposed { name: &'a str, address: &'a Address, client: &'a Client },
}

impl Destinations {
    pub fn new(cluster: ClusterName, kube: Option<Kube>, exposed: BTreeMap<String, Address>) -> Self {
        Self { cluster, kube, exposed, client: Client::new(Connector::default()) }
    }

    pub fn names(&self) -> Vec<&str> {
        let built_in = [STATUS].into_iter().chain(self.kube.as_ref().map(|_| API));
        built_in.chain(self.exposed.keys().map(String::as_str)).collect()
    }

    pub fn is_for_remote(&self, name: &str) -> bool {
        name != ACTION && !self.exposed.contains_key(name)
    }

    pub fn kube(&self) -> Result<&Kube, String> {
        let cluster = &self.cluster;
        let absent =
            || format!("{cluster} runs without Kubernetes, so it has no destination \"api\"; start it with -k");
        self.kube.as_ref().ok_or_else(absent)
    }

    /// The destination, or a sentence that says which there are.
    pub fn find(&self, name: &str) -> Result<Destination<'_>, String> {
        if name == API {
            return self.kube().map(Destination::Api);
        }
        let (name, address) = self.exposed.get_key_value(name).ok_or_else(|| {
            let (cluster, name, names) = (&self.cluster, text::line(name), text::line(&self.names().join(", ")));
            format!("{cluster} has no destination \"{name}\"; it has {names}, and --expose there adds more")
        })?;
        Ok(Destination::Exposed { name, address, client: &self.client })
    }
}

impl Destination<'_> {
    pub fn audience(&self) -> Audience {
        match self {
            Self::Api(_) => Audience::Kubernetes,
            Self::Exposed { .. } => Audience::Service,
        }
    }

    /// Sends a request that [`guard`](super::guard) has passed.
    pub async fn send(
        &self,
        request: Request<Body>,
        user: Option<&Impersonation>,
    ) -> Result<Response<Incoming>, NoAnswer> {
        match self {
            Self::Api(kube) => kube.send(request, user).await,
            Self::Exposed { name, address, client } => {
                client.send(&format!("http://{address}"), request, &format!("{name} at {address}")).await
            }
        }
    }
}

/// Says what the body is when the caller has not: JSON, and on PATCH the kind of patch that its first character shows.
pub fn default_content_type(head: &mut Request<()>, body: &mut Bytes) {
    if head.headers().contains_key(CONTENT_TYPE) {
        return;
    }
    // Editors on Windows start a file with this mark, which the API server's JSON parser refuses.
    if body.starts_with(BYTE_ORDER_MARK) {
        body.advance(BYTE_ORDER_MARK.len());
    }
    let default = match (head.method() == Method::PATCH, body.trim_ascii_start().first()) {
        (true, Some(b'[')) => "application/json-patch+json",
        (true, _) => "application/merge-patch+json",
        (false, _) => "application/json",
    };
    head.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(default));
}
