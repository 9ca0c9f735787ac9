//! The flags of `install` that say whether hosts take releases from the root.

use std::path::Path;

use super::{binary::Binary, protocol::Upgrades};
use crate::{cli::flags, daemon::Usage};

const HEADING: &str = "Upgrades";

#[derive(clap::Args)]
pub struct UpgradeFlags {
    /// Let hosts that were installed earlier take releases from the root, as new ones do
    #[arg(long, help_heading = HEADING)]
    accept_upgrades: bool,
    /// Let no host take releases from the root
    #[arg(long, conflicts_with_all = ["accept_upgrades", "upgrade_key"], help_heading = HEADING)]
    no_upgrades: bool,
    /// Let hosts take only releases signed by this minisign public key, given as its text or a file here; repeatable
    #[arg(long, value_name = "KEY", help_heading = HEADING)]
    upgrade_key: Vec<String>,
}

impl UpgradeFlags {
    pub fn choice(&self) -> Upgrades {
        match (self.accept_upgrades, self.no_upgrades) {
            (true, _) => Upgrades::On,
            (_, true) => Upgrades::Off,
            _ => Upgrades::OnIfNew,
        }
    }

    /// The text of each, as a host does not have this machine's files.
    pub fn keys(&self) -> Result<Vec<String>, Usage> {
        let read = |key: &String| flags::upgrade_key(key, Path::new(key)).map(|key| key.text);
        self.upgrade_key
            .iter()
            .map(read)
            .collect::<Result<_, _>>()
            .map_err(|fault| Usage(format!("--upgrade-key: {fault}")))
    }

    /// The agent of release 0.1.0 would silently ignore these flags.
    pub fn check(&self, binaries: &[Binary]) -> Result<(), Usage> {
        if (self.accept_upgrades || !self.upgrade_key.is_empty()) && binaries.iter().any(|it| it.predates_upgrades) {
            let remedy = "give a later one, or leave out --accept-upgrades and --upgrade-key";
            return Err(Usage(format!("--binary: a build from before 0.2.0 takes no upgrades; {remedy}")));
        }
        Ok(())
    }
}
