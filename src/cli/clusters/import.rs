//! `cluster import`.

use std::path::PathBuf;

use http::Method;

use super::{One, table};
use crate::{
    api::types::{CLUSTERS, Cluster, NewImport, Timestamp},
    cli::{output, values},
    daemon::Usage,
    shim::inline_kubeconfig,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    one: One,
    /// Its kubeconfig; the files that this names are read here, and sent along
    #[arg(short, long, value_name = "FILE", alias = "kubeconfig")]
    kube_config: PathBuf,
    /// The context to import [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// A label for the cluster; repeatable
    #[arg(long = "label", value_name = "K=V", value_delimiter = ',', value_parser = values::label)]
    labels: Vec<(String, String)>,
    /// Give a cluster that is imported already this kubeconfig, as when its credentials are renewed
    #[arg(long)]
    replace: bool,
}

pub async fn run(Arguments { one, kube_config, context, labels, replace }: Arguments) -> anyhow::Result<()> {
    let kubeconfig = inline_kubeconfig(&kube_config, context.as_deref()).map_err(|error| Usage(error.to_string()))?;
    let new = NewImport { name: one.name, kubeconfig, labels: labels.into_iter().collect(), replace };
    let cluster: Cluster = one.connection.open()?.call(Method::POST, CLUSTERS, &new).await?;
    one.output.show(&cluster, || table(std::slice::from_ref(&cluster), Timestamp::now()))?;
    if !cluster.online {
        output::note("warning: it is imported, but does not answer; the root keeps trying, and --replace corrects it");
    }
    Ok(())
}
