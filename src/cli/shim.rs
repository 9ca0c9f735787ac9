//! `shim`: the server side of `-r`.

use std::path::PathBuf;

use super::flags::helm_address;
use crate::{
    daemon::{self, Usage},
    message::{ListenAddress, text},
    shim::Kube,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the controller connects. Nothing on this port is authenticated
    #[arg(short, long, value_name = "ADDR", default_value = "127.0.0.1:8262")]
    listen: ListenAddress,
    /// The cluster's kubeconfig [default: $KUBECONFIG, the pod's account, ~/.kube/config, k3s's file]
    #[arg(short, long, value_name = "FILE")]
    kube_config: Option<PathBuf>,
    /// The HTTP service behind the destination `helm`
    #[arg(short = 't', long, alias = "helm-addr", value_name = "ADDR", default_value = "", hide_default_value = true)]
    helm_tiller_addr: String,
    /// Log more: 3 adds detail
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,
}

pub async fn run(Arguments { listen, kube_config, helm_tiller_addr, verbosity }: Arguments) -> anyhow::Result<()> {
    let helm = helm_address(&helm_tiller_addr).map_err(|error| Usage(format!("--helm-tiller-addr: {error}")))?;
    let kube = Kube::find(kube_config.as_deref()).map_err(|error| Usage(text::causes(&error)))?;
    let kube = kube.ok_or_else(|| Usage("a shim needs Kubernetes; give a kubeconfig with -k".into()))?;
    daemon::run_shim(&listen, kube, helm, verbosity).await
}
