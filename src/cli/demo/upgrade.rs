//! The demo's upgrade: the same calls as `release add` and `upgrade start --wait`.

use std::{fs, io::Write, path::Path, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};

use crate::{
    api::types::{CLUSTERS, Cluster, NewUpgrade, RolloutOptions, Span, Targets, Timestamp, UpgradeStatus},
    cli::{
        client::Client,
        clusters,
        output::{Output, print},
        rollouts::{Status, Waiting},
        upgrades::{release, upgrade},
    },
};

const SOAK: Span = Span(Duration::from_secs(1));
const TIMEOUT: Duration = Duration::from_secs(120);

/// `copy` is where the new build is written.
pub async fn show(client: &Client, copy: &Path) -> anyhow::Result<()> {
    print(
        "\nLast, the root upgrades the shops' controllers through their own tunnels: one first, and then the other.\n\
         There is no newer version at hand, so the release is a copy of this program with a few bytes added.",
    )?;
    fs::copy(std::env::current_exe()?, copy)
        .and_then(|_| fs::File::options().append(true).open(copy)?.write_all(b"demo"))
        .with_context(|| format!("cannot write {}", copy.display()))?;
    print("\n$ clustercontroller release add ./copy")?;
    let id = release::add(client.clone(), &[copy.to_owned()]).await?.id;
    print(format_args!("{id}\n\n$ clustercontroller upgrade start {id} -l kind=shop --soak {SOAK} --wait"))?;
    let new = NewUpgrade {
        release: id.to_string(),
        targets: Targets { labels: Some("kind=shop".to_owned()), ..Targets::default() },
        rollout: RolloutOptions { soak: Some(SOAK), ..RolloutOptions::default() },
    };
    let api = upgrade::api(client.clone());
    let started: UpgradeStatus = api.post("", &new).await?;
    let waiting = Waiting::at_most(TIMEOUT);
    let code = waiting.report::<UpgradeStatus>(&api, &started, &started.overview(), &Output::text()).await?;
    ensure!(code == ExitCode::SUCCESS, "it did not complete");

    let clusters: Vec<Cluster> = client.get(CLUSTERS).await?;
    print(format_args!("\n$ clustercontroller cluster list\n{}", clusters::table(&clusters, Timestamp::now())))
}
