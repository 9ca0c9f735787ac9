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
    identity::external::{Authorities, ServerKind, TlsClient},
    message::{Code, Reason},
};

pub struct WebClient {
    /// Or why there is none, in which case it takes only `http` URLs.
    tls: Result<TlsClient, String>,
    direct: Client,
    proxied: std::sync::OnceLock<Client>,
}

impl WebClient {
    /// Without `tls` it takes only `http` URLs.
    pub fn new(tls: Option<TlsClient>) -> Self {
        Self::with(tls.ok_or_else(|| "it is not http://".to_owned()))
    }

    /// It trusts the system's CAs, and those in `authority`, which a user gives with `flag`.
    pub async fn trusting(authority: Option<String>, flag: &'static str) -> Self {
        let tls = tokio::task::spawn_blocking(move || {
            let authorities = authority.as_deref().map_or(Authorities::System, Authorities::SystemAnd);
            TlsClient::new(ServerKind::Web(flag), authorities, None)
        });
        Self::with(tls.await.unwrap_or_else(|error| Err(error.to_string())))
    }

    fn with(tls: Result<TlsClient, String>) -> Self {
        let direct = Client::new(Connector { tls: tls.clone().ok(), ..Connector::default() });
        Self { tls, direct, proxied: Default::default() }
    }

    /// The request's URI is a whole URL. `what` names the server in an error.
    pub async fn send(&self, request: Request<Bytes>, what: &str) -> Result<Response<Incoming>, Reason> {
        let (uri, failed) = (request.uri(), |text: String| Reason::new(Code::DESTINATION, text));
        let base = uri.scheme().zip(uri.authority());
        let (scheme, host) = base.ok_or_else(|| failed(format!("cannot reach {what} by that URL")))?;
        if let Some(fault) = self.tls.as_ref().err().filter(|_| *scheme != *"http") {
            return Err(failed(format!("cannot reach {what}: {fault}")));
        }
        let base = format!("{scheme}://{host}");
        let client = match proxy::from_variables(uri).map_err(failed)? {
            None => &self.direct,
            proxy => self
                .proxied
                .get_or_init(|| Client::new(Connector { tls: self.tls.clone().ok(), server_name: None, proxy })),
        };
        client.send(&base, request.map(client::whole), what).await.map_err(|no_answer| no_answer.reason)
    }
}
