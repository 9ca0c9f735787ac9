//! The files that a host should have: its config, its token, its actions and its unit.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use toml::{Table, Value};

use crate::{
    cli::{
        file,
        flags::ControllerFlags,
        install::{
            layout::{ACTIONS_FOLDER, Layout, TOKEN_FILE},
            protocol::{ACCEPT_UPGRADES, Plan, Service, UPGRADE_KEY, Upgrades},
        },
    },
    daemon::Settings,
    shim::{Kube, check_action_name},
    store::write_private,
};

const HEADING: &str = "# `clustercontroller install` keeps the keys that you add here, but not your comments.\n";

pub struct Files {
    /// Those that the host does not have yet, each with its content and its mode.
    changed: Vec<(PathBuf, Vec<u8>, u32)>,
    pub accepts_upgrades: bool,
}

pub fn read_config(layout: &Layout) -> anyhow::Result<Table> {
    let path = layout.config.display();
    match file::read_text(&layout.config) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Table::new()),
        // The parser's own message quotes the file, which may hold a token.
        text => text
            .with_context(|| format!("cannot read {path}"))?
            .parse()
            .map_err(|_| anyhow!("{path} is not TOML; correct it")),
    }
}

impl Files {
    /// Fails, with nothing changed, if the controller would refuse the config.
    pub fn plan(
        layout: &Layout,
        Plan { name, parents, token, extras }: Plan,
        service: Service,
        is_enrolled: bool,
    ) -> anyhow::Result<Self> {
        let (before, mut files) = (read_config(layout)?, Vec::new());
        let mut config = before.clone();
        config.extend(extras.config.parse::<Table>().ok().context("--site-config is not TOML")?);
        config.remove("token");
        let data = layout.data.to_string_lossy();
        let own = [("cluster-name", name.as_str()), ("token-file", TOKEN_FILE), ("data-dir", &data)];
        config.extend(own.map(|(key, value)| (key.to_owned(), value.into())));
        let is_new = !is_enrolled && !own.iter().all(|(key, _)| before.contains_key(*key));
        set_upgrades(&mut config, extras.upgrades, extras.upgrade_keys, is_new);
        if !parents.is_empty() {
            config.insert("parent-cluster".to_owned(), parents.into());
        }
        for (name, script) in extras.actions {
            check_action_name(&name).map_err(anyhow::Error::msg)?;
            let path = format!("{ACTIONS_FOLDER}/{name}");
            files.push((layout.config_folder.join(&path), STANDARD.decode(script)?, 0o700));
            let actions = config.entry("action").or_insert_with(|| Table::new().into());
            let actions = actions.as_table_mut().context("its \"action\" is a list; write it as an [action] table")?;
            actions.entry(name).or_insert(Value::String(path));
        }
        let text = format!("{HEADING}{config}");
        let accepts_upgrades = check(layout, &text)?.accepts_upgrades;
        if config != before {
            files.push((layout.config.clone(), text.into(), 0o600));
        }
        files.extend(token.map(|token| (layout.config_folder.join(TOKEN_FILE), token.into(), 0o600)));
        if service == Service::Systemd {
            let was_unconfined =
                || fs::read_to_string(&layout.unit).is_ok_and(|unit| !unit.contains("\nProtectSystem="));
            let unit = layout.unit_text(!extras.unconfined.unwrap_or_else(was_unconfined));
            files.push((layout.unit.clone(), unit.into(), 0o644));
        }
        files.retain(|(path, content, _)| fs::read(path).ok().as_ref() != Some(content));
        Ok(Self { changed: files, accepts_upgrades })
    }

    pub fn differ(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn write(&self) -> anyhow::Result<()> {
        for (path, content, mode) in &self.changed {
            make_folder_of(path)?;
            write_private(path, content)?;
            fs::set_permissions(path, Permissions::from_mode(*mode))?;
        }
        Ok(())
    }
}

fn set_upgrades(config: &mut Table, upgrades: Upgrades, keys: Vec<String>, is_new: bool) {
    if !keys.is_empty() {
        config.insert(UPGRADE_KEY.to_owned(), keys.into());
    }
    let is_undecided = is_new && !config.contains_key(ACCEPT_UPGRADES);
    if upgrades == Upgrades::On || (upgrades == Upgrades::OnIfNew && is_undecided) {
        config.insert(ACCEPT_UPGRADES.to_owned(), true.into());
    } else if upgrades == Upgrades::Off {
        // Off is the default, and without these keys the config suits release 0.1.0 too.
        config.retain(|key, _| ![ACCEPT_UPGRADES, UPGRADE_KEY].contains(&key));
    }
}

pub fn make_folder_of(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))
}

/// Tries the config beside the real one, so that its relative paths mean the same.
fn check(layout: &Layout, text: &str) -> anyhow::Result<Settings> {
    make_folder_of(&layout.config)?;
    let mut draft = tempfile::NamedTempFile::new_in(&layout.config_folder)?;
    draft.write_all(text.as_bytes())?;
    let unnamed = |error: String| anyhow!(error.replace(&*draft.path().to_string_lossy(), "its new site.toml"));
    let settings = ControllerFlags::settings_of(draft.path()).map_err(|error| unnamed(error.to_string()))?;
    if let Some(kubeconfig) = &settings.kube_config {
        Kube::find(Some(kubeconfig))?;
    }
    Ok(settings)
}
