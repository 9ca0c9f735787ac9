//! A kubeconfig's `auth-provider: oidc`: its ID token, renewed at the identity provider when it expires.
//!
//! Kube's own provider ignores `idp-certificate-authority` and proxies, and needs a client secret, which public clients
//! lack.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, StatusCode, header, request::Builder};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Mutex;

use super::{fields, kubeconfig::AuthProvider, plugin::EXPIRY_MARGIN, read_json};
use crate::{
    identity::external::{Authorities, ServerKind, TlsClient},
    net::authorization,
    shim::web::WebClient,
    text,
};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(PartialEq, Clone)]
pub struct Settings {
    issuer: String,
    client_id: String,
    client_secret: String,
    authority: Option<String>,
    id_token: String,
    refresh_token: String,
}

impl Settings {
    /// Reads the file of its CA, if it names one.
    pub fn new(AuthProvider { name, config }: AuthProvider) -> Result<Self, String> {
        if name != "oidc" {
            return Err(format!(
                "its auth-provider \"{name:.40}\" is not supported, as kubectl now has only oidc; use that cloud's exec \
                 plugin, such as gke-gcloud-auth-plugin or kubelogin"
            ));
        }
        let get = |key: &str| config.get(key).cloned().flatten().unwrap_or_default();
        let field = "idp-certificate-authority";
        Ok(Self {
            issuer: get("idp-issuer-url"),
            client_id: get("client-id"),
            client_secret: get("client-secret"),
            authority: fields::pem(field, &get(field), &get(&format!("{field}-data")))?,
            id_token: get("id-token"),
            refresh_token: get("refresh-token"),
        })
    }

    async fn renew(&mut self) -> Result<(), String> {
        if self.refresh_token.is_empty() {
            return Err("its id-token is missing or has expired, and it has no refresh-token; log in again".into());
        }
        let discovery = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let (code, metadata) = self.call(Request::get(discovery), String::new()).await?;
        let endpoint = metadata["token_endpoint"].as_str().filter(|_| code.is_success());
        let endpoint =
            endpoint.ok_or_else(|| format!("its idp-issuer-url gave no token endpoint ({code}); correct it"))?;

        // OAuth lets a provider take the client's credentials in a header or in the form. Go tries them in this order.
        let post = || Request::post(endpoint).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let grant = [("grant_type", "refresh_token"), ("refresh_token", &self.refresh_token)];
        let client = [("client_id", &*self.client_id), ("client_secret", &self.client_secret)];
        let basic = authorization::oauth_client(&self.client_id, &self.client_secret);
        let (mut code, mut answer) = self.call(post().header(header::AUTHORIZATION, basic), form(&grant)).await?;
        if !code.is_success() {
            (code, answer) = self.call(post(), form(&[grant, client].concat())).await?;
        }
        if !code.is_success() {
            let error = text::line(answer["error"].as_str().unwrap_or(code.as_str()));
            return Err(format!("the identity provider refuses its refresh-token ({error:.40}); log in again"));
        }
        if let Some(next) = answer["refresh_token"].as_str().filter(|next| !next.is_empty()) {
            next.clone_into(&mut self.refresh_token);
        }
        let no_token = "the identity provider gave no id_token; log in again, with the scope openid";
        answer["id_token"].as_str().ok_or(no_token)?.clone_into(&mut self.id_token);
        Ok(())
    }

    async fn call(&self, request: Builder, body: String) -> Result<(StatusCode, Value), String> {
        let wrong = || "its idp-issuer-url, or the token endpoint there, is not a URL; correct it".to_owned();
        let (request, authority) = (request.body(body.into()).map_err(|_| wrong())?, self.authority.clone());
        let host = request.uri().scheme().and(request.uri().host()).ok_or_else(wrong)?;
        let what = format!("the identity provider at {}", text::line(host));
        let tls = super::blocking(move || {
            let authorities = authority.as_deref().map_or(Authorities::System, Authorities::Pem);
            TlsClient::new(ServerKind::IdentityProvider, authorities, None)
        });
        let response =
            WebClient::new(Some(tls.await?)).send(request, &what).await.map_err(|reason| reason.to_string())?;
        let code = response.status();
        Ok((code, read_json(response).await.map_err(|error| format!("{what} broke off its answer: {error}"))?))
    }
}

fn form(fields: &[(&str, &str)]) -> String {
    let set = fields.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish()
}

/// Only the API server checks the token's signature.
pub fn claims(token: &str) -> Option<Value> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice(&claims).ok()
}

fn is_current(id_token: &str) -> bool {
    let claims = claims(id_token).unwrap_or_default();
    claims["exp"].as_f64().is_some_and(|end| end > (Timestamp::now() + EXPIRY_MARGIN).as_second() as f64)
}

/// Keeps the latest tokens in memory.
pub struct Oidc(Arc<Mutex<Settings>>);

impl Oidc {
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Mutex::new(settings)))
    }

    pub async fn token(&self) -> Result<String, String> {
        let mut settings = self.0.clone().lock_owned().await;
        if is_current(&settings.id_token) {
            return Ok(settings.id_token.clone());
        }
        // In a task of its own: a refresh token may work only once, so its successor must not be lost with a caller.
        let renewal = tokio::spawn(async move {
            let late = |_| format!("the identity provider gave no answer in {} s", TIMEOUT.as_secs());
            tokio::time::timeout(TIMEOUT, settings.renew()).await.map_err(late)??;
            Ok(settings.id_token.clone())
        });
        renewal.await.map_err(|_| "the controller is stopping".to_owned())?
    }
}
