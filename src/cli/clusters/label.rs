//! `cluster label`.

use std::collections::BTreeMap;

use http::Method;

use super::{route, table};
use crate::{
    api::types::{self, CLUSTERS, Cluster, ClusterPatch, ClustersPatch, Timestamp},
    cli::{
        client::{Client, Connection},
        output::{self, Output},
        targets::Targets,
        values,
    },
    daemon::Usage,
    message::ClusterName,
    selector::check_label,
    text,
};

#[derive(clap::Args)]
#[command(override_usage = "clustercontroller cluster label <NAME|TARGETS> <K=V|K->... [OPTIONS]")]
pub struct Arguments {
    /// One cluster's exact name, unless targets are given. Then K=V sets a label, and K- removes one
    #[arg(value_name = "NAME|K=V|K-", required = true)]
    words: Vec<String>,
    /// Remove from those clusters every app that does not target them after the change
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn change(word: &str) -> Result<(String, Option<String>), String> {
    match word.strip_suffix('-') {
        _ if word.contains('=') => values::label(word).map(|(key, value)| (key, Some(value))),
        Some(key) => check_label(key, "").map(|()| (key.to_owned(), None)).map_err(|error| error.to_string()),
        None => Err(format!(
            "\"{}\" changes no label; write KEY=VALUE to set a label, or KEY- to remove one",
            text::line(word)
        )),
    }
}

/// Of one cluster by its name, which a root of any release takes, or else of the targets.
pub async fn patch(
    client: &Client,
    name: Option<&ClusterName>,
    targets: &types::Targets,
    change: ClusterPatch,
) -> anyhow::Result<Vec<Cluster>> {
    match name {
        Some(name) => Ok(vec![client.call(Method::PATCH, &route(name), &change).await?]),
        None => client.call(Method::PATCH, CLUSTERS, &ClustersPatch { targets: targets.clone(), change }).await,
    }
}

/// The JSON of a command with one NAME is that cluster, and not a list.
pub fn show<T: std::fmt::Display>(
    output: &Output,
    is_one: bool,
    clusters: &[Cluster],
    text: impl FnOnce() -> T,
) -> anyhow::Result<()> {
    match clusters {
        [cluster] if is_one => output.show(cluster, text),
        _ => output.show(&clusters, text),
    }
}

pub async fn run(Arguments { mut words, yes, targets, output, connection }: Arguments) -> anyhow::Result<()> {
    let targets = targets.optional()?;
    let name = match targets {
        Some(_) => None,
        None if words.len() < 2 || words[0].contains('=') => {
            return Err(Usage("give NAME, -c LIST, -l LABELS or --all, and then KEY=VALUE or KEY-".into()).into());
        }
        None => Some(
            words.remove(0).parse::<ClusterName>().map_err(|error| Usage(format!("{error}. For several, give -c")))?,
        ),
    };
    let mut labels = BTreeMap::new();
    for word in words {
        let (key, value) = change(&word).map_err(Usage)?;
        if labels.insert(key.clone(), value.clone()).is_some_and(|other| other != value) {
            return Err(Usage(format!("the label {} is changed twice; keep one", text::line(&key))).into());
        }
    }
    let change = ClusterPatch { labels, relay: None, remove_apps: yes };
    let clusters = patch(&connection.open()?, name.as_ref(), &targets.unwrap_or_default(), change).await?;
    show(&output, name.is_some(), &clusters, || table(&clusters, Timestamp::now()))?;

    let mut untargeted = BTreeMap::<_, Vec<_>>::new();
    for cluster in &clusters {
        cluster.untargeted_apps.iter().for_each(|app| untargeted.entry(app).or_default().push(&cluster.name));
    }
    let outcome = if yes {
        "is being removed from there"
    } else {
        "stays there as untargeted; to remove it, add --yes to its next `app apply`"
    };
    for (app, clusters) in untargeted {
        output::note(format_args!("the app {app} no longer targets {}, and {outcome}", output::some_of(&clusters)));
    }
    Ok(())
}
