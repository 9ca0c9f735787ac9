//! Where the files go under a prefix, and the unit that names them.

use std::path::PathBuf;

use crate::text;

pub const USUAL_PREFIX: &str = "/usr/local";
pub const UNIT_NAME: &str = "clustercontroller.service";
pub const TOKEN_FILE: &str = "token";
pub const ACTIONS_FOLDER: &str = "actions";

const UNIT: &str = include_str!("../../../config/clustercontroller.service");

/// A prefix goes into a shell line and a unit, so it holds nothing that either gives a meaning.
pub fn check_prefix(given: &str) -> Result<String, String> {
    let path = given.strip_prefix('~').unwrap_or(given);
    let is_plain = path.bytes().all(|b| b.is_ascii_alphanumeric() || b"/-._+@".contains(&b));
    let prefix = given.trim_end_matches('/');
    if is_plain && path.starts_with('/') && !prefix.is_empty() {
        return Ok(prefix.to_owned());
    }
    let given = text::line(given);
    Err(format!("\"{given}\" cannot be the prefix; give a folder such as /opt/cc or '~/cc', with no space or quote"))
}

pub struct Layout {
    pub binary: PathBuf,
    pub config_folder: PathBuf,
    pub config: PathBuf,
    pub data: PathBuf,
    pub unit: PathBuf,
    /// The log of a controller that runs without systemd.
    pub log: PathBuf,
}

impl Layout {
    /// `prefix` is absolute.
    pub fn under(prefix: &str) -> Self {
        // The default data folder is used here, so that a site that was started by hand keeps its identity.
        let base = if [USUAL_PREFIX, "/usr"].contains(&prefix) { "" } else { prefix };
        Self {
            binary: format!("{prefix}/bin/clustercontroller").into(),
            config_folder: format!("{base}/etc/clustercontroller").into(),
            config: format!("{base}/etc/clustercontroller/site.toml").into(),
            data: format!("{base}/var/lib/clustercontroller").into(),
            unit: format!("{prefix}/lib/systemd/system/{UNIT_NAME}").into(),
            log: format!("{base}/var/log/clustercontroller.log").into(),
        }
    }

    pub fn unit_text(&self, is_confined: bool) -> String {
        let (binary, config) = (self.binary.display(), self.config.display());
        let mut is_in_sandbox = false;
        let lines = UNIT.lines().filter_map(|line| {
            is_in_sandbox = (is_in_sandbox || line.starts_with("# The sandbox")) && line != "[Install]";
            match line.split_once('=') {
                _ if is_in_sandbox && !is_confined => None,
                Some(("ExecStart", _)) => Some(format!("ExecStart={binary} --config {config}\n")),
                Some(("ReadWritePaths", _)) => Some(format!("ReadWritePaths={}\n", self.data.display())),
                _ => Some(format!("{line}\n")),
            }
        });
        lines.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_in_config_is_that_of_the_usual_prefix() {
        assert_eq!(Layout::under(USUAL_PREFIX).unit_text(true), UNIT);
        let open = Layout::under("/opt/cc").unit_text(false);
        assert!(open.contains("=/opt/cc/bin/clustercontroller --config /opt/cc/etc/clustercontroller/site.toml\n"));
        assert!(!open.contains("Protect") && open.ends_with("\n\n[Install]\nWantedBy=multi-user.target\n"), "{open}");
    }

    #[test]
    fn a_prefix_holds_nothing_for_a_shell_or_systemd() {
        assert_eq!(["/opt/cc/", "~/cc"].map(|prefix| check_prefix(prefix).unwrap()), ["/opt/cc", "~/cc"]);
        for prefix in ["", "/", "//", "opt", "~ann/cc", "/a b", "/a'b", "/$HOME", "/%h", "/a\n"] {
            assert!(check_prefix(prefix).is_err(), "{prefix:?}");
        }
    }
}
