//! A client for URLs on any host, through the proxy that the environment names for each.

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;

use super::{
    client::{self, Client},
    connector::Connector,
    proxy,
};
use crate::{
    identity::external::TlsClient,
    message::{Code, Reason},
};

pub struct WebClient {
    tls: Option<TlsClient>,
    direct: Client,
    proxied: std::sync::OnceLock<Client>,
}

impl WebClient {
    /// Without `tls` it takes only `http` URLs.
    pub fn new(tls: Option<TlsClient>) -> Self {
        let direct = Client::new(Connector { tls: tls.clone(), ..Connector::default() });
        Self { tls, direct, proxied: Default::default() }
    }

    /// The request's URI is a whole URL. `what` names the server in an error.
    pub async fn send(&self, request: Request<Bytes>, what: &str) -> Result<Response<Incoming>, Reason> {
        let (uri, failed) = (request.uri(), |text: String| Reason::new(Code::DESTINATION, text));
        let base = uri.scheme().zip(uri.authority()).filter(|(scheme, _)| self.tls.is_some() || *scheme == "http");
        let (scheme, host) = base.ok_or_else(|| failed(format!("cannot reach {what} by that URL")))?;
        let base = format!("{scheme}://{host}");
        let client = match proxy::from_variables(uri).map_err(failed)? {
            None => &self.direct,
            proxy => {
                self.proxied.get_or_init(|| Client::new(Connector { tls: self.tls.clone(), server_name: None, proxy }))
            }
        };
        client.send(&base, request.map(client::whole), what).await.map_err(|no_answer| no_answer.reason)
    }
}
