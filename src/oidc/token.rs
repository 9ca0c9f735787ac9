//! The checks of an ID token, from section 3.1.3.7 of OpenID Connect Core.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde_json::Value;

use super::error::Error;
use crate::text;

/// How far the provider's clock may be ahead of the root's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Parsed, and not yet checked.
pub struct Token<'a> {
    header: Value,
    pub claims: Value,
    signed: &'a str,
    signature: &'a str,
}

fn shown(value: &Value) -> String {
    format!("{:.200}", text::line(&value.as_str().map_or_else(|| value.to_string(), str::to_owned)))
}

impl<'a> Token<'a> {
    pub fn parse(token: &'a str) -> Result<Self, Error> {
        let object = |part: &str| {
            let json = BASE64_URL_SAFE_NO_PAD.decode(part).ok()?;
            serde_json::from_slice(&json).ok().filter(Value::is_object)
        };
        let parse = || {
            let (signed, signature) = token.trim().rsplit_once('.')?;
            let (header, claims) = signed.split_once('.')?;
            Some(Self { header: object(header)?, claims: object(claims)?, signed, signature })
        };
        parse().ok_or(Error::Malformed)
    }

    pub fn check_issuer(&self, issuer: &str) -> Result<(), Error> {
        match &self.claims["iss"] {
            found if found == issuer => Ok(()),
            found => Err(Error::Issuer { found: shown(found), wanted: issuer.to_owned() }),
        }
    }

    pub fn check_signature(&self, keys: &[Jwk]) -> Result<(), Error> {
        let named = &self.header["alg"];
        // With HMAC the key would be a secret, and these keys are public.
        let algorithm = named.as_str().and_then(|name| name.parse::<Algorithm>().ok());
        let algorithm = algorithm.filter(|it| it.family() != AlgorithmFamily::Hmac);
        let algorithm = algorithm.ok_or_else(|| Error::Algorithm(shown(named)))?;
        let may_have_signed = |key: &&Jwk| {
            self.header["kid"].as_str().is_none_or(|id| key.common.key_id.as_deref() == Some(id))
                && key.common.public_key_use != Some(PublicKeyUse::Encryption)
                && key.common.key_algorithm.is_none_or(|own| *named == own.to_string())
        };
        let mut keys = keys.iter().filter(may_have_signed).filter_map(|key| DecodingKey::from_jwk(key).ok());
        let has_signed = |key: DecodingKey| {
            key.family() == algorithm.family()
                && jsonwebtoken::crypto::verify(self.signature, self.signed.as_bytes(), &key, algorithm)
                    .unwrap_or(false)
        };
        // RFC 7515: a token that depends on an extension is invalid for whoever does not know it.
        if self.header["crit"].is_null() && keys.any(has_signed) { Ok(()) } else { Err(Error::Signature) }
    }

    /// Gives the subject, and when the token expires. Both times are since the Unix epoch.
    pub fn check_claims(
        &self,
        audience: &str,
        nonce: Option<&str>,
        now: Duration,
    ) -> Result<(String, Duration), Error> {
        let (claims, found) = (&self.claims, &self.claims["aud"]);
        let is_ours = match found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice) {
            [only] => only == audience,
            several => several.iter().any(|it| it == audience) && claims.get("azp").is_none_or(|it| it == audience),
        };
        if !is_ours {
            return Err(Error::Audience { found: text::line(&found.to_string()), wanted: audience.to_owned() });
        }
        let time =
            |name| claims[name].as_f64().map(|at| Duration::try_from_secs_f64(at.max(0.0)).unwrap_or(Duration::MAX));
        let expires = time("exp").ok_or(Error::MissingClaim("exp"))?;
        if expires <= now {
            return Err(Error::Expired((now - expires).as_secs()));
        }
        if let Some(start) = time("nbf").max(time("iat")).filter(|start| *start > now + CLOCK_SKEW) {
            return Err(Error::NotYetValid((start - now).as_secs()));
        }
        if nonce.is_some_and(|nonce| claims["nonce"] != nonce) {
            return Err(Error::Nonce);
        }
        let subject = claims["sub"].as_str().filter(|it| !it.is_empty()).ok_or(Error::MissingClaim("sub"))?;
        Ok((subject.to_owned(), expires))
    }
}
