//! Tells whoever has just started a new fleet how a site joins it.

use std::{
    io::{IsTerminal, Write, stderr},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use tracing::info;

use crate::{
    fleet::{Fleet, types::NewToken},
    net::Address,
    text,
};

static SHOWN: AtomicBool = AtomicBool::new(false);

/// A token goes only to a terminal, as anything else may be a log.
pub async fn show_once(fleet: Fleet, data_dir: PathBuf, address: Option<Address>) {
    if SHOWN.swap(true, Ordering::Relaxed) {
        return;
    }
    let credentials = data_dir.join("admin.kubeconfig");
    info!(credentials = %credentials.display(), "started a new fleet");
    let Some(address) = address else { return };
    let join = format!("clustercontroller -n NAME -p {address} --token");
    if stderr().is_terminal()
        && let Ok(created) = fleet.registry.create_token(NewToken::default()).await
    {
        let line = format!("\nUntil {}, this joins a site:\n\n  {join} {}\n\n", created.info.expires, created.token);
        let _ = stderr().write_all(line.as_bytes());
    } else {
        let folder = shell_word(&text::line(&data_dir.to_string_lossy()));
        info!(
            "to join a site, run `clustercontroller token create --data-dir {folder}` here, and `{join} TOKEN` there"
        );
    }
}

fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
