//! Reads the commands that `--action` names.
//!
//! No message quotes a command, as its arguments may hold a password.

use std::collections::BTreeMap;

use super::{layers::Layers, table::*};
use crate::{
    cli::values,
    daemon::Usage,
    shim::{Action, Actions, check_action_name},
};

const SHELL_WORDS: [&str; 9] = ["|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"];

pub fn actions(layers: &Layers) -> Result<Actions, Usage> {
    let mut commands = BTreeMap::new();
    for given in layers.values(ACTION) {
        let (name, mut action) = parse(given).map_err(|fault| layers.refuse(ACTION, fault))?;
        // A bare name is looked for in PATH.
        if action.program.components().count() > 1 {
            let program = layers.anchored(ACTION, action.program);
            action.program = std::path::absolute(program).map_err(|error| layers.refuse(ACTION, error))?;
        }
        if commands.insert(name, action).is_some() {
            return Err(layers.refuse(ACTION, format!("\"{name}\" is given twice; keep one")));
        }
    }
    let commands = commands.into_iter().map(|(name, action)| (name.to_owned(), action)).collect();
    Ok(Actions::new(commands, layers.value(ACTION_TIMEOUT, values::duration)?))
}

fn parse(given: &str) -> Result<(&str, Action), String> {
    let (name, command) = given.split_once('=').ok_or("a name is missing; write NAME=COMMAND")?;
    let name = name.trim();
    check_action_name(name)?;
    let words = shlex::split(command).ok_or_else(|| format!("a quote is not closed in {name}; close it"))?;
    let is_bare = |word: &String| command.split_whitespace().any(|bare| bare == word);
    if let Some(word) = words.iter().find(|word| SHELL_WORDS.contains(&word.as_str()) && is_bare(word)) {
        return Err(format!("{name} has a {word}, but no shell reads it; write sh -c '...', or name a script"));
    }
    match words.split_first().filter(|(program, _)| !program.is_empty()) {
        Some((program, arguments)) => Ok((name, Action { program: program.into(), arguments: arguments.to_vec() })),
        None => Err(format!("{name} has no command; write NAME=COMMAND")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_split_as_a_shell_would_and_nothing_is_expanded() {
        let (name, action) = parse(" up = sh -c 'a | b, c' $HOME x=1 ';'").unwrap();
        assert_eq!((name, action.program.to_str()), ("up", Some("sh")));
        assert_eq!(action.arguments, ["-c", "a | b, c", "$HOME", "x=1", ";"]);
        for (given, cause) in [
            ("reboot", "a name is missing"),
            ("../up=true", "cannot name an action"),
            ("up= ", "no command"),
            ("up=echo 'secret", "not closed"),
            ("up=echo secret | tee", "no shell reads it"),
        ] {
            let error = parse(given).unwrap_err();
            assert!(error.contains(cause) && !error.contains("secret"), "{error}");
        }
    }
}
