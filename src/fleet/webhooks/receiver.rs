//! The server behind a webhook's URL. No error here quotes more of that URL than its host.

use std::time::Duration;

use http::{Request, Uri, header};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::types::WebhookFormat;
use crate::{
    limits::KIB,
    net::{Address, authorization},
    shim::WebClient,
};

const DEADLINE: Duration = Duration::from_secs(10);
const MAX_URL_BYTES: usize = 8 * KIB;
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

pub struct Receiver {
    pub host: String,
    /// Without the user and password.
    url: String,
    authorization: Option<String>,
}

pub struct Failure {
    pub text: String,
    pub retry_after: Duration,
    /// The receiver finds fault with this message, and might take another.
    pub is_rejection: bool,
}

impl Receiver {
    pub fn new(url: &str, format: WebhookFormat) -> Result<Self, &'static str> {
        let malformed =
            "the webhook's URL is empty or malformed; give one that starts with https:// or http://, of up to 8 KiB";
        let parsed = url.trim().parse::<Uri>().ok().filter(|_| url.len() <= MAX_URL_BYTES).ok_or(malformed)?;
        let scheme = parsed.scheme_str().filter(|scheme| ["http", "https"].contains(scheme));
        let (scheme, authority) = scheme.zip(parsed.authority()).ok_or(malformed)?;
        let (login, host) =
            authority.as_str().rsplit_once('@').map_or((None, authority.as_str()), |(login, host)| (Some(login), host));
        // A password with a slash in it would pass for a port.
        Address::with_default_port(host, 443).map_err(|_| malformed)?;
        let mut path = parsed.path().to_owned();
        if format == WebhookFormat::Alertmanager && !path.ends_with(ALERTMANAGER_PATH) {
            path = path.trim_end_matches('/').to_owned() + ALERTMANAGER_PATH;
        }
        let query = parsed.query().map(|query| format!("?{query}")).unwrap_or_default();
        let authorization = login.map(|login| {
            let pair = if login.contains(':') { login.to_owned() } else { format!("{login}:") };
            authorization::basic(Vec::from_iter(percent_decode_str(&pair)))
        });
        Ok(Self { host: host.to_owned(), url: format!("{scheme}://{host}{path}{query}"), authorization })
    }

    /// It follows no redirect, and reads no body, which might repeat the URL.
    pub async fn post(&self, web: &WebClient, body: &Value) -> Result<(), Failure> {
        let (host, failed) = (&self.host, |text| Failure { text, retry_after: Duration::ZERO, is_rejection: false });
        let mut request = Request::post(&self.url).header(header::CONTENT_TYPE, "application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let request = request.body(body.to_string().into()).map_err(|_| failed(format!("{host} cannot be asked")))?;
        let sent = tokio::time::timeout(DEADLINE, Box::pin(web.send(request, host))).await;
        let sent = sent.map_err(|_| failed(format!("{host} gave no answer in {} s", DEADLINE.as_secs())))?;
        let response = sent.map_err(|reason| failed(reason.to_string()))?;
        if response.status().is_success() {
            return Ok(());
        }
        let seconds = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let remedy = if response.status().is_server_error() || response.status() == 429 {
            ""
        } else {
            "; check the URL and --format"
        };
        Err(Failure {
            text: format!("{host} answers {}{remedy}", response.status()),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
            is_rejection: matches!(response.status().as_u16(), 400 | 413 | 422),
        })
    }
}
