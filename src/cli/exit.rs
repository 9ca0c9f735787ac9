//! How a failure leaves the process: one message with no secret in it, and the right exit code.

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use regex::Regex;

use super::output::{self, ReaderLeft};
use crate::{daemon::Usage, text};

const WRONG_CALL: u8 = 2;

/// clap's errors quote a misplaced argument, which may be a token or a password.
fn without_secrets(message: &str) -> String {
    let pattern = |pattern| Regex::new(pattern).expect("the pattern is well formed");
    let message = pattern(r"(cc1\.[0-9a-f]{6,}\.)[A-Za-z0-9_-]+").replace_all(message, "${1}...");
    pattern(r"://[^/\s]*@").replace_all(&message, "://...@").into_owned()
}

/// For what the parser returns in place of arguments: help, the version, or a wrong call.
pub fn unparsed(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        // A reader that leaves early, such as `head`, is no failure of help.
        let _ = error.print();
        return ExitCode::SUCCESS;
    }
    output::note(output::harmless(&without_secrets(error.to_string().trim_end())));
    if error.kind() == ErrorKind::ArgumentConflict && error.get(ContextKind::InvalidSubcommand).is_some() {
        output::note("A command's options go after the command.");
    }
    let usage = error.get(ContextKind::Usage).map(ToString::to_string).unwrap_or_default();
    if error.kind() == ErrorKind::UnknownArgument && usage.contains("-- <ARGS>") {
        output::note("kubectl's own arguments go after --.");
    }
    ExitCode::from(WRONG_CALL)
}

pub fn failed(error: &anyhow::Error) -> ExitCode {
    // As with SIGPIPE: no message, but a failure, as the rest of the work was not done.
    if error.is::<ReaderLeft>() {
        return ExitCode::FAILURE;
    }
    output::note(format_args!("error: {}", without_secrets(&text::causes(error.as_ref()))));
    if error.chain().any(|cause| cause.is::<Usage>()) { ExitCode::from(WRONG_CALL) } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_and_passwords_are_left_out() {
        assert_eq!(without_secrets("'cc1.0123456789ab.Zm9v-_x' found"), "'cc1.0123456789ab....' found");
        assert_eq!(without_secrets("wss://ann:p@ss@host/path is wrong"), "wss://...@host/path is wrong");
        assert_eq!(without_secrets("no cluster cc1.example.com"), "no cluster cc1.example.com");
    }
}
