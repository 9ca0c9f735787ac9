//! `registry config`: what makes containerd or k3s pull through a mirror, and never from a registry itself.

use crate::{cli::output, net::Address};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Runtime {
    /// A hosts.toml
    Containerd,
    /// A registries.yaml
    K3s,
}

#[derive(clap::Args)]
pub struct Arguments {
    runtime: Runtime,
    /// Where the nodes reach the site's --registry-listen, as HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = mirror_address)]
    mirror: Address,
}

fn mirror_address(text: &str) -> Result<Address, String> {
    let address = text.trim_start_matches("http://").trim_end_matches('/').parse::<Address>();
    crate::cli::flags::dialable(address)
}

pub async fn run(Arguments { runtime, mirror }: Arguments) -> anyhow::Result<()> {
    output::print(match runtime {
        Runtime::Containerd => format!(
            "# Save as /etc/containerd/certs.d/_default/hosts.toml for every registry (containerd 1.7 or later),\n\
             # or as /etc/containerd/certs.d/REGISTRY/hosts.toml for one. config_path must name that certs.d.\n\
             # With the mirror as its server, containerd never turns to the registry itself.\n\
             server = \"http://{mirror}\"\n\n\
             [host.\"http://{mirror}\"]\n  capabilities = [\"pull\", \"resolve\"]"
        ),
        Runtime::K3s => format!(
            "# Save as /etc/rancher/k3s/registries.yaml on each node, and restart k3s. Put\n\
             # `disable-default-registry-endpoint: true` in its config.yaml, so that it never turns to a registry itself.\n\
             mirrors:\n  \"*\":\n    endpoint:\n      - \"http://{mirror}\""
        ),
    })
}
