//! `kubeconfig`: the caller's own credentials, with a context for each cluster behind the gateway.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    api::{
        gateway,
        types::{Cluster, FLEET, FleetInfo},
    },
    cli::{
        client::{CREDENTIAL_COMMAND, Client, Connection, Credentials},
        output::{self, Output},
        targets::Targets,
    },
    identity::{API_SERVER_NAME, cluster_server_name, sec1_pem},
    message::ClusterName,
    net::Address,
};

const USER: &str = "clustercontroller";
/// Every kubectl has this version of the exec plugins' protocol, and only those since 1.22 have v1.
const EXEC_API_VERSION: &str = "client.authentication.k8s.io/v1beta1";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    /// Write servers with no path, for tools that drop it: `kubectl proxy`, and `kubectl get --raw` before 1.34
    #[arg(long)]
    no_prefix: bool,
    /// The address to write, such as a load balancer's [default: the one in your credentials]
    #[arg(long, value_name = "HOST:PORT")]
    server: Option<Address>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { targets, no_prefix, server, output, connection }: Arguments) -> anyhow::Result<()> {
    // Only its exact name targets the root, but a listing with no targets shows it.
    let with_root = targets.optional()?.is_some();
    let client = connection.open()?;
    let contexts = Contexts::fetch(&client, &targets.listing()?, with_root, no_prefix).await?;
    let own = client.credentials().clone();
    let config = contexts.kubeconfig(&Credentials { server: server.unwrap_or(own.server), ..own })?;
    output.show(&config, || yaml(&config))?;
    contexts.note_choice();
    Ok(())
}

/// All of a kubeconfig but its user.
pub struct Contexts {
    names: Vec<ClusterName>,
    /// The root's current CA. The one in a user's credentials may have retired since.
    authority: Option<String>,
    no_prefix: bool,
}

impl Contexts {
    /// One for each cluster that the route `listing` gives.
    pub async fn fetch(client: &Client, listing: &str, with_root: bool, no_prefix: bool) -> anyhow::Result<Self> {
        let clusters: Vec<Cluster> = client.get(listing).await?;
        let names = Vec::from_iter(clusters.into_iter().map(|row| row.name).filter(|it| with_root || !it.is_root()));
        ensure!(!names.is_empty(), "there is no cluster to write a context for; join a site first");
        Self::of(client, names, no_prefix).await
    }

    pub async fn of(client: &Client, names: Vec<ClusterName>, no_prefix: bool) -> anyhow::Result<Self> {
        let FleetInfo { ca_certificate, version, .. } = client.get(FLEET).await?;
        // Contexts without a prefix came in the same release as `ca_certificate`.
        ensure!(
            !no_prefix || ca_certificate.is_some(),
            "the root runs release {version}, which serves no context without a prefix; upgrade it, or leave out \
             --no-prefix"
        );
        Ok(Self { names, authority: ca_certificate, no_prefix })
    }

    pub fn only(&self, name: &ClusterName) -> Self {
        Self { names: vec![name.clone()], authority: self.authority.clone(), no_prefix: self.no_prefix }
    }

    pub fn yaml(&self, credentials: &Credentials) -> anyhow::Result<String> {
        self.kubeconfig(credentials).map(|config| yaml(&config) + "\n")
    }

    pub fn note_choice(&self) {
        if let [first, _, ..] = &self.names[..] {
            output::note(format_args!("{} contexts; choose one as in `kubectl --context {first}`", self.names.len()));
        }
    }

    fn kubeconfig(&self, credentials: &Credentials) -> anyhow::Result<Value> {
        let Credentials { server, authorities, .. } = credentials;
        let authority = BASE64_STANDARD.encode(self.authority.as_ref().map_or(&authorities[..], String::as_bytes));
        let cluster = |name| {
            let (server, server_name) = match self.no_prefix {
                true => (format!("https://{server}"), cluster_server_name(name)),
                false => (format!("https://{server}{}/{name}", gateway::PREFIX), API_SERVER_NAME.to_owned()),
            };
            json!({"name": name, "cluster": {
                "server": server,
                "tls-server-name": server_name,
                "certificate-authority-data": authority,
            }})
        };
        let context = |name| json!({"name": name, "context": {"cluster": name, "user": USER}});
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Config",
            // Among several, a default would let a forgotten `--context` change a cluster that nobody chose.
            "current-context": if let [only] = &self.names[..] { only.as_str() } else { "" },
            "clusters": self.names.iter().map(cluster).collect::<Vec<_>>(),
            "contexts": self.names.iter().map(context).collect::<Vec<_>>(),
            "users": [{"name": USER, "user": user(credentials)?}],
        }))
    }
}

fn user(Credentials { path, certificate, key, login, .. }: &Credentials) -> anyhow::Result<Value> {
    if login.is_some() {
        let text = |path: PathBuf| {
            path.into_os_string().into_string().map_err(|it| anyhow!("{} is not UTF-8; rename it", it.display()))
        };
        let (program, path) = (text(std::env::current_exe()?)?, text(std::path::absolute(path)?)?);
        let args = [&CREDENTIAL_COMMAND[..], &[&path]].concat();
        return Ok(json!({"exec": {"apiVersion": EXEC_API_VERSION, "command": program, "args": args}}));
    }
    let key = sec1_pem(key).with_context(|| format!("cannot use the key in {}", path.display()))?;
    Ok(
        json!({"client-certificate-data": BASE64_STANDARD.encode(certificate), "client-key-data": BASE64_STANDARD.encode(key)}),
    )
}

/// `credential`: what kubectl runs for a login's current certificate.
pub async fn print_credential(connection: Connection) -> anyhow::Result<()> {
    let client = connection.open()?;
    let Credentials { path, server, .. } = client.credentials();
    let not_login = || format!("{} is no login; run `clustercontroller login ROOT`", path.display());
    let login = client.current_login(server).await?.with_context(not_login)?;
    let status = json!({
        "expirationTimestamp": login.renew_at().to_string(),
        "clientCertificateData": login.renewal.certificate,
        "clientKeyData": sec1_pem(login.key.as_bytes())?,
    });
    output::print_json(&json!({"apiVersion": EXEC_API_VERSION, "kind": "ExecCredential", "status": status}))
}

/// Quotes every string, since kubectl reads YAML 1.1, where a cluster named `no`, `010` or `1_0` would not be one.
fn yaml(value: &Value) -> String {
    let indented = |value| yaml(value).replace('\n', "\n  ");
    let lines: Vec<_> = match value {
        Value::Array(items) => items.iter().map(|item| format!("- {}", indented(item))).collect(),
        Value::Object(fields) => {
            let gap = |value: &Value| if value.is_string() { " " } else { "\n  " };
            fields.iter().map(|(key, value)| format!("{key}:{}{}", gap(value), indented(value))).collect()
        }
        scalar => vec![scalar.to_string()],
    };
    lines.join("\n")
}
