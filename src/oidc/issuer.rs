//! What an issuer publishes, its metadata and its keys, and the calls that reach it.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{Request, Uri, header, request::Builder};
use http_body_util::{BodyExt, Limited};
use jsonwebtoken::jwk::Jwk;
use serde_json::Value;
use tokio::{
    sync::{Mutex, OnceCell},
    time::{Instant, sleep_until, timeout},
};

use super::{error::Error, token::Token};
use crate::{identity::unix_now, limits::KIB, shim::WebClient, text};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 512 * KIB;
/// A key that the issuer has withdrawn is trusted for this long at most.
const MAX_AGE: Duration = Duration::from_secs(300);
/// Anyone can show a token with an unknown key, and must not be able to flood the issuer that way.
const FETCH_INTERVAL: Duration = Duration::from_secs(1);

/// Tokens and secrets travel only over TLS, or within this machine.
pub fn check_url(url: &str) -> Result<String, String> {
    let parsed = url.parse::<Uri>().unwrap_or_default();
    let host = parsed.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    match parsed.scheme_str() {
        Some("https") => Ok(url.to_owned()),
        Some("http") if is_local => Ok(url.to_owned()),
        _ => Err(format!("\"{}\" is not an https:// URL", text::line(url))),
    }
}

pub struct Web {
    authority: Option<String>,
    client: OnceCell<WebClient>,
}

impl Web {
    pub fn new(authority: Option<String>) -> Self {
        Self { authority, client: OnceCell::new() }
    }

    /// The JSON of a 2xx answer.
    pub async fn call(&self, request: Builder, body: String) -> Result<Value, Error> {
        let request = request.header(header::ACCEPT, "application/json").body(body.into());
        let request: Request<_> = request.map_err(|_| Error::Unusable("it gave a malformed URL or token".into()))?;
        let (host, port) = (request.uri().host().unwrap_or_default(), request.uri().port().map(|it| format!(":{it}")));
        let what = format!("the identity provider at {}{}", text::line(host), port.unwrap_or_default());
        let (path, failed) = (text::line(request.uri().path()), |fault| Error::Unreachable(format!("{what} {fault}")));
        let exchange = async {
            let client = self.client.get_or_init(|| WebClient::trusting(self.authority.clone(), "--oidc-ca-file"));
            let response = client.await.send(request, &what).await;
            let (head, body) = response.map_err(|reason| Error::Unreachable(reason.to_string()))?.into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            Ok((head.status, body.map_err(|error| failed(format!("gave no whole answer: {error}")))?.to_bytes()))
        };
        let late = |_| failed(format!("gave no answer in {} s", CALL_DEADLINE.as_secs()));
        let (status, body) = timeout(CALL_DEADLINE, Box::pin(exchange)).await.map_err(late)??;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        match answer["error"].as_str() {
            _ if status.is_server_error() || status == 429 => Err(failed(format!("answers {status}"))),
            Some(code) => Err(Error::Denied {
                code: format!("{:.64}", text::line(code)),
                description: (answer["error_description"].as_str())
                    .map_or_else(String::new, |description| format!(" ({:.300})", text::line(description))),
            }),
            None if status.is_success() && answer.is_object() => Ok(answer),
            None => Err(Error::Unusable(format!("{path} answers {status}, with no JSON of OpenID Connect"))),
        }
    }
}

pub struct Published {
    metadata: Value,
    keys: Vec<Jwk>,
}

impl Published {
    pub fn endpoint(&self, name: &'static str) -> Result<String, Error> {
        let url = self.metadata[name].as_str().ok_or(Error::NoEndpoint(name))?;
        check_url(url).map_err(|fault| Error::Unusable(format!("its {name} {fault}")))
    }

    /// Whether that list of the metadata holds `item`. `None` if there is no such list.
    pub fn lists(&self, list: &str, item: &str) -> Option<bool> {
        self.metadata[list].as_array().map(|items| items.iter().any(|it| it == item))
    }
}

struct Fetch {
    began: Instant,
    ended: Instant,
    result: Result<Arc<Published>, Error>,
}

pub struct Issuer {
    pub url: String,
    web: Arc<Web>,
    last: Mutex<Option<Fetch>>,
}

impl Issuer {
    pub fn new(url: String, web: Arc<Web>) -> Self {
        Self { url, web, last: Mutex::default() }
    }

    pub async fn published(&self) -> Result<Arc<Published>, Error> {
        self.published_within(MAX_AGE).await
    }

    /// All who wait meanwhile share one fetch, also one that fails.
    async fn published_within(&self, max_age: Duration) -> Result<Arc<Published>, Error> {
        let (asked, mut last) = (Instant::now(), self.last.lock().await);
        match &*last {
            Some(Fetch { began, result: Ok(published), .. }) if *began + max_age >= asked => {
                return Ok(published.clone());
            }
            Some(Fetch { ended, result: Err(error), .. }) if *ended >= asked => return Err(error.clone()),
            Some(Fetch { began, .. }) => sleep_until(*began + FETCH_INTERVAL).await,
            None => {}
        }
        let (began, result) = (Instant::now(), self.fetch().await.map(Arc::new));
        last.insert(Fetch { began, ended: Instant::now(), result }).result.clone()
    }

    async fn fetch(&self) -> Result<Published, Error> {
        let get = async |url: String| {
            self.web.call(Request::get(url), String::new()).await.map_err(|error| match error {
                Error::Denied { code, .. } => Error::Unusable(format!("it answers {code} for its metadata or keys")),
                error => error,
            })
        };
        let metadata = get(format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'))).await?;
        if metadata["issuer"] != self.url {
            let own = text::line(&metadata["issuer"].to_string());
            return Err(Error::Unusable(format!("it calls itself {own}, and not \"{}\"", self.url)));
        }
        let published = Published { metadata, keys: Vec::new() };
        let set = get(published.endpoint("jwks_uri")?).await?;
        // A key of a type that is unknown here must not hide the others.
        let keys =
            set["keys"].as_array().into_iter().flatten().filter_map(|key| serde_json::from_value(key.clone()).ok());
        Ok(Published { keys: keys.collect(), ..published })
    }

    /// The token's subject, and when it expires.
    pub async fn verify(
        &self,
        token: &Token<'_>,
        audience: &str,
        nonce: Option<&str>,
    ) -> Result<(String, Duration), Error> {
        token.check_issuer(&self.url)?;
        match token.check_signature(&self.published().await?.keys) {
            // The issuer may have begun to use a new key.
            Err(Error::Signature) => token.check_signature(&self.published_within(Duration::ZERO).await?.keys)?,
            checked => checked?,
        }
        token.check_claims(audience, nonce, unix_now())
    }
}
