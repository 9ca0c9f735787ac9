//! The half of `install` that runs on a host: the hidden command `install-agent`.
//!
//! A running controller is stopped only once its new settings have passed, and before any file changes. So an
//! interrupted run leaves either the old controller with its old files, or none, which the next run starts.

mod files;
mod service;

use std::{fs::File, io::BufRead};

use anyhow::{Context, ensure};
use serde::{Serialize, de::DeserializeOwned};

use self::{files::Files, service::Manager};
use super::{
    layout::{Layout, TOKEN_FILE, check_prefix},
    protocol::{Applied, Check, Enrolled, Found, MARK, Plan, Seen, Service},
};
use crate::{
    cli::output,
    edge,
    store::{DataDir, EmbeddedStore, SiteStore, StoreError},
    text,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = check_prefix)]
    prefix: String,
}

fn send(answer: Result<impl Serialize, String>) -> anyhow::Result<()> {
    output::print(format_args!("{MARK}{}", serde_json::to_string(&answer)?))
}

/// `None` once `install` has closed the connection.
fn receive<T: DeserializeOwned>() -> anyhow::Result<Option<T>> {
    let Some(line) = std::io::stdin().lock().lines().next().transpose()? else { return Ok(None) };
    // The parser's own message could quote the token.
    serde_json::from_str(&line).ok().context("`install` is of another release than --binary; use one of both").map(Some)
}

pub async fn run(Arguments { prefix }: Arguments) -> anyhow::Result<()> {
    serve(&Layout::under(&prefix)).await.or_else(|error| send(Err::<(), _>(text::causes(error.as_ref()))))
}

async fn serve(layout: &Layout) -> anyhow::Result<()> {
    let data = layout.data.display();
    ensure!(
        !EmbeddedStore::exists_in(&layout.data),
        "{data} holds a root; leave this host out, or give another --prefix"
    );
    let has_parent = files::read_config(layout)?.contains_key("parent-cluster");
    let mut manager = Manager::find(layout);
    let member = enrolled(layout).await?;
    let is_enrolled = member.is_some();
    send(Ok(Found { enrolled: member, has_parent, processes: Some(manager.process_ids()) }))?;

    let Some(plan) = receive()? else { return Ok(()) };
    let applied = apply(layout, &mut manager, plan, is_enrolled)?;
    let is_ours = applied.service != Service::Other;
    send(Ok(applied))?;

    while let Some(Check { is_online }) = receive()? {
        if is_online {
            // An enrolled site needs no token. Its file is usually gone already.
            let _ = std::fs::remove_file(layout.config_folder.join(TOKEN_FILE));
        }
        let (has_ended, key) = (is_ours && manager.has_ended(), enrolled(layout).await?.map(|enrolled| enrolled.key));
        send(Ok(Seen { has_ended, key, last_problem: manager.last_problem() }))?;
    }
    Ok(())
}

async fn enrolled(layout: &Layout) -> anyhow::Result<Option<Enrolled>> {
    let member = edge::enrolled(&SiteStore::read_only(&layout.data)).await?;
    Ok(member.map(|member| Enrolled {
        name: member.name().clone(),
        key: member.key().public().id().to_hex(),
        fleet: member.trust().authorities().first().map(|first| first.key.id().to_hex()).unwrap_or_default(),
    }))
}

fn apply(layout: &Layout, manager: &mut Manager<'_>, plan: Plan, is_enrolled: bool) -> anyhow::Result<Applied> {
    // An agent whose connection was cut carries on, and must finish before the next looks at its work.
    let folder = layout.binary.parent().unwrap_or(&layout.binary);
    let turn = File::open(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    // Some network file systems cannot lock a folder, which is no reason to refuse them.
    let _ = turn.lock();
    let running = manager.running();
    if running.is_empty() {
        // This also makes the data folder, which the unit's sandbox needs.
        match DataDir::open(&layout.data) {
            Err(StoreError::InUse { place }) => {
                ensure!(plan.token.is_none(), "a controller that `install` did not start uses {place}; stop it first");
                return Ok(Applied {
                    service: Service::Other,
                    has_changed: false,
                    processes: Some(Vec::new()),
                    accepts_upgrades: None,
                });
            }
            opened => drop(opened?),
        }
    }
    let files = Files::plan(layout, plan, manager.service(), is_enrolled)?;
    let has_changed = files.differ() || !manager.is_current(&running);
    if has_changed {
        manager.stop(&running)?;
        files.write()?;
        manager.start()?;
    }
    Ok(Applied {
        service: manager.service(),
        has_changed,
        processes: Some(manager.process_ids()),
        accepts_upgrades: Some(files.accepts_upgrades),
    })
}
