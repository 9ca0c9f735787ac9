//! `request --queue`, and `task get|wait|list|retry|cancel`.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::Context;
use http::Method;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{
    client::{self, Client, Connection, NotSent, USUAL_TIMEOUT, is_outage},
    output::{self, Output, Table},
    request::{progress::Progress, ran, report},
    targets::Targets,
    values,
};
use crate::{
    api::{
        tasks::{Cancel, NewTask, Retry, TASKS, Task, TaskId, TaskOutcome, TaskState},
        types::{Span, Timestamp},
    },
    identity::random,
    message::action,
    text,
};

/// How often the progress is brought up to date. The end of the task is heard of at once.
const POLL: Duration = Duration::from_secs(2);
/// More clusters than this with one state and one cause share a line.
const MAX_ALIKE: usize = 20;
const START_CHARS: usize = 80;
/// Several times what a change of leader takes.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(120);
const REDIAL: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a task as it stands, with its answers
    Get(One),
    /// Wait until no result is pending, and show a line for each; fails unless all are done
    Wait {
        #[command(flatten)]
        one: One,
        /// Stop waiting after this long; the task goes on
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        timeout: Option<Duration>,
    },
    /// List tasks, oldest first
    List {
        /// Only those with a result that is pending, unknown, failed, expired, cancelled or done; repeatable
        #[arg(long, value_name = "STATE")]
        state: Vec<String>,
        /// Only those that this user submitted
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Only those of this last stretch of time
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        since: Option<Duration>,
        /// Only the latest so many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Run a task again wherever it is neither done nor pending, even where it may have run
    Retry {
        #[command(flatten)]
        one: One,
        /// How long the new attempt waits for each cluster [default: the task's own]
        #[arg(long, value_name = "DURATION", value_parser = values::duration)]
        ttl: Option<Duration>,
        #[command(flatten)]
        targets: Targets,
    },
    /// End whatever is pending; what has been sent already becomes unknown
    Cancel {
        #[command(flatten)]
        one: One,
        /// Only where it has not been sent; whatever is running goes on
        #[arg(long)]
        only_waiting: bool,
        #[command(flatten)]
        targets: Targets,
    },
}

#[derive(clap::Args)]
pub struct One {
    /// The id that `request --queue` printed
    id: TaskId,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

fn route(id: &TaskId) -> String {
    client::below(TASKS, id.as_str())
}

/// The id is chosen here, so that a caller who loses the root's reply can still find out what happened.
pub async fn submit(client: &Client, task: NewTask, output: &Output) -> anyhow::Result<()> {
    let id = TaskId::from_random(random());
    let task: Task = match client.call(Method::POST, TASKS, &NewTask { id: Some(id.clone()), ..task }).await {
        Err(error) if is_outage(&error) && !error.is::<NotSent>() => {
            return Err(
                error.context(format!("the task may have been stored; see `task get {id}` before you try again"))
            );
        }
        task => task?,
    };
    output.show(&task, || &task.id)
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Get(One { id, output, connection }) => {
            show(&connection.open()?.get(&route(&id)).await?, &output, Bodies::Whole)?
        }
        Command::Wait { one: One { id, output, connection }, timeout } => {
            let task = wait(&connection.open()?, &id, timeout).await?;
            show(&task, &output, Bodies::Start)?;
            if task.state == TaskState::Pending {
                output::note("--timeout has passed; the task goes on");
            }
            if task.state != TaskState::Done {
                return Ok(ExitCode::FAILURE);
            }
        }
        Command::List { state, user, since, limit, targets, output, connection } => {
            let (state, since, limit) =
                (values::joined(&state), since.map(|it| Span(it).to_string()), limit.map(|it| it.to_string()));
            let brief = (!output.is_json()).then_some("true");
            let filters = [
                ("state", state.as_deref()),
                ("user", user.as_deref()),
                ("since", since.as_deref()),
                ("limit", limit.as_deref()),
                ("brief", brief),
            ];
            let tasks: Vec<Task> = connection.open()?.get(&targets.narrowing(TASKS, &filters)?).await?;
            output.show(&tasks, || table(&tasks, Timestamp::now()))?;
        }
        Command::Retry { one, ttl, targets } => {
            let retry = Retry { targets: targets.optional()?, ttl: ttl.map(Span) };
            change(&one.connection.open()?, &one, "retry", &retry).await?;
        }
        Command::Cancel { one, only_waiting, targets } => {
            let cancel = Cancel { targets: targets.optional()?, only_waiting };
            let client = one.connection.open()?;
            if cancel != Cancel::default() {
                client.refuse_first_release("can only cancel the whole task; upgrade it, or give only the id").await?;
            }
            let before: Task = client.get(&format!("{}?brief=true", route(&one.id))).await?;
            if change(&client, &one, "cancel", &cancel).await?.counts == before.counts {
                let state = if only_waiting { "waiting" } else { "pending" };
                output::note(format_args!("nothing was cancelled, as none of those results was {state}"));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn change(client: &Client, one: &One, verb: &str, body: &impl Serialize) -> anyhow::Result<Task> {
    let task: Task = client.call(Method::POST, &format!("{}/{verb}", route(&one.id)), body).await?;
    one.output.show(&task, || summary(&task))?;
    Ok(task)
}

/// Keeps waiting through a restart of the root or a change of leader, once the root has been reached.
async fn wait(client: &Client, id: &TaskId, timeout: Option<Duration>) -> anyhow::Result<Task> {
    let (mut progress, route) = (Progress::start(), route(id));
    let end = timeout.map(|timeout| Instant::now() + timeout);
    let time_left = || end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
    let get = async |query: &str| {
        client.with_timeout(time_left().min(USUAL_TIMEOUT)).get::<Task>(&format!("{route}{query}")).await
    };
    let (mut task, mut heard, mut warned) = (get("?brief=true").await?, Instant::now(), false);
    loop {
        let left = time_left();
        let last = task.state != TaskState::Pending || left.is_zero();
        let poll = POLL.min(left);
        let query = if last { String::new() } else { format!("?brief=true&wait={}ms", poll.as_millis() + 1) };
        let (total, pending) = (task.counts.values().sum(), task.counts.get(&TaskState::Pending).unwrap_or(&0));
        match progress.during(total - pending, total, get(&query)).await {
            // A retry may have come in between.
            Ok(whole) if last && (whole.state != TaskState::Pending || left.is_zero()) => return Ok(whole),
            Ok(brief) => (task, heard, warned) = (brief, Instant::now(), false),
            Err(error) if is_outage(&error) => {
                if time_left().is_zero() || heard.elapsed() > OUTAGE_TIMEOUT {
                    return Err(error).context("gave up waiting; the task goes on when the root is back");
                }
                if !std::mem::replace(&mut warned, true) {
                    output::note(format_args!("warning: still waiting: {}", text::causes(error.as_ref())));
                }
                sleep(REDIAL).await;
            }
            Err(error) => return Err(error),
        }
    }
}

fn tally(task: &Task) -> String {
    task.counts.iter().rev().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")
}

fn request_line(task: &Task) -> String {
    let destination = if task.destination == "api" { String::new() } else { format!("{}:", task.destination) };
    // An action's query holds only its time limit.
    let query = task.query.as_ref().filter(|_| task.destination != action::DESTINATION);
    let query = query.map(|query| format!("?{query}")).unwrap_or_default();
    text::line(&format!("{} {destination}{}{query}", task.method, task.path))
}

fn summary(task: &Task) -> String {
    format!("task {} ({}) is {}: {}", task.id, request_line(task), task.state, tally(task))
}

#[derive(Clone, Copy, PartialEq)]
enum Bodies {
    Whole,
    /// As much as keeps each result to one line.
    Start,
}

/// A refusal by Kubernetes is known by its message, and any other body by its first words.
fn start_of(body: &str) -> String {
    let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let body = json["message"].as_str().filter(|_| json["kind"] == "Status").unwrap_or(body);
    let words = body.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars()));
    let start = String::from_iter(words.skip(1).take(START_CHARS + 1));
    text::line(&if start.chars().count() > START_CHARS { format!("{start:.START_CHARS$}...") } else { start })
}

fn show(task: &Task, output: &Output, bodies: Bodies) -> anyhow::Result<()> {
    if output.is_json() {
        return output::print_json(task);
    }
    output::print(summary(task))?;
    let width = task.results.iter().map(|result| result.cluster.as_str().len()).max().unwrap_or(0);
    let (mut unanswered, mut is_any_cut) = (BTreeMap::<_, Vec<_>>::new(), false);
    for result in &task.results {
        if result.outcome == TaskOutcome::Answered {
            let cut = if result.truncated { "  (cut)" } else { "" };
            let heading =
                format!("{:width$}  {:9}  {}  {:>4}ms{cut}", result.cluster, result.state, result.code, result.millis);
            let (heading, body) = match ran::parse(&result.body).filter(|_| task.destination == action::DESTINATION) {
                Some(ran) => (format!("{heading}  {}", ran::ending(&ran)), ran::readable(&ran)),
                None => (heading, report::readable(&result.body, &result.body_base64)),
            };
            let start = (bodies == Bodies::Start).then(|| start_of(&body));
            is_any_cut |= start.as_ref().is_some_and(|start| start.ends_with("..."));
            output::print(start.map_or_else(
                || report::named(&heading, &body),
                |start| format!("{heading}  {start}").trim_end().to_owned(),
            ))?;
        } else {
            unanswered.entry((result.state, &result.error)).or_default().push(result.cluster.as_str());
        }
    }
    for ((state, error), clusters) in unanswered {
        let error = text::line(error.as_deref().unwrap_or_default());
        for alike in clusters.chunks(if clusters.len() > MAX_ALIKE { clusters.len() } else { 1 }) {
            output::print(format_args!("{:width$}  {state:9}  {error}", output::some_of(alike)))?;
        }
    }
    if is_any_cut {
        output::note(format_args!("`task get {}` shows the whole answers.", task.id));
    }
    if task.counts.contains_key(&TaskState::Unknown) {
        output::note(format_args!("Where it is unknown it may have run. `task retry {}` runs it again.", task.id));
    }
    Ok(())
}

fn table(tasks: &[Task], now: Timestamp) -> Table<7> {
    let mut table = Table::new(["ID", "STATE", "AGE", "USER", "CLUSTERS", "RESULTS", "REQUEST"]);
    for task in tasks {
        let (named, total) = (
            Vec::from_iter(task.clusters.iter().take(3).map(|name| name.to_string())),
            task.counts.values().sum::<usize>(),
        );
        let more = (total > named.len()).then(|| format!("+{}", total - named.len()));
        let age = output::span(now.since(task.created));
        table.row([
            task.id.to_string(),
            task.state.to_string(),
            age,
            task.user.clone(),
            Vec::from_iter(named.into_iter().chain(more)).join(","),
            tally(task),
            request_line(task),
        ]);
    }
    table
}
