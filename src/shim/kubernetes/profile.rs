//! One cluster and one user of a kubeconfig, with every file that they name read in, so that two can be compared.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use kube::config::{AuthInfo, Cluster, ExecConfig};
use serde_json::Value;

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
    pub user: User,
}

/// What is left of the user for kube or a plugin: `exec`, `auth-provider` and impersonation.
pub struct User(pub AuthInfo);

impl PartialEq for User {
    fn eq(&self, other: &Self) -> bool {
        serde_json::to_value(&self.0).ok() == serde_json::to_value(&other.0).ok()
    }
}

/// A file's text without what an editor or `echo` adds around it.
pub fn read_text(what: &str, file: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(file).map_err(|error| format!("its {what} {file} is unreadable: {error}"))?;
    match tidy(&text) {
        "" => Err(format!("its {what} {file} is empty")),
        text => Ok(text.to_owned()),
    }
}

fn tidy(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

impl Profile {
    pub fn new(mut cluster: Cluster, mut user: AuthInfo, namespace: String) -> Result<Self, String> {
        // Serialising is the one way to kube's secret fields without naming the crate that wraps them.
        let fields = [serde_json::to_value(&cluster), serde_json::to_value(&user)].map(Result::unwrap_or_default);
        let field = |name: &str| {
            let value = fields.iter().find_map(|fields| fields.get(name)).and_then(Value::as_str);
            value.map(tidy).filter(|value| !value.is_empty())
        };
        // Kube joins even an empty path to the kubeconfig's folder.
        let file = |name| field(name).filter(|file| !file.ends_with('/')).map(|file| read_text(name, file)).transpose();
        let pem = |name| match field(&format!("{name}-data")) {
            Some(data) => {
                let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
                let decoded = decoded.map_err(|_| format!("its {name}-data is not base64; copy the value again"))?;
                Ok(Some(tidy(&String::from_utf8_lossy(&decoded)).to_owned()))
            }
            None => file(name),
        };

        let authority = pem("certificate-authority")?;
        let identity = match (pem("client-certificate")?, pem("client-key")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("its user needs both a client-certificate and a client-key; add the other".into()),
        };
        // As in kubectl, the file beats an inline token, since it is the one that is renewed.
        let token = file("tokenFile").or_else(|fault| field("token").map(|_| None).ok_or(fault))?;
        let basic = |name| BASE64_STANDARD.encode(format!("{name}:{}", field("password").unwrap_or_default()));
        let authorization = match token.as_deref().or(field("token")) {
            Some(token) => Some(format!("Bearer {token}")),
            None => field("username").map(|name| format!("Basic {}", basic(name))),
        };

        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            cluster.certificate_authority = None;
            cluster.certificate_authority_data = authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem));
            exec.cluster = Some((&cluster).try_into().map_err(|error| format!("{error}"))?);
        }
        Ok(Self {
            server: server(field("server").ok_or("its cluster has no server; add one")?)?,
            namespace,
            authority,
            insecure: cluster.insecure_skip_tls_verify == Some(true),
            server_name: field("tls-server-name").map(str::to_owned),
            proxy_url: field("proxy-url").map(str::to_owned),
            obeys_proxy_variables: true,
            identity,
            authorization,
            user: User(AuthInfo {
                exec: user.exec,
                auth_provider: user.auth_provider,
                impersonate: user.impersonate.filter(|name| !name.is_empty()),
                impersonate_uid: user.impersonate_uid,
                impersonate_groups: user.impersonate_groups,
                impersonate_user_extra: user.impersonate_user_extra,
                ..AuthInfo::default()
            }),
        })
    }

    /// As in kubectl, a plugin is not run when the kubeconfig holds a token or a password.
    pub fn plugin(&self) -> Option<&ExecConfig> {
        self.user.0.exec.as_ref().filter(|_| self.authorization.is_none())
    }
}

fn server(given: &str) -> Result<String, String> {
    let wrong =
        || "its server is not a URL; write one such as https://10.0.0.1:6443, with no password in it".to_owned();
    let given = if given.contains("://") { given.to_owned() } else { format!("https://{given}") };
    let uri: Uri = given.parse().map_err(|_| wrong())?;
    let (scheme, default_port) = match uri.scheme_str() {
        Some("https") => ("https", 443),
        Some("http") => ("http", 80),
        _ => return Err(wrong()),
    };
    let (authority, host) = uri.authority().zip(uri.host().filter(|host| !host.is_empty())).ok_or_else(wrong)?;
    let port = match authority.as_str().strip_prefix(host) {
        Some("") => default_port,
        Some(_) if !authority.as_str().contains('@') => uri.port_u16().ok_or_else(wrong)?,
        _ => return Err(wrong()),
    };
    Ok(format!("{scheme}://{host}:{port}{}", uri.path().trim_end_matches('/')))
}
