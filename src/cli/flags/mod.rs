//! A controller's flags, variables and TOML file, turned into checked [`Settings`].

mod actions;
mod klog;
mod layers;
mod resolve;
mod sign_on;
mod table;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::Path};

use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, builder::PossibleValuesParser};

pub use klog::{KlogFlags, with_two_dashes};
use layers::{Environment, Layers};
pub use resolve::{default_data_dir, dialable, helm_address, upgrade_key};
use table::{SETTINGS, Setting, Shape};

use crate::daemon::{Settings, Usage};

/// The flags as they were typed. The parser checks none of them, so that one code path serves all three sources.
pub struct ControllerFlags {
    given: BTreeMap<&'static str, Vec<String>>,
    warning: Option<String>,
}

impl ControllerFlags {
    pub fn settings(&self) -> Result<Settings, Usage> {
        self.settings_in(&std::env::vars_os().collect())
    }

    /// The settings of a controller that is given only this file.
    pub fn settings_of(file: &Path) -> Result<Settings, Usage> {
        resolve::settings(&only(file)?)
    }

    fn settings_in(&self, environment: &Environment) -> Result<Settings, Usage> {
        let mut settings = resolve::settings(&Layers::gather(&self.given, environment)?)?;
        settings.warnings.extend(self.warning.clone());
        Ok(settings)
    }
}

fn only(file: &Path) -> Result<Layers, Usage> {
    Layers::gather(&[(table::CONFIG.name, vec![file.to_string_lossy().into_owned()])].into(), &Environment::new())
}

/// Whether a file is TOML, and each of its keys a setting.
pub fn check_keys(file: &Path) -> Result<(), Usage> {
    only(file).map(drop)
}

fn argument(setting: &Setting) -> Arg {
    let help = match setting.default.filter(|_| setting.shape != Shape::Switch) {
        Some(default) => format!("{} [default: {default}]", setting.help),
        None => setting.help.to_owned(),
    };
    let argument = Arg::new(setting.name).long(setting.name).short(setting.short).action(ArgAction::Append);
    let argument = argument.value_name(setting.value_name).help(help).help_heading(setting.heading);
    match setting.value_name {
        "BOOL" => argument.num_args(0..=1).require_equals(true).default_missing_value("true"),
        "FILE" => argument.value_hint(ValueHint::FilePath),
        "DIR" => argument.value_hint(ValueHint::DirPath),
        // Here the parser does know the choices, for the sake of completion.
        choices if choices.contains('|') => {
            argument.value_name("KIND").value_parser(PossibleValuesParser::new(choices.split('|')))
        }
        _ => argument,
    }
}

impl clap::Args for ControllerFlags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(argument)).args(klog::arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for ControllerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |setting: &Setting| Some((setting.name, matches.get_many(setting.name)?.cloned().collect()));
        Ok(Self { given: SETTINGS.iter().filter_map(values).collect(), warning: klog::warning(matches) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
