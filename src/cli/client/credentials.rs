//! A kubeconfig that the root issued, or a login. No message here quotes it, as it holds a private key.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde::Deserialize;

use super::login::Login;
use crate::{cli::file, net::Address};

/// The arguments with which kubectl runs this program for a login's certificate. The login's file follows them.
pub const CREDENTIAL_COMMAND: [&str; 2] = ["credential", "--credentials"];

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Kubeconfig {
    current_context: Option<String>,
    contexts: Vec<Named<Pairing>>,
    clusters: Vec<Named<Server>>,
    users: Vec<Named<User>>,
}

#[derive(Deserialize)]
struct Named<T> {
    name: String,
    #[serde(alias = "context", alias = "cluster", alias = "user")]
    value: T,
}

#[derive(Deserialize)]
struct Pairing {
    cluster: String,
    user: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Server {
    server: String,
    certificate_authority_data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct User {
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    exec: Option<Exec>,
}

#[derive(Deserialize)]
struct Exec {
    args: Option<Vec<String>>,
}

/// The three PEM texts are as the file has them, once its base64 is undone.
#[derive(Clone)]
pub struct Credentials {
    pub path: PathBuf,
    pub server: Address,
    pub authorities: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    /// If they are a login, which is then in the file at `path`.
    pub login: Option<Login>,
}

fn find<T>(entries: Vec<Named<T>>, name: &str, kind: &str) -> anyhow::Result<T> {
    let entry = entries.into_iter().find(|entry| entry.name == name);
    entry.map(|entry| entry.value).with_context(|| format!("it has no {kind} named \"{name}\""))
}

fn decoded(field: Option<String>, name: &str) -> anyhow::Result<Vec<u8>> {
    let text: String = field.with_context(|| format!("it has no {name}"))?.split_whitespace().collect();
    STANDARD.decode(text).map_err(|_| anyhow!("its {name} is cut short or mistyped"))
}

/// The host and port of an `https://` URL.
pub fn address_of(url: &str) -> Option<Address> {
    let url: http::Uri = url.trim().parse().ok().filter(|url: &http::Uri| url.scheme_str() == Some("https"))?;
    Address::with_default_port(url.authority()?.as_str(), 443).ok()
}

impl Credentials {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let text = file::read_text(path)?;
        Login::parse(&text).map_or_else(|| Self::parse(&text, path), |login| Ok(Self::of_login(login?, path)))
    }

    pub(super) fn of_login(login: Login, path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            server: login.server.clone(),
            authorities: login.renewal.ca_certificate.clone().into(),
            certificate: login.renewal.certificate.clone().into(),
            key: login.key.clone().into(),
            login: Some(login),
        }
    }

    /// `path` only names the file in error messages.
    pub fn parse(kubeconfig: &str, path: &Path) -> anyhow::Result<Self> {
        let config: Kubeconfig = serde_saphyr::from_str(kubeconfig).map_err(|error| {
            let line = error.location().map(|place| format!(" (line {})", place.line())).unwrap_or_default();
            anyhow!("it is not a kubeconfig{line}")
        })?;
        let first = || config.contexts.first().map(|context| context.name.clone());
        let current = config.current_context.filter(|name| !name.is_empty()).or_else(first);
        let pairing = find(config.contexts, &current.context("it has no context")?, "context")?;
        let (server, user) =
            (find(config.clusters, &pairing.cluster, "cluster")?, find(config.users, &pairing.user, "user")?);
        let address = address_of(&server.server).context("its server is not https://HOST:PORT")?;
        if let Some([command @ .., path]) = user.exec.and_then(|exec| exec.args).as_deref()
            && command == CREDENTIAL_COMMAND
        {
            let login = Login::read(path.as_ref()).with_context(|| format!("there is no login in {path}"))?;
            return Ok(Self { server: address, ..Self::of_login(login, path.as_ref()) });
        }
        Ok(Self {
            path: path.to_owned(),
            server: address,
            login: None,
            authorities: decoded(server.certificate_authority_data, "certificate-authority-data")?,
            certificate: decoded(user.client_certificate_data, "client-certificate-data")?,
            key: decoded(user.client_key_data, "client-key-data")?,
        })
    }

    pub(super) fn tls(&self) -> anyhow::Result<Arc<ClientConfig>> {
        let certificates = |pem| CertificateDer::pem_slice_iter(pem).map_while(Result::ok);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.authorities));
        anyhow::ensure!(!roots.is_empty(), "its certificate-authority-data holds no certificate");
        let key = PrivateKeyDer::from_pem_slice(&self.key).map_err(|_| anyhow!("its client-key-data holds no key"))?;
        let config = ClientConfig::builder_with_provider(crate::identity::tls::provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(certificates(&self.certificate).collect(), key)
            .map_err(|_| anyhow!("its client certificate and key are not a pair"))?;
        Ok(Arc::new(config))
    }
}
