//! The file that `login` writes: a key, its certificate of minutes, and the secret that renews it.

use std::{
    fs::DirBuilder,
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::{
    api::types::{Renewal, SignedIn, Timestamp},
    cli::{env, file},
    net::Address,
};

const VERSION: u32 = 1;

/// Its times are by this machine's clock, which may differ from the root's.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub(in crate::cli) login_version: u32,
    pub server: Address,
    pub key: String,
    pub secret: String,
    /// Read again for each renewal.
    pub id_token_file: Option<PathBuf>,
    /// That of `login --ca-file`, for the next login there.
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
    pub received: Timestamp,
    pub renewal: Renewal,
}

/// Where it is unless another file is named.
pub fn usual_path() -> Option<PathBuf> {
    Some(env::base_directory("XDG_CONFIG_HOME", ".config")?.join("clustercontroller/login.json"))
}

pub fn read_id_token(path: &Path) -> anyhow::Result<String> {
    let text = file::read_text(path).with_context(|| format!("cannot read the ID token in {}", path.display()))?;
    // No token holds a space or a quote, which `jq` without -r leaves around it.
    Ok(text.split(|c: char| c.is_whitespace() || c == '"').collect())
}

impl Login {
    pub fn new(server: Address, SignedIn { key, secret, renewal }: SignedIn, id_token_file: Option<PathBuf>) -> Self {
        Self {
            login_version: VERSION,
            server,
            key,
            secret,
            id_token_file,
            ca_file: None,
            received: Timestamp::now(),
            renewal,
        }
    }

    /// `None` for another kind of file.
    pub fn parse(text: &str) -> Option<anyhow::Result<Self>> {
        let json: serde_json::Value = serde_json::from_str(text).ok()?;
        let login = (*json.get("loginVersion")? == VERSION).then(|| serde_json::from_value(json).ok()).flatten();
        Some(login.context("it is damaged, or from a newer release; run `clustercontroller login` again"))
    }

    pub fn read(path: &Path) -> Option<Self> {
        Self::parse(&file::read_text(path).ok()?)?.ok()
    }

    /// Whole or not at all, as other commands may be reading it. Only its owner can read it.
    pub fn save(&self, path: &Path) -> anyhow::Result<()> {
        let save = || {
            let folder = std::path::absolute(path)?.with_file_name("");
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            // Not `write_private`, whose temporary file has one name: several commands may renew at once.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&serde_json::to_vec_pretty(self)?)?;
            anyhow::Ok(file.persist(path).map(drop)?)
        };
        save().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn renew_at(&self) -> Timestamp {
        self.received.plus(self.renewal.lasts.0.mul_f64(0.6))
    }

    /// Also if the clock has been set back.
    pub fn is_due(&self) -> bool {
        !(self.received..self.renew_at()).contains(&Timestamp::now())
    }
}
