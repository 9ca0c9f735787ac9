//! `demo`: a real tree of processes on this machine, shown at work through the same API as any fleet.

mod cleanup;
mod controllers;
mod upgrade;

use std::{path::Path, time::Instant};

use anyhow::ensure;

use super::{
    client::Client,
    clusters::tree,
    output::{self, ReaderLeft, print},
    request::{self, report::Style},
    ui,
};
use crate::{
    api::types::{CLUSTERS, Cluster, NewRequest, RequestSpec, Targets, Timestamp},
    signals::StopSignals,
};
use controllers::{Controllers, Site};

const RELAY_A: Site = Site { name: "relay-a", parent: "root", relay: true, kind: "relay" };
const RELAY_B: Site = Site { name: "relay-b", parent: "root", relay: true, kind: "relay" };
const SHOP_1: Site = Site { name: "shop-1", parent: "relay-a", relay: false, kind: "shop" };
const SHOP_2: Site = Site { name: "shop-2", parent: "relay-a", relay: false, kind: "shop" };
const PLANT_1: Site = Site { name: "plant-1", parent: "relay-b", relay: false, kind: "plant" };
const LINE_4: Site = Site { name: "line-4", parent: "plant-1", relay: false, kind: "plant" };
const LEVELS: [&[&Site]; 3] = [&[&RELAY_A, &RELAY_B], &[&SHOP_1, &SHOP_2, &PLANT_1], &[&LINE_4]];

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop after the show, instead of staying up to be tried
    #[arg(long)]
    exit: bool,
    #[arg(long, hide = true)]
    cleanup: bool,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.cleanup {
        return cleanup::run();
    }
    let mut signals = StopSignals::catch()?;
    let mut controllers = Controllers::new().await?;
    let show = async {
        let client = show(&mut controllers).await?;
        if !arguments.exit {
            let link = ui::create_link(&client).await?.url;
            print(format_args!(
                "\nThe dashboard shows this tree live. Your browser will warn that it does not know the demo's CA.\n\n  {link}"
            ))?;
        }
        print(next_steps(&controllers, arguments.exit))?;
        if !arguments.exit {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = Box::pin(show) => outcome,
        _ = signals.next() => Ok(()),
    };
    controllers.clear().await;
    output::note("The demo's processes and files are gone.");
    outcome
}

async fn show(controllers: &mut Controllers) -> anyhow::Result<Client> {
    print("Starting a root and six sites, each a process on this machine. Every site dials its parent, with a token.")?;
    let client = controllers.start_root().await?;
    for level in LEVELS {
        for site in level {
            controllers.join(&client, site).await?;
        }
        controllers.until_online(&client, level, |site, parent| parent == site.parent).await?;
    }
    show_tree(&client).await?;
    print("\nOne request fans out through the relays. Here the controllers answer; at a real site, Kubernetes would.")?;
    show_request(&client, None).await?;

    print("\nNow relay-a is killed, with no warning to anyone.")?;
    let killed = Instant::now();
    controllers.kill(RELAY_A.name).await?;
    controllers.until_online(&client, &[&SHOP_1, &SHOP_2], |site, parent| parent != site.parent).await?;
    print(format_args!("After {:.2}s its shops have found another way to the root.", killed.elapsed().as_secs_f64()))?;
    show_tree(&client).await?;
    show_request(&client, Some("kind=shop")).await?;

    controllers.start_site(&RELAY_A, None).await?;
    controllers.until_online(&client, &[&RELAY_A], |_, _| true).await?;
    print("\nrelay-a has been started again, and needed no token. Its shops go home once it has been well for 30s.")?;

    // The tree is still worth trying where the temporary folder is full, or no program may run from it.
    match upgrade::show(&client, &controllers.scratch()).await {
        Err(error) if !error.is::<ReaderLeft>() => output::warn(format!("the demo's upgrade failed: {error:#}")),
        outcome => outcome?,
    }
    Ok(client)
}

async fn show_tree(client: &Client) -> anyhow::Result<()> {
    let clusters: Vec<Cluster> = client.get(&format!("{CLUSTERS}?probe=true")).await?;
    print(format_args!("\n$ clustercontroller tree\n{}", tree::table(&clusters, Timestamp::now())))
}

async fn show_request(client: &Client, labels: Option<&str>) -> anyhow::Result<()> {
    let flags = labels.map_or_else(|| "--all".to_owned(), |labels| format!("-l {labels}"));
    print(format_args!("\n$ clustercontroller request {flags} -d status /"))?;
    let targets = Targets { clusters: None, labels: labels.map(str::to_owned), all: labels.is_none() };
    let request = RequestSpec { destination: Some("status".to_owned()), uri: "/".to_owned(), ..RequestSpec::default() };
    let request = NewRequest { targets, request, ..NewRequest::default() };
    ensure!(request::fan_out(client, &request, Style::Named).await?, "not every cluster of the demo answered");
    Ok(())
}

fn next_steps(controllers: &Controllers, exit: bool) -> String {
    let program = std::env::current_exe().map_or_else(|_| "clustercontroller".to_owned(), |path| quoted(&path));
    if exit {
        return format!("\nTo try commands on such a tree yourself, leave it running:\n\n  {program} demo\n");
    }
    let (data_dir, log) = (quoted(&controllers.data_dir("root")), quoted(&controllers.log(SHOP_1.name)));
    let plant = controllers.process_id(PLANT_1.name).unwrap_or_default();
    format!(
        "
The tree stays up until Ctrl-C. In another terminal, try:

  clustercontroller() {{ {program} \"$@\"; }}
  export CLUSTERCONTROLLER_DATA_DIR={data_dir}
  clustercontroller ui                    # a new link to the dashboard
  clustercontroller tree
  clustercontroller cluster get shop-1
  clustercontroller upgrade status
  clustercontroller request -c 'shop-*' -d status / -o json
  clustercontroller task wait $(clustercontroller request --queue --all -d status /)
  kill {plant}; clustercontroller tree    # stops plant-1; line-4 finds a way around it
  tail {log}
"
    )
}

/// As one word of a POSIX shell.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    if path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return path.into_owned();
    }
    format!("'{}'", path.replace('\'', r"'\''"))
}
