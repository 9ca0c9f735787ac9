//! One cluster and one user of a kubeconfig, with every file that they name read in, so that two can be compared.

use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::{
    fields::{file, inline, pem, tidy},
    kubeconfig::{Cluster, User},
    oidc,
    plugin::Plugin,
};

#[derive(PartialEq)]
pub struct Profile {
    /// With its port and its path prefix, and no slash at the end.
    pub server: String,
    pub namespace: String,
    pub authority: Option<String>,
    pub insecure: bool,
    pub server_name: Option<String>,
    pub proxy_url: Option<String>,
    pub obeys_proxy_variables: bool,
    /// A certificate chain and its key.
    pub identity: Option<(String, String)>,
    /// The value of the `Authorization` header.
    pub authorization: Option<String>,
    /// As in kubectl, there is none if the user has a token, a password or a certificate.
    plugin: Option<Plugin>,
    pub provider: Option<oidc::Settings>,
    /// Those of the fields `as`, `as-uid`, `as-groups` and `as-user-extra` that are set.
    pub acts_as: Map<String, Value>,
}

impl Profile {
    pub fn new(cluster: Cluster, user: User, namespace: String) -> Result<Self, String> {
        let authority =
            pem("certificate-authority", &cluster.certificate_authority, &cluster.certificate_authority_data)?;
        let needs_both = "its user needs both a client-certificate and a client-key; add the other";
        let identity = match pem("client-certificate", &user.client_certificate, &user.client_certificate_data)? {
            Some(chain) => {
                Some((chain, pem("client-key", &user.client_key, &user.client_key_data)?.ok_or(needs_both)?))
            }
            None => None,
        };
        // As in kubectl, the file beats an inline token, since it is the one that is renewed.
        let token = match file("tokenFile", &user.token_file) {
            Ok(Some(token)) => Some(token),
            // The server looks at a certificate first, and then the token does not matter.
            Ok(None) if identity.is_some() => tidy(&user.token),
            Ok(None) => inline("token", &user.token)?,
            Err(fault) => Some(inline("token", &user.token)?.ok_or(fault)?),
        };
        let login = tidy(&user.username).map(|name| format!("{name}:{}", user.password.trim()).into_bytes());
        let has_credentials = identity.is_some()
            || token.is_some()
            || login.is_some()
            || user.exec.is_some()
            || user.auth_provider.is_some();
        // Kubectl ignores a key that has no certificate.
        let has_key = !user.client_key.is_empty() || !user.client_key_data.is_empty();
        if has_key && !has_credentials {
            return Err(needs_both.into());
        }

        let is_secure = has_credentials || authority.is_some() || cluster.insecure_skip_tls_verify;
        let given = tidy(&cluster.server).ok_or("its cluster has no server; add one")?;
        let (server, login_in_url) = server(&given, is_secure)?;
        let basic = login.or(login_in_url).map(crate::net::authorization::basic);
        let authorization = token.map(|token| format!("Bearer {token}")).or(basic);

        let exec = user.exec.filter(|_| authorization.is_none() && identity.is_none());
        let acts_as = [
            ("as", json!(user.as_user), user.as_user.is_empty()),
            ("as-uid", json!(user.as_uid), user.as_uid.is_empty()),
            ("as-groups", json!(user.as_groups), user.as_groups.is_empty()),
            ("as-user-extra", json!(user.as_user_extra), user.as_user_extra.is_empty()),
        ];
        let acts_as = acts_as.into_iter().filter(|(.., is_empty)| !is_empty);
        Ok(Self {
            server,
            namespace,
            plugin: exec.map(|exec| Plugin::new(exec, &cluster, authority.as_deref())),
            authority,
            insecure: cluster.insecure_skip_tls_verify,
            server_name: tidy(&cluster.tls_server_name),
            proxy_url: tidy(&cluster.proxy_url),
            obeys_proxy_variables: true,
            identity,
            provider: user.auth_provider.filter(|_| authorization.is_none()).map(oidc::Settings::new).transpose()?,
            authorization,
            acts_as: acts_as.map(|(field, value, _)| (field.to_owned(), value)).collect(),
        })
    }

    pub fn plugin(&self) -> Option<&Plugin> {
        self.plugin.as_ref()
    }
}

/// The URL, and the `USER:PASSWORD` that was in it.
///
/// Kubectl takes a server with no scheme for a plain one, and drops its credentials and CA. Where there are any,
/// `is_secure`, they can only have been meant for TLS.
fn server(given: &str, is_secure: bool) -> Result<(String, Option<Vec<u8>>), String> {
    let wrong = || "its server is not a URL; write one such as https://10.0.0.1:6443".to_owned();
    let scheme = if is_secure { "https" } else { "http" };
    let given = if given.contains("://") { given.to_owned() } else { format!("{scheme}://{given}") };
    let uri: Uri = given.parse().map_err(|_| wrong())?;
    let (scheme, default_port) = match uri.scheme_str() {
        Some("https") => ("https", 443),
        Some("http") => ("http", 80),
        _ => return Err(wrong()),
    };
    let (authority, host) = uri.authority().zip(uri.host().filter(|host| !host.is_empty())).ok_or_else(wrong)?;
    let (login, address) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
    let port = if address == host { default_port } else { uri.port_u16().ok_or_else(wrong)? };
    let colon = if login.contains(':') { "" } else { ":" };
    let login = (!login.is_empty()).then(|| percent_decode_str(&format!("{login}{colon}")).collect());
    Ok((format!("{scheme}://{host}:{port}{}", uri.path().trim_end_matches('/')), login))
}
