//! Runs a kubeconfig's `exec` credential plugin.
//!
//! Kube's own runner has no deadline, never runs a plugin again for a new certificate or after a 401, and puts the
//! plugin's output, which may be a token, in its error.

use std::{process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use super::kubeconfig::{Cluster, Exec};

/// A credential is replaced this long before it ends, so that none ends on its way to the server.
pub const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
/// The extension of a cluster that is meant for its plugin.
const CLUSTER_EXTENSION: &str = "client.authentication.k8s.io/exec";

#[derive(PartialEq)]
pub struct Plugin {
    exec: Exec,
    /// The value of `KUBERNETES_EXEC_INFO`.
    info: Value,
}

impl Plugin {
    pub fn new(exec: Exec, cluster: &Cluster, authority: Option<&str>) -> Self {
        let mut spec = json!({"interactive": false});
        if exec.provide_cluster_info {
            let config = cluster.extensions.iter().find(|named| named.name == CLUSTER_EXTENSION);
            spec["cluster"] = json!({"server": cluster.server, "config": config.map(|named| &named.extension)});
            let optional = [
                ("certificate-authority-data", json!(BASE64_STANDARD.encode(authority.unwrap_or_default()))),
                ("insecure-skip-tls-verify", json!(cluster.insecure_skip_tls_verify)),
                ("tls-server-name", json!(cluster.tls_server_name)),
                ("proxy-url", json!(cluster.proxy_url)),
            ];
            for (field, value) in optional.into_iter().filter(|(_, value)| value != "" && *value != false) {
                spec["cluster"][field] = value;
            }
        }
        Self { info: json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec}), exec }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Output {
    status: Credential,
}

pub async fn run(Plugin { exec, info }: &Plugin) -> Result<Credential, String> {
    let program = Some(&exec.command).filter(|it| !it.is_empty()).ok_or("its exec plugin has no command; add one")?;
    let failed = |fault: &str| format!("its exec plugin {program} {fault}");
    if exec.interactive_mode == "Always" {
        return Err(failed("needs a person at a terminal; give the controller credentials of its own"));
    }
    let mut command = Command::new(program);
    command.args(&exec.args).stdin(Stdio::null()).kill_on_drop(true);
    command.envs(exec.env.iter().map(|variable| (&variable.name, &variable.value)));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());

    let output = tokio::time::timeout(TIMEOUT, command.output()).await;
    let output = output.map_err(|_| failed(&format!("did not finish in {} s", TIMEOUT.as_secs())))?;
    let hint =
        Some(exec.install_hint.trim()).filter(|hint| !hint.is_empty()).unwrap_or("install it, or give its full path");
    let output = output.map_err(|error| failed(&format!("does not start: {error}; {hint}")))?;
    if !output.status.success() {
        // Its standard error is meant for people, and kubectl shows it too.
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(failed(&format!("failed ({}): {}", output.status, said.trim().lines().last().unwrap_or_default())));
    }
    let parsed = serde_json::from_slice(&output.stdout).ok().or_else(|| serde_saphyr::from_slice(&output.stdout).ok());
    let is_usable = |credential: &Credential| {
        credential.token.is_some()
            || (credential.client_certificate_data.is_some() && credential.client_key_data.is_some())
    };
    let credential = parsed.map(|Output { mut status }| {
        for field in [&mut status.token, &mut status.client_certificate_data, &mut status.client_key_data] {
            field.take_if(|value| value.is_empty());
        }
        status
    });
    let credential = credential.filter(is_usable);
    credential.ok_or_else(|| failed("printed no ExecCredential with a token or a certificate; try it with kubectl"))
}
