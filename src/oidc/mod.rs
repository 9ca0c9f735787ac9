//! The root as a client of an OpenID provider: the flows that sign a person in, and the refresh that keeps them so.
//!
//! Only a sign-in or a renewal waits for the provider, so a root starts and serves while it is down.

mod error;
mod issuer;
pub mod token;

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, header};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{error::Error, issuer::check_url};
use self::{
    issuer::{Issuer, Published, Web},
    token::Token,
};
use crate::{identity::random_text, net::authorization, text};

/// What the names of people, and of the jobs of the CI issuer, start with. No local user's name has a colon.
const PERSON_PREFIX: &str = "oidc:";
const JOB_PREFIX: &str = "ci:";
const MAX_NAME_BYTES: usize = 255;
const OFFLINE_ACCESS: &str = "offline_access";
/// Asked for unless the provider lists its scopes and leaves one out.
const USUAL_SCOPES: [&str; 4] = ["email", "profile", "groups", OFFLINE_ACCESS];

#[derive(Clone)]
pub struct Settings {
    pub issuer: String,
    pub ci_issuer: Option<String>,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// PEM, trusted beside the system's CAs.
    pub authority: Option<String>,
    pub username_claim: String,
    pub groups_claim: String,
    /// Empty for the usual ones.
    pub scopes: Vec<String>,
    /// For the authorization request. An empty value takes a parameter out.
    pub parameters: Vec<(String, String)>,
    /// How long the provider's word about a person holds.
    pub ttl: Duration,
}

/// Without the secret.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.issuer)
    }
}

/// A sign-in through a browser, which has yet to visit the provider.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BrowserFlow {
    /// For the browser to open.
    pub url: String,
    /// The provider's redirect must bring this back.
    pub state: String,
    /// Keep it secret, and send it with the code that the redirect brings.
    pub verifier: String,
}

/// A sign-in that the person confirms on another device.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceFlow {
    /// Where the person goes.
    pub url: String,
    /// What they enter or confirm there.
    pub user_code: String,
    /// Keep it secret, and send it until the person has confirmed.
    pub device_code: String,
    /// The least pause between two tries.
    pub interval_seconds: u64,
    pub expires_seconds: u64,
}

/// What the provider's token endpoint gives.
#[derive(Default, Deserialize)]
pub struct Tokens {
    pub id_token: Option<String>,
    pub access_token: Option<String>,
    pub refresh_token: Option<String>,
}

/// What [`Provider::identify`] holds the tokens to, beyond their own validity.
#[derive(Clone, Copy)]
pub enum Expected<'a> {
    Anyone,
    /// They answer the browser flow that has this verifier.
    Flow(&'a str),
    /// They renew this identity.
    Same(&'a Identity),
}

#[derive(Clone)]
pub struct Identity {
    /// With its prefix.
    pub name: String,
    pub subject: String,
    pub groups: Vec<String>,
    /// Of the ID token, since the Unix epoch.
    pub expires: Duration,
}

/// Whether this is the name of someone who signs in, and not of a local user.
pub fn is_signed_in(name: &str) -> bool {
    name.starts_with(PERSON_PREFIX) || name.starts_with(JOB_PREFIX)
}

pub struct Provider {
    pub settings: Settings,
    web: Arc<Web>,
    issuer: Issuer,
    ci_issuer: Option<Issuer>,
}

fn hashed(text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, text.as_bytes()))
}

/// It follows from the verifier, so the root keeps nothing for a flow that a stranger has begun.
fn nonce(verifier: &str) -> String {
    hashed(&format!("nonce {verifier}"))
}

impl Provider {
    pub fn new(settings: Settings) -> Self {
        let web = Arc::new(Web::new(settings.authority.clone()));
        let issuer = |url: &String| Issuer::new(url.clone(), web.clone());
        Self { issuer: issuer(&settings.issuer), ci_issuer: settings.ci_issuer.as_ref().map(issuer), web, settings }
    }

    /// Finds a wrong setting before the first person does.
    pub async fn check(&self) -> Result<(), Error> {
        for issuer in std::iter::once(&self.issuer).chain(&self.ci_issuer) {
            issuer.published().await?;
        }
        Ok(())
    }

    fn scopes(&self, published: &Published) -> String {
        let is_offered = |scope: &&str| published.lists("scopes_supported", scope).unwrap_or(*scope != "groups");
        let wanted: Vec<&str> = match &self.settings.scopes[..] {
            [] => USUAL_SCOPES.into_iter().filter(is_offered).collect(),
            given => given.iter().map(String::as_str).filter(|scope| *scope != "openid").collect(),
        };
        [&["openid"], &wanted[..]].concat().join(" ")
    }

    pub async fn begin_browser(&self, redirect_uri: &str) -> Result<BrowserFlow, Error> {
        let published = self.issuer.published().await?;
        let (state, verifier, scope) = (random_text::<16>(), random_text::<32>(), self.scopes(&published));
        let (nonce, challenge) = (nonce(&verifier), hashed(&verifier));
        let mut query = BTreeMap::new();
        // OpenID Connect Core, section 11: without it a provider may ignore the wish for a refresh token.
        query.extend(scope.split(' ').any(|it| it == OFFLINE_ACCESS).then_some(("prompt", "consent")));
        query.extend(self.settings.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        query.extend([
            ("response_type", "code"),
            ("client_id", &self.settings.client_id),
            ("redirect_uri", redirect_uri),
            ("scope", &scope),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &challenge),
            ("code_challenge_method", "S256"),
        ]);
        let endpoint = published.endpoint("authorization_endpoint")?;
        let url = format!("{endpoint}{}{}", if endpoint.contains('?') { '&' } else { '?' }, form(query));
        Ok(BrowserFlow { url, state, verifier })
    }

    pub async fn begin_device(&self) -> Result<DeviceFlow, Error> {
        let scope = self.scopes(&*self.issuer.published().await?);
        let answer = self.post("device_authorization_endpoint", &[("scope", &scope)]).await?;
        // Google calls it `verification_url`.
        let field = |names: &[&str]| {
            let value = names.iter().find_map(|name| answer[name].as_str());
            value.map(str::to_owned).ok_or_else(|| Error::Unusable(format!("its device flow has no {}", names[0])))
        };
        Ok(DeviceFlow {
            url: field(&["verification_uri_complete", "verification_uri", "verification_url"])?,
            user_code: field(&["user_code"])?,
            device_code: field(&["device_code"])?,
            interval_seconds: answer["interval"].as_u64().unwrap_or(5),
            expires_seconds: answer["expires_in"].as_u64().unwrap_or(600),
        })
    }

    pub async fn redeem_code(&self, code: &str, verifier: &str, redirect_uri: &str) -> Result<Tokens, Error> {
        let proof = [("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_uri)];
        self.grant("authorization_code", &proof).await
    }

    pub async fn redeem_device_code(&self, device_code: &str) -> Result<Tokens, Error> {
        self.grant("urn:ietf:params:oauth:grant-type:device_code", &[("device_code", device_code)]).await
    }

    pub async fn refresh(&self, refresh_token: &str) -> Result<Tokens, Error> {
        self.grant("refresh_token", &[("refresh_token", refresh_token)]).await
    }

    async fn grant(&self, kind: &str, fields: &[(&str, &str)]) -> Result<Tokens, Error> {
        let answer = self.post("token_endpoint", &[&[("grant_type", kind)], fields].concat()).await?;
        serde_json::from_value(answer).map_err(|_| Error::Unusable("its tokens are not text".into()))
    }

    /// Calls an endpoint as this client.
    async fn post(&self, endpoint: &'static str, fields: &[(&str, &str)]) -> Result<Value, Error> {
        let (published, Settings { client_id, client_secret, .. }) = (self.issuer.published().await?, &self.settings);
        let mut request = Request::post(published.endpoint(endpoint)?)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut fields = fields.to_vec();
        let takes_basic = published.lists("token_endpoint_auth_methods_supported", "client_secret_basic");
        match client_secret {
            Some(secret) if takes_basic == Some(false) => {
                fields.extend([("client_id", &**client_id), ("client_secret", secret)])
            }
            // Okta refuses a call that names the client in both places.
            Some(secret) => {
                request = request.header(header::AUTHORIZATION, authorization::oauth_client(client_id, secret))
            }
            None => fields.push(("client_id", client_id)),
        }
        self.web.call(request, form(fields)).await
    }

    /// Checks the tokens, and says whom they stand for.
    pub async fn identify(&self, tokens: &Tokens, expected: Expected<'_>) -> Result<Identity, Error> {
        let (claims, mut identity) = match (&tokens.id_token, expected) {
            (Some(id_token), _) => {
                let token = Token::parse(id_token)?;
                let ci_issuer = self.ci_issuer.as_ref().filter(|issuer| token.claims["iss"] == issuer.url);
                let nonce = if let Expected::Flow(verifier) = expected { Some(nonce(verifier)) } else { None };
                let (subject, expires) = ci_issuer
                    .unwrap_or(&self.issuer)
                    .verify(&token, &self.settings.client_id, nonce.as_deref())
                    .await?;
                let identity = Identity { name: String::new(), subject, groups: Vec::new(), expires };
                // A subject means something only at its own issuer.
                let is_other = |earlier: &Identity| {
                    earlier.subject != identity.subject || earlier.name.starts_with(JOB_PREFIX) != ci_issuer.is_some()
                };
                if matches!(expected, Expected::Same(earlier) if is_other(earlier)) {
                    return Err(Error::OtherPerson);
                }
                if ci_issuer.is_some() {
                    // Such a token has no groups. Its subject names the repository and the branch.
                    let name = prefixed(JOB_PREFIX, &identity.subject)?;
                    return Ok(Identity { groups: vec![name.clone()], name, ..identity });
                }
                (token.claims, identity)
            }
            // A provider need not send another ID token with a refresh.
            (None, Expected::Same(earlier)) => (Value::Null, earlier.clone()),
            (None, _) => return Err(Error::Unusable("it gave no ID token".into())),
        };
        let claims = self.with_user_info(claims, tokens, &identity.subject).await?;
        if !claims.is_null() {
            identity.groups = self.groups(&claims);
        }
        identity.name = match expected {
            Expected::Same(earlier) => earlier.name.clone(),
            _ => self.name(&claims, &identity.subject)?,
        };
        Ok(identity)
    }

    /// Many providers keep the ID token small, and give the other claims only at their UserInfo endpoint.
    async fn with_user_info(&self, mut claims: Value, tokens: &Tokens, subject: &str) -> Result<Value, Error> {
        let wanted = [&self.settings.username_claim, &self.settings.groups_claim];
        let lacks_one = wanted.iter().any(|name| claim(&claims, name).is_null());
        let Some(access_token) = tokens.access_token.as_ref().filter(|_| lacks_one) else { return Ok(claims) };
        let published = self.issuer.published().await?;
        let Ok(endpoint) = published.endpoint("userinfo_endpoint") else { return Ok(claims) };
        let request = Request::get(endpoint).header(header::AUTHORIZATION, format!("Bearer {access_token}"));
        let mut info = self.web.call(request, String::new()).await?;
        let Some(fields) = (info["sub"] == subject).then(|| info.as_object_mut()).flatten() else {
            return Err(Error::OtherPerson);
        };
        fields.append(claims.as_object_mut().unwrap_or(&mut Default::default()));
        Ok(info)
    }

    fn name(&self, claims: &Value, subject: &str) -> Result<String, Error> {
        let name = claim(claims, &self.settings.username_claim).as_str();
        // Cognito writes this one as text.
        let is_unverified = claims["email_verified"] == false || claims["email_verified"] == "false";
        if let Some(address) = name.filter(|_| self.settings.username_claim == "email" && is_unverified) {
            return Err(Error::UnverifiedEmail(text::line(address)));
        }
        // A program's token has no address.
        prefixed(PERSON_PREFIX, name.unwrap_or(subject))
    }

    fn groups(&self, claims: &Value) -> Vec<String> {
        let groups = claim(claims, &self.settings.groups_claim);
        let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
        // Whoever can name a group at the provider must not get the rights of a CI job that way.
        groups.iter().filter_map(Value::as_str).filter(|it| !it.starts_with(JOB_PREFIX)).map(str::to_owned).collect()
    }
}

/// The claim of that name, or else the one that its dots lead to, such as Keycloak's `realm_access.roles`.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, step| &value[step]))
}

fn prefixed(prefix: &str, name: &str) -> Result<String, Error> {
    // A header loses the spaces at its ends, so a site would take such a name for another.
    let is_fit = (1..=MAX_NAME_BYTES).contains(&name.len()) && name.trim() == name && !name.contains(text::is_unsafe);
    if is_fit { Ok(format!("{prefix}{name}")) } else { Err(Error::Name(text::line(name))) }
}

fn form<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let set = fields.into_iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish()
}
