//! `kubeconfig`: the caller's own credentials, with a context for each cluster behind the gateway.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    api::{gateway, types::Cluster},
    cli::{
        client::{Connection, Credentials},
        output::{self, Output},
        targets::Targets,
    },
    identity::API_SERVER_NAME,
    message::ClusterName,
};

const USER: &str = "clustercontroller";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { targets, output, connection }: Arguments) -> anyhow::Result<()> {
    let is_narrowed = targets.optional()?.is_some();
    let client = connection.open()?;
    let clusters: Vec<Cluster> = client.get(&targets.listing()?).await?;
    // Only its exact name targets the root, but a listing with no targets shows it.
    let names: Vec<_> =
        clusters.into_iter().map(|row| row.name).filter(|name| is_narrowed || !name.is_root()).collect();
    anyhow::ensure!(!names.is_empty(), "there is no cluster to write a context for; join a site first");
    let config = kubeconfig(client.credentials(), &names);
    output.show(&config, || yaml(&config))?;
    if let [first, _, ..] = &names[..] {
        output::note(format_args!("{} contexts; choose one as in `kubectl --context {first}`", names.len()));
    }
    Ok(())
}

fn kubeconfig(credentials: &Credentials, names: &[ClusterName]) -> Value {
    let Credentials { server, authorities, certificate, key, .. } = credentials;
    let authorities = BASE64_STANDARD.encode(authorities);
    let cluster = |name| {
        json!({"name": name, "cluster": {
            "server": format!("https://{server}{}/{name}", gateway::PREFIX),
            "tls-server-name": API_SERVER_NAME,
            "certificate-authority-data": authorities,
        }})
    };
    let context = |name| json!({"name": name, "context": {"cluster": name, "user": USER}});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        // Among several, a default would let a forgotten `--context` change a cluster that nobody chose.
        "current-context": if let [only] = names { only.as_str() } else { "" },
        "clusters": names.iter().map(cluster).collect::<Vec<_>>(),
        "contexts": names.iter().map(context).collect::<Vec<_>>(),
        "users": [{"name": USER, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(certificate),
            "client-key-data": BASE64_STANDARD.encode(key),
        }}],
    })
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
