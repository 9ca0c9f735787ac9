//! klog's flags, accepted so that the manifests of an OTE-Stack fleet keep working. Only `-v` has an effect.

use std::ffi::OsString;

use clap::{Arg, ArgAction, ArgMatches, Command};

const SWITCHES: [&str; 7] = [
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const VALUES: [&str; 8] = [
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_flush_frequency",
    "stderrthreshold",
    "vmodule",
];

/// Rewrites Go's `-logtostderr` and Kubernetes' `--log-dir` as the parser knows them.
pub fn with_two_dashes(arguments: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    arguments.map(|argument| {
        let Some(flag) = argument.to_str().and_then(|text| text.strip_prefix("--").or(text.strip_prefix('-'))) else {
            return argument;
        };
        let (name, value) = flag.split_at(flag.find('=').unwrap_or(flag.len()));
        let name = name.replace('-', "_");
        if SWITCHES.iter().chain(&VALUES).any(|known| *known == name) {
            format!("--{name}{value}").into()
        } else {
            argument
        }
    })
}

pub fn arguments() -> impl Iterator<Item = Arg> {
    let hidden = |name| Arg::new(name).long(name).hide(true).action(ArgAction::Append);
    let switches = SWITCHES.map(|name| hidden(name).num_args(0..=1).require_equals(true));
    switches.into_iter().chain(VALUES.map(hidden))
}

/// For a command other than the controller.
pub struct KlogFlags {
    pub warning: Option<String>,
}

impl clap::Args for KlogFlags {
    fn augment_args(command: Command) -> Command {
        command.args(arguments())
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for KlogFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { warning: warning(matches) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

/// Warns that the flags for a log file have no effect, so that nobody searches for the file.
pub fn warning(matches: &ArgMatches) -> Option<String> {
    let asks = |name: &&str| matches.get_one::<String>(name).is_some_and(|path| !path.is_empty());
    let name = ["log_dir", "log_file"].into_iter().find(asks)?;
    Some(format!("--{name} has no effect: the log goes to standard error"))
}
