//! The destination `action`: commands that this site's own config names.
//!
//! A caller chooses only the name, the standard input and a shorter time limit. Nothing of a request becomes an
//! argument, and no shell is involved unless the site's own command is one.

mod output;
mod process;

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use tokio::process::Command;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{overloaded, owner};
use crate::{
    admission::Budget,
    message::{
        ClusterName, Code,
        action::{Ran, TIMEOUT_KEY},
        payload::{Answer, NoAnswer, Request},
        stream::Target,
    },
    text,
};

/// All that an action inherits. The rest may hold the token, a proxy's password or a cloud's keys.
const INHERITED: [&str; 5] = ["PATH", "HOME", "USER", "LANG", "TZ"];

pub fn check_action_name(name: &str) -> Result<(), String> {
    if Target::is_exposed_name(name) && name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(());
    }
    let name = text::line(name);
    Err(format!("\"{name}\" cannot name an action; use up to 63 letters, digits, '-', '_' and '.', such as restart"))
}

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub program: std::path::PathBuf,
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Actions {
    commands: BTreeMap<String, Action>,
    time_limit: Duration,
}

impl Actions {
    pub fn new(commands: BTreeMap<String, Action>, time_limit: Duration) -> Self {
        Self { commands, time_limit }
    }

    pub fn names(&self) -> Vec<&str> {
        self.commands.keys().map(String::as_str).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    /// The action's name, what it runs and its time limit, or else the answer that refuses the request.
    fn read(&self, cluster: &ClusterName, request: &Request) -> Result<(&str, &Action, Duration), Answer> {
        let (path, query) = request.uri.split_once('?').unwrap_or((&request.uri, ""));
        let asked = path.strip_prefix('/').unwrap_or(path);
        let Some((name, action)) = self.commands.get_key_value(asked) else {
            let names = text::line(&Vec::from_iter(self.commands.keys().map(String::as_str)).join(", "));
            let (asked, names) = (text::line(asked), if names.is_empty() { "none" } else { &names });
            let text = format!("{cluster} has no action \"{asked}\"; it has {names}, and --action there adds more");
            return Err(Answer::text(404, text));
        };
        if request.method != "POST" {
            return Err(Answer::text(405, "an action takes only POST"));
        }
        let mut limit = self.time_limit;
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            let asked = humantime::parse_duration(&value).ok().filter(|asked| key == TIMEOUT_KEY && !asked.is_zero());
            let wrong = || Answer::text(400, "an action's query holds only a timeout, as in ?timeout=10m");
            limit = limit.min(asked.ok_or_else(wrong)?);
        }
        Ok((name, action, limit))
    }

    /// Dropping the future ends the action's whole process group.
    pub async fn run(&self, cluster: &ClusterName, request: Request, slots: &Budget) -> Result<Answer, NoAnswer> {
        let (name, action, limit) = match self.read(cluster, &request) {
            Ok(found) => found,
            Err(refusal) => return Ok(refusal),
        };
        let slot = slots.try_acquire(&owner(request.user.as_ref()), 1).map_err(|full| overloaded(cluster, &full))?;
        let user = request.user.as_ref().map_or("admin", |user| user.user.trim_start_matches("clustercontroller:"));
        let mut command = Command::new(&action.program);
        command.args(&action.arguments).current_dir("/").env_clear().process_group(0);
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs([("ACTION_NAME", name), ("ACTION_CLUSTER", cluster.as_str()), ("ACTION_USER", user)]);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let group = match child {
            Ok(child) => process::Group::new(child),
            // With a shell's exit codes. A queued task would wait out its TTL for a command that was only not sent.
            Err(error) => {
                let exit_code = Some(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 });
                let stderr = format!("cannot start {}: {error}; check it at {cluster}\n", action.program.display());
                return Ok(answer(&Ran { exit_code, stderr, ..Ran::default() }));
            }
        };
        info!(action = name, user = text::line(user), "an action started");

        // In a task of its own, which outlives a cancel for as long as the processes take to end.
        let (cancel, name) = (CancellationToken::new(), name.to_owned());
        let _cancel_on_drop = cancel.clone().drop_guard();
        let ran = tokio::spawn(async move {
            let ran = group.see_through(request.body, limit, &cancel).await;
            let (timed_out, cancelled) = (ran.timed_out, cancel.is_cancelled());
            info!(action = name, code = ran.exit_code, signal = ran.signal, timed_out, cancelled, "an action ended");
            drop(slot);
            ran
        });
        let stopped = |_| NoAnswer::unknown(Code::SHUTDOWN, "the controller stopped while the action ran");
        Ok(answer(&ran.await.map_err(stopped)?))
    }
}

fn answer(ran: &Ran) -> Answer {
    let headers = vec![("content-type".into(), "application/json".into())];
    Answer { code: ran.status(), headers, body: serde_json::to_vec(ran).expect("it is plain data").into() }
}
