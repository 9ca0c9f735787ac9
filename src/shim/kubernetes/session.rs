//! The connections and headers that one reading of the credentials gives.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures::FutureExt;
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri,
    header::{AUTHORIZATION, LOCATION, USER_AGENT},
};
use http_body_util::Empty;
use hyper::body::Incoming;
use k8s_openapi::jiff::Timestamp;
use kube::client::ConfigExt;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use super::{
    oidc::Oidc,
    plugin::{Credential, EXPIRY_MARGIN},
    profile::Profile,
};
use crate::{
    identity::external::{Authorities, OwnCertificate, ServerKind, TlsClient},
    message::{
        Code, VERSION,
        payload::{Impersonation, NoAnswer},
    },
    shim::{
        client::{Body, Client},
        connector::{Connector, Via},
        proxy,
    },
};

pub struct Session {
    profile: Profile,
    /// The server, as errors name it.
    pub what: String,
    client: Client,
    pub certificate: Option<OwnCertificate>,
    authorization: Option<HeaderValue>,
    provider: Option<Oidc>,
    /// The kubeconfig's own `as` headers.
    acts_as: HeaderMap,
    expires: Option<Timestamp>,
    refused: AtomicBool,
}

impl Session {
    /// May block, on the system's certificates.
    pub fn new(profile: Profile, credential: Option<Credential>) -> Result<Self, String> {
        let server: Uri = profile.server.parse().map_err(|error| format!("its server is not a URL: {error}"))?;
        let (mut identity, mut authorization) = (profile.identity.clone(), profile.authorization.clone());
        let expires = credential.as_ref().and_then(|credential| credential.expiration_timestamp);
        if let Some(Credential { token, client_certificate_data, client_key_data, .. }) = credential {
            identity = client_certificate_data.zip(client_key_data);
            authorization = token.map(|token| format!("Bearer {}", token.trim()));
        }
        let authorization = authorization.map(secret_header).transpose()?;

        let proxy = proxy::choose(profile.proxy_url.as_deref(), profile.obeys_proxy_variables, &server)?;
        let needs_tls =
            server.scheme_str() == Some("https") || matches!(&proxy, Some(Via::Http(proxy)) if proxy.is_tls());
        let server_name = (profile.server_name.clone().map(TryInto::try_into).transpose())
            .map_err(|_| "its tls-server-name is neither a DNS name nor an IP address; correct it")?;
        let identity = identity.filter(|_| needs_tls);
        let certificate = identity
            .map(|(chain, key)| OwnCertificate::load(&chain, &key, ["client-certificate", "client-key"]))
            .transpose()?;
        let authorities = match &profile.authority {
            _ if profile.insecure => Authorities::Unchecked,
            Some(pem) => Authorities::Pem(pem),
            None => Authorities::System,
        };
        let tls =
            needs_tls.then(|| TlsClient::new(ServerKind::Kubernetes, authorities, certificate.as_ref())).transpose()?;

        let mut config = kube::Config::new(server);
        config.auth_info = serde_json::from_value(profile.acts_as.clone().into()).expect("kube has the same fields");
        let provider = profile.provider.clone().map(Oidc::new);
        let acts_as = config.extra_headers_layer().map_err(|error| format!("its `as` fields are wrong: {error}"))?;
        let acts_as = acts_as.layer(service_fn(headers_of)).oneshot(Request::default()).now_or_never();
        Ok(Self {
            what: format!("the Kubernetes API at {}", profile.server),
            profile,
            client: Client::new(Connector { tls, server_name, proxy }),
            certificate,
            authorization,
            provider,
            acts_as: acts_as.and_then(Result::ok).expect("a layer that only adds headers is ready at once").into_body(),
            expires,
            refused: AtomicBool::new(false),
        })
    }

    pub fn is_from(&self, profile: &Profile) -> bool {
        self.profile == *profile
    }

    /// Whether the plugin must be run again.
    pub fn is_spent(&self) -> bool {
        let is_due = |expires: Timestamp| expires.duration_since(Timestamp::now()) < EXPIRY_MARGIN;
        self.profile.plugin().is_some() && (self.refused.load(Ordering::Relaxed) || self.expires.is_some_and(is_due))
    }

    pub async fn send(
        &self,
        mut request: Request<Body>,
        user: Option<&Impersonation>,
    ) -> Result<Response<Incoming>, NoAnswer> {
        let headers = request.headers_mut();
        headers.entry(USER_AGENT).or_insert_with(|| {
            HeaderValue::try_from(format!("clustercontroller/{VERSION}")).expect("a version is plain text")
        });
        match user {
            Some(user) => impersonate(user, headers)?,
            None => headers.extend(self.acts_as.clone()),
        }
        if let Some(authorization) = &self.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        } else if let Some(provider) = &self.provider {
            let failed = |fault| {
                NoAnswer::not_sent(
                    Code::DESTINATION,
                    format!("the auth-provider has no token for {}: {fault}", self.what),
                )
            };
            let token = provider.token().await.and_then(|token| secret_header(format!("Bearer {token}")));
            headers.insert(AUTHORIZATION, token.map_err(failed)?);
        }
        let mut response = self.client.send(&self.profile.server, request, &self.what).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            self.refused.store(true, Ordering::Relaxed);
        }
        let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        if let Some(path) = location.and_then(|location| below(&self.profile.server, location)?.try_into().ok()) {
            response.headers_mut().insert(LOCATION, path);
        }
        Ok(response)
    }
}

/// A `Location` on the API server itself, as a path below the server's URL, which only the site knows.
fn below(server: &str, location: &str) -> Option<String> {
    // The parser would drop it.
    let fragment = location.find('#').map_or("", |at| &location[at..]);
    let (server, location) = (server.parse::<Uri>().ok()?, location.parse::<Uri>().ok()?);
    let port = |uri: &Uri| uri.port_u16().unwrap_or(if uri.scheme_str() == Some("http") { 80 } else { 443 });
    if location.host().is_some() && (location.host() != server.host() || port(&location) != port(&server)) {
        return None;
    }
    let path = location.path_and_query()?.as_str().strip_prefix(server.path().trim_end_matches('/'))?;
    path.starts_with('/').then(|| format!("{path}{fragment}"))
}

/// Stands where kube's layer expects a server, to collect the headers that it adds.
fn headers_of(request: Request<Empty<Bytes>>) -> std::future::Ready<Result<Response<HeaderMap>, BoxError>> {
    std::future::ready(Ok(Response::new(request.into_parts().0.headers)))
}

fn secret_header(value: String) -> Result<HeaderValue, String> {
    let mut value = HeaderValue::try_from(value)
        .map_err(|_| "its token has a line break or another control character in it; copy it again")?;
    value.set_sensitive(true);
    Ok(value)
}

fn impersonate(user: &Impersonation, headers: &mut HeaderMap) -> Result<(), NoAnswer> {
    for (name, value) in user.headers() {
        // The API server takes an empty user for no impersonation at all.
        let valid = HeaderValue::from_bytes(value.as_bytes()).ok().filter(|_| !user.user.trim().is_empty());
        let refused = || NoAnswer::not_sent(Code::FORBIDDEN, format!("\"{value}\" cannot be impersonated"));
        let (name, value) = http::HeaderName::try_from(name).ok().zip(valid).ok_or_else(refused)?;
        headers.try_append(name, value).map_err(|_| refused())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::below;

    #[test]
    fn only_a_location_on_the_server_becomes_a_path() {
        for (server, location, path) in [
            ("https://k8s:443", "https://k8s/logs/?a=b", Some("/logs/?a=b")),
            ("https://k8s:6443", "/logs/", Some("/logs/")),
            ("https://k8s:6443", "/proxy/?a#/login", Some("/proxy/?a#/login")),
            ("https://k8s:443/k8s/c1", "https://k8s:443/k8s/c1/logs/", Some("/logs/")),
            ("https://k8s:443/k8s/c1", "/k8s/c1/logs/", Some("/logs/")),
            ("https://k8s:443/k8s/c1", "https://k8s/k8s/c10/logs/", None),
            ("https://k8s:6443", "https://k8s/logs/", None),
            ("https://k8s:443", "https://other/logs/", None),
        ] {
            assert_eq!(below(server, location).as_deref(), path, "{location} from {server}");
        }
    }
}
