//! The root's HTTP client for one registry: its token service, its redirects, and its errors in words.
//!
//! The password goes only to the registry and to the token service that the registry itself names. A redirect to any
//! other host gets no credentials.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri,
    header::{AUTHORIZATION, LOCATION, USER_AGENT, WWW_AUTHENTICATE},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::timeout,
};

use super::registry::RegistryRecord;
use crate::{
    identity::external::{Authorities, ServerKind, TlsClient},
    limits::KIB,
    message::{Code, Reason},
    oci::{DOCKER_HUB, Prefix, Repository},
    shim::WebClient,
    text,
};

/// For the head of a response, and for a body that is read whole.
const DEADLINE: Duration = Duration::from_secs(30);
const AGENT: &str = concat!("clustercontroller/", env!("CARGO_PKG_VERSION"));
const MAX_REDIRECTS: usize = 5;
const MAX_JSON_BYTES: usize = 64 * KIB;
/// Sites name the repositories, so this bounds what they can make the root remember.
const MAX_TOKENS: usize = 1024;
const CALLS_AT_ONCE: usize = 32;
const DOWNLOADS_AT_ONCE: usize = 8;

pub struct RegistryClient {
    pub prefix: Prefix,
    record: RegistryRecord,
    web: OnceCell<WebClient>,
    /// The last `Authorization` that was made for each repository. It is used until it is refused.
    tokens: Mutex<HashMap<Option<Repository>, HeaderValue>>,
    /// Each registry has its own, so that one which does not answer holds up no other.
    pub calls: Semaphore,
    pub downloads: Semaphore,
}

impl RegistryClient {
    pub fn new(prefix: Prefix, record: RegistryRecord) -> Self {
        let [calls, downloads] = [CALLS_AT_ONCE, DOWNLOADS_AT_ONCE].map(Semaphore::new);
        Self { prefix, record, web: OnceCell::new(), tokens: Mutex::default(), calls, downloads }
    }

    fn fault(&self, code: Code, what: impl std::fmt::Display) -> Reason {
        Reason::new(code, format!("the registry {} {what}", self.prefix.host()))
    }

    /// Off this thread, as it may load the system's certificates. They are trusted beside the registry's own CA, since
    /// its storage is often a public service.
    pub async fn web(&self) -> Result<&WebClient, Reason> {
        let opened = self.web.get_or_try_init(|| async {
            let (ca, plain_http) = (self.record.ca.clone(), self.record.plain_http);
            let open = move || {
                let authorities = ca.as_deref().map_or(Authorities::System, Authorities::SystemAnd);
                match TlsClient::new(ServerKind::Registry, authorities, None) {
                    Err(_) if plain_http && ca.is_none() => Ok(WebClient::new(None)),
                    tls => tls.map(Some).map(WebClient::new),
                }
            };
            tokio::task::spawn_blocking(open).await.map_err(|it| it.to_string())?
        });
        opened.await.map_err(|fault| self.fault(Code::UNAUTHORIZED, format!("cannot be checked: {fault}")))
    }

    /// Whether the registry answers, and takes the password.
    pub async fn check(&self) -> Result<(), Reason> {
        self.call(None, Method::GET, "", HeaderMap::new()).await.map(drop)
    }

    /// `rest` follows the repository's path, as in `manifests/TAG`. A response that is no success is an error.
    pub async fn call(
        &self,
        repository: Option<&Repository>,
        method: Method,
        rest: &str,
        headers: HeaderMap,
    ) -> Result<Response<Incoming>, Reason> {
        let scheme = if self.record.plain_http { "http" } else { "https" };
        let host = if self.prefix.host() == DOCKER_HUB { "registry-1.docker.io" } else { self.prefix.host() };
        let path = repository.map(|repository| format!("{}/{rest}", repository.path())).unwrap_or_default();
        let url = self.url(&format!("{scheme}://{host}/v2/{path}"))?;
        let token = self.tokens.lock().get(&repository.cloned()).cloned();
        let (mut response, mut elsewhere) = self.follow(&method, &url, &headers, token.clone()).await?;
        // Some registries refuse a token that has expired in this way, with no challenge.
        if token.is_some() && elsewhere.is_none() && matches!(response.status().as_u16(), 400 | 403) {
            (response, elsewhere) = self.follow(&method, &url, &headers, None).await?;
        }
        if response.status() == StatusCode::UNAUTHORIZED && elsewhere.is_none() {
            let token = self.authenticate(response.headers(), repository).await?;
            (response, elsewhere) = self.follow(&method, &url, &headers, Some(token.clone())).await?;
            let mut tokens = self.tokens.lock();
            if tokens.len() >= MAX_TOKENS {
                tokens.clear();
            }
            tokens.insert(repository.cloned(), token);
        }
        let reference = rest.split_once('/').unwrap_or_default().1;
        let separator = if reference.contains(':') { '@' } else { ':' };
        let wanted = repository.map_or("its API".to_owned(), |it| format!("{}{separator}{reference}", it.path()));
        match response.status() {
            status if status.is_success() => Ok(response),
            // Some registries redirect manifests too, and leave it to the other host to say that there is none.
            status if let Some(host) = elsewhere.filter(|_| status != 404 || !rest.starts_with("manifests/")) => {
                Err(self.fault(Code::DESTINATION, format!("sends {wanted} from {host}, which answered {status}")))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(self.refusal(&wanted)),
            StatusCode::NOT_FOUND => {
                Err(self.fault(Code::NOT_FOUND, format!("does not have {wanted}; check the name")))
            }
            _ => Err(self.failure(response).await),
        }
    }

    fn refusal(&self, wanted: &str) -> Reason {
        let (who, remedy) = match &self.record.username {
            Some(user) => (format!("to the user {user}"), "give the right password with `registry add`"),
            None => ("without a password".to_owned(), "give `registry add` --username and --password-file"),
        };
        self.fault(Code::UNAUTHORIZED, format!("refuses {wanted} {who}; if that name is right, {remedy}"))
    }

    async fn failure(&self, response: Response<Incoming>) -> Reason {
        let status = response.status();
        let said =
            self.read(response, MAX_JSON_BYTES).await.ok().and_then(|it| serde_json::from_slice::<Value>(&it).ok());
        let said =
            said.as_ref().and_then(|said| said["errors"][0]["message"].as_str()).map(|it| format!(": {it:.200}"));
        let code = if status == StatusCode::TOO_MANY_REQUESTS { Code::OVERLOADED } else { Code::DESTINATION };
        self.fault(code, format!("answered {status}{}; try again later", said.unwrap_or_default()))
    }

    /// The whole body.
    pub async fn read(&self, response: Response<Incoming>, limit: usize) -> Result<Bytes, Reason> {
        match timeout(DEADLINE, Limited::new(response.into_body(), limit).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => {
                Err(self.fault(Code::TOO_LARGE, format!("sent a document of over {limit} bytes")))
            }
            _ => Err(self.fault(Code::DESTINATION, "broke its answer off; try again later")),
        }
    }

    fn url(&self, url: &str) -> Result<Uri, Reason> {
        let parsed = url.split('#').next().and_then(|url| url.parse::<Uri>().ok());
        match parsed.as_ref().and_then(Uri::scheme_str) {
            Some("http") if !self.record.plain_http => {
                Err(self
                    .fault(Code::UNAUTHORIZED, "points to a URL without TLS; add it with --plain-http to allow that"))
            }
            Some("http" | "https") => Ok(parsed.unwrap_or_default()),
            _ => Err(self.fault(Code::DESTINATION, "points to something that is not an HTTP URL; check its settings")),
        }
    }

    /// Sends a request and follows its redirects. Also names the host of the last response, if that is another.
    async fn follow(
        &self,
        method: &Method,
        first: &Uri,
        headers: &HeaderMap,
        authorization: Option<HeaderValue>,
    ) -> Result<(Response<Incoming>, Option<String>), Reason> {
        let (web, mut url) = (self.web().await?, first.clone());
        for _ in 0..=MAX_REDIRECTS {
            let is_same_origin = (url.scheme(), url.authority()) == (first.scheme(), first.authority());
            let mut request = Request::new(Bytes::new());
            (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
                (method.clone(), url.clone(), headers.clone());
            request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
            if let Some(authorization) = authorization.as_ref().filter(|_| is_same_origin) {
                request.headers_mut().insert(AUTHORIZATION, authorization.clone());
            }
            let what = match url.authority().map(|it| it.as_str()) {
                Some(host) if host != self.prefix.host() => {
                    format!("{host}, which serves the registry {}", self.prefix.host())
                }
                _ => format!("the registry {}", self.prefix.host()),
            };
            let late = |_| Reason::new(Code::DESTINATION, format!("{what} did not answer within 30 s"));
            let response = timeout(DEADLINE, web.send(request, &what)).await.map_err(late)?;
            let response = response.map_err(|reason| Reason::new(Code::DESTINATION, reason.to_string()))?;
            match response
                .headers()
                .get(LOCATION)
                .and_then(|it| it.to_str().ok())
                .filter(|_| response.status().is_redirection())
            {
                Some(location) => url = self.url(&join(&url, location))?,
                None => return Ok((response, url.host().filter(|_| !is_same_origin).map(str::to_owned))),
            }
        }
        Err(self.fault(Code::DESTINATION, format!("redirects more than {MAX_REDIRECTS} times; check its settings")))
    }

    /// Answers the challenge of a 401.
    async fn authenticate(&self, headers: &HeaderMap, repository: Option<&Repository>) -> Result<HeaderValue, Reason> {
        let RegistryRecord { username, password, .. } = &self.record;
        let basic = username
            .as_ref()
            .map(|user| STANDARD.encode(format!("{user}:{}", password.as_deref().unwrap_or_default())));
        let basic = basic.and_then(|basic| secret_header(&format!("Basic {basic}")));
        let refused = || self.refusal(repository.map_or("its API", Repository::path));
        let challenges = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges = challenges.flat_map(|value| http_auth::ChallengeParser::new(value).map_while(Result::ok));
        let Some(bearer) = Vec::from_iter(challenges).into_iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return basic.ok_or_else(refused);
        };
        let parameter = |name: &str| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, it)| it.to_unescaped())
        };
        let (realm, scope) =
            (parameter("realm").unwrap_or_default(), repository.map(|it| format!("repository:{}:pull", it.path())));
        let pairs = [("service", parameter("service")), ("scope", scope)]
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let url = self.url(&format!("{realm}{}{query}", if realm.contains('?') { '&' } else { '?' }))?;
        let response = self.follow(&Method::GET, &url, &HeaderMap::new(), basic).await?.0;
        match response.status() {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => return Err(refused()),
            status if !status.is_success() => return Err(self.failure(response).await),
            _ => {}
        }
        let answer: Value = serde_json::from_slice(&self.read(response, MAX_JSON_BYTES).await?).unwrap_or_default();
        let token = ["token", "access_token"].iter().find_map(|key| answer[key].as_str().filter(|it| !it.is_empty()));
        let token = token.and_then(|token| secret_header(&format!("Bearer {token}")));
        token.ok_or_else(|| self.fault(Code::DESTINATION, format!("got no token from {}", text::line(&realm))))
    }
}

fn secret_header(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The URL that a `Location` means.
fn join(base: &Uri, location: &str) -> String {
    let (scheme, authority) = (base.scheme_str().unwrap_or_default(), base.authority().map_or("", |it| it.as_str()));
    match location {
        _ if location.split(['/', '?']).next().is_some_and(|first| first.contains(':')) => location.to_owned(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ => format!("{scheme}://{authority}{}/{location}", base.path().rsplit_once('/').unwrap_or_default().0),
    }
}
