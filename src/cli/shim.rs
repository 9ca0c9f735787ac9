//! `shim`: the server side of `-r`. It takes the start lines of OTE-Stack's two shims.

use std::{ffi::OsString, path::Path};

use super::{
    flags::{KlogFlags, helm_address},
    values,
};
use crate::{
    daemon::{self, Usage},
    net::ListenAddress,
    shim::Kube,
    text,
};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Arguments {
    /// Where the controller connects. Nothing on this port is authenticated
    #[arg(short, long, value_name = "ADDR", default_value = "127.0.0.1:8262")]
    listen: ListenAddress,
    /// The cluster's kubeconfig [default: $KUBECONFIG, the pod's account, ~/.kube/config, k3s's file]
    #[arg(short, long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    kube_config: Option<OsString>,
    /// The HTTP service behind the destination `helm`
    #[arg(short = 't', long, alias = "helm-addr", value_name = "ADDR", default_value = "", hide_default_value = true)]
    helm_tiller_addr: String,
    /// Log more: 3 adds detail
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,
    #[arg(short = 'r', long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = values::boolean)]
    lightweight_report: Option<bool>,
    #[command(flatten)]
    klog: KlogFlags,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let Arguments { listen, kube_config, helm_tiller_addr, verbosity, lightweight_report, klog } = arguments;
    let mut warnings = Vec::from_iter(klog.warning);
    if lightweight_report == Some(true) {
        warnings.push("--lightweight-report has no effect: this shim sends no edge reports".into());
    }
    // An empty one is how OTE-Stack is told to use its pod's account.
    let kube_config = kube_config.filter(|path| !path.is_empty());
    let helm = helm_address(&helm_tiller_addr).map_err(|error| Usage(format!("--helm-tiller-addr: {error}")))?;
    let kube = Kube::find(kube_config.as_deref().map(Path::new)).map_err(|error| Usage(text::causes(&error)))?;
    let kube = kube.ok_or_else(|| Usage("a shim needs Kubernetes; give a kubeconfig with -k".into()))?;
    daemon::run_shim(&listen, kube, helm, verbosity, warnings).await
}
