//! A team's day: asking the whole fleet, being told what breaks, and signing in with the company's account.

mod api_cert;
mod kubectl;
mod lists;
mod logs;
mod prometheus;
mod provider;
mod sign_on;
mod tokens;
mod webhooks;

use std::{path::Path, process::Command};

use crate::support::*;

/// For a command that runs the user's kubectl.
fn with_kubectl(mut command: Command, lab: &Lab) -> Command {
    let kubectl = lab.program("kubectl");
    let (folder, path) = (Path::new(kubectl.get_program()).parent().unwrap(), std::env::var("PATH").unwrap());
    command.env("PATH", format!("{}:{path}", folder.display()));
    command.env("KUBECACHEDIR", lab.data_dir().join("kubectl-cache"));
    // kubectl warns if it cannot look for its settings there.
    if !command.get_envs().any(|(name, home)| name == "HOME" && home.is_some_and(|home| Path::new(home).is_dir())) {
        command.env("HOME", lab.data_dir());
    }
    command
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

/// Starts a site, and waits until the root knows whether it has Kubernetes.
#[track_caller]
fn join(root: &Controller, name: &str, parent: impl std::fmt::Display, labels: &str, args: &[&str]) -> Controller {
    let labels = Vec::from_iter(labels.split_whitespace().flat_map(|label| ["--label", label]));
    let site = root.admit(Controller::site(name, parent, &root.token(&labels)).with(args));
    root.wait_cluster(name, "known", |it| it["hasKubernetes"] == false || it["health"] == "healthy");
    site
}

/// NAME.crt, which signs itself and has these alternative names, and NAME.key.
fn self_signed(folder: &Path, name: &str, hosts: &str) {
    let line = format!(
        "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -addext subjectAltName={hosts} -keyout {name}.key -out {name}.crt"
    );
    run(tool("openssl").current_dir(folder).args(words(&line))).ok();
}
