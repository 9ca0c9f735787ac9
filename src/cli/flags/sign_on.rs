//! The settings with which people reach a root by their browser: `--api-cert`, and single sign-on.

use std::{ops::RangeInclusive, path::PathBuf, str::FromStr, time::Duration};

use super::{layers::Layers, table::*};
use crate::{
    api::CertificateFiles,
    cli::{file, values},
    daemon::Usage,
    oidc,
};

const TTL_RANGE: RangeInclusive<Duration> = Duration::from_secs(2)..=Duration::from_secs(24 * 3600);

pub fn api_cert(layers: &Layers) -> Result<Option<CertificateFiles>, Usage> {
    match (layers.path(API_CERT)?, layers.path(API_KEY)?) {
        (None, None) => Ok(None),
        (Some(_), None) => Err(layers.refuse(API_CERT, "it needs its key; add --api-key FILE")),
        (None, Some(_)) => Err(layers.refuse(API_KEY, "it needs its certificate; add --api-cert FILE")),
        (Some(certificate), Some(key)) => {
            let files = CertificateFiles { certificate, key, read: file::read_text };
            files.load().map_err(|fault| Usage(format!("the operator API cannot be served: {fault}")))?;
            Ok(Some(files))
        }
    }
}

pub fn oidc(layers: &Layers) -> Result<Option<oidc::Settings>, Usage> {
    let Some(issuer) = layers.optional(OIDC_ISSUER, oidc::check_url)? else {
        let given =
            SETTINGS.iter().find(|setting| setting.name.starts_with("oidc-") && layers.set_by(setting).is_some());
        return given
            .map_or(Ok(None), |setting| Err(layers.refuse(setting, "it needs a provider; add --oidc-issuer URL")));
    };
    let text = |setting| Ok::<_, Usage>(layers.optional(setting, String::from_str)?.filter(|text| !text.is_empty()));
    let read = |setting, path: PathBuf| {
        let content = file::read_text(&path).map_err(|error| format!("cannot read {}: {error}", path.display()));
        let content = content.map(|content| content.trim().to_owned());
        content
            .and_then(|it| if it.is_empty() { Err(format!("{} is empty", path.display())) } else { Ok(it) })
            .map_err(|fault| layers.refuse(setting, fault))
    };
    let client_secret = match (text(OIDC_CLIENT_SECRET)?, layers.path(OIDC_CLIENT_SECRET_FILE)?) {
        (Some(_), Some(_)) => return Err(layers.refuse(OIDC_CLIENT_SECRET, "a file is given too; keep one of the two")),
        (None, Some(path)) => Some(read(OIDC_CLIENT_SECRET_FILE, path)?),
        (secret, None) => secret,
    };
    let authority = layers.path(OIDC_CA_FILE)?.map(|path| file::read_authorities(&path)).transpose();
    let ci_issuer = layers.optional(OIDC_CI_ISSUER, oidc::check_url)?;
    if ci_issuer.as_ref() == Some(&issuer) {
        return Err(layers.refuse(OIDC_CI_ISSUER, "the tokens of --oidc-issuer are taken anyway; leave it out"));
    }
    let ttl = layers.value(OIDC_TTL, values::duration)?;
    if !TTL_RANGE.contains(&ttl) {
        return Err(layers.refuse(OIDC_TTL, "it is out of range; give between 2s and 24h"));
    }
    let scopes = layers.list(OIDC_SCOPE, String::from_str)?;
    Ok(Some(oidc::Settings {
        issuer,
        ci_issuer,
        client_id: text(OIDC_CLIENT_ID)?
            .ok_or_else(|| layers.refuse(OIDC_ISSUER, "it needs a client; add --oidc-client-id ID"))?,
        client_secret,
        authority: authority.map_err(|fault| layers.refuse(OIDC_CA_FILE, fault))?,
        username_claim: layers.value(OIDC_USERNAME_CLAIM, String::from_str)?,
        groups_claim: layers.value(OIDC_GROUPS_CLAIM, String::from_str)?,
        scopes: scopes.iter().flat_map(|scopes| scopes.split_whitespace()).map(str::to_owned).collect(),
        parameters: layers.list(OIDC_PARAM, |pair| {
            pair.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
        })?,
        ttl,
    }))
}
