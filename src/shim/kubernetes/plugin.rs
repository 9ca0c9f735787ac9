//! Runs a kubeconfig's `exec` credential plugin.
//!
//! Kube's own runner has no deadline, never runs a plugin again for a new certificate or after a 401, and puts the
//! plugin's output, which may be a token, in its error.

use std::{process::Stdio, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(30);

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

pub async fn run(exec: &ExecConfig) -> Result<Credential, String> {
    let program = exec.command.as_deref().ok_or("its exec plugin has no command; add one")?;
    let failed = |fault: &str| format!("its exec plugin {program} {fault}");
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(failed("needs a person at a terminal; give the controller credentials of its own"));
    }
    let mut spec = json!({"interactive": false});
    if let Some(cluster) = &exec.cluster {
        spec["cluster"] = json!(cluster);
    }
    let info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": spec});
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten()).stdin(Stdio::null()).kill_on_drop(true);
    command.envs(exec.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());

    let output = tokio::time::timeout(TIMEOUT, command.output()).await;
    let output = output.map_err(|_| failed(&format!("did not finish in {} s", TIMEOUT.as_secs())))?;
    let hint = exec.install_hint.as_deref().unwrap_or("install it, or give its full path").trim();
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
    let credential = parsed.map(|Output { status }| status).filter(is_usable);
    credential.ok_or_else(|| failed("printed no ExecCredential with a token or a certificate; try it with kubectl"))
}
