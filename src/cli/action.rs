//! `action run` and `action list`.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use http::Method;
use serde_json::Value;

use super::{
    client::{Connection, Lines},
    notes::Notes,
    output::{self, Output, Table},
    request::{self, report::Style},
    targets::Targets,
    task, values,
};
use crate::{
    api::{
        tasks::NewTask,
        types::{self, NewRequest, REQUESTS, RequestResult, RequestSpec, Span, body_fields},
    },
    message::{
        ClusterName,
        action::{DESTINATION, TIMEOUT_KEY},
    },
    shim::check_action_name,
};

/// The site enforces the time limit, so that the output up to it comes back. The root waits this much longer, for the
/// body to get there, the processes to end and the answer to return.
const ROOT_MARGIN: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_secs(23 * 3600);

const EXAMPLES: &str = "\
Examples:
  clustercontroller action run restart-till -l region=eu
  clustercontroller action run kubeadm -c shop-1 --body init.yaml --queue";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command that each site's own config names, and show its exit code and output
    #[command(after_help = EXAMPLES)]
    Run(Arguments),
    /// List the actions that sites offer: every site, unless narrowed
    List {
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The action's name at the sites
    #[arg(value_parser = name)]
    name: String,
    /// A file for the command's standard input, or - for this one's
    #[arg(long, value_name = "FILE|-")]
    body: Option<PathBuf>,
    /// How long the command may run at each site, whose own --action-timeout also holds
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = time_limit)]
    timeout: Duration,
    /// How many clusters run it at a time
    #[arg(long, value_name = "N", default_value = "16", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: u32,
    /// Store it as a task that waits for offline clusters and outlasts a lost link, and print the task's id
    #[arg(long, conflicts_with = "concurrency")]
    queue: bool,
    /// How long the task waits for each cluster [default: 1h]
    #[arg(long, value_name = "DURATION", requires = "queue", value_parser = values::duration)]
    ttl: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    connection: Connection,
}

fn name(name: &str) -> Result<String, String> {
    check_action_name(name).map(|()| name.to_owned())
}

fn time_limit(value: &str) -> Result<Duration, String> {
    Some(values::duration(value)?).filter(|limit| *limit <= LONGEST).ok_or_else(|| "give at most 23h".to_owned())
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Run(arguments) => run_action(arguments).await,
        Command::List { targets, output, connection } => list(&targets, &output, &connection).await,
    }
}

#[derive(serde::Serialize)]
struct Offer {
    cluster: ClusterName,
    actions: Vec<String>,
}

async fn list(targets: &Targets, output: &Output, connection: &Connection) -> anyhow::Result<ExitCode> {
    let targets = targets.optional()?.unwrap_or(types::Targets { all: true, ..types::Targets::default() });
    let request = RequestSpec { destination: Some("status".into()), uri: "/".into(), ..RequestSpec::default() };
    let request = serde_json::to_vec(&NewRequest { targets, request, timeout: None, concurrency: None })?;
    let mut results = Lines::new(connection.open()?.fetch(Method::POST, REQUESTS, Some(request)).await?);
    let (mut offers, mut faults) = (Vec::new(), Notes::default());
    while let Some(RequestResult { cluster, error, body, .. }) = results.next().await? {
        let mut status: Value = serde_json::from_str(&body.unwrap_or_default()).unwrap_or_default();
        let has_any = status["destinations"].as_array().is_some_and(|names| names.contains(&DESTINATION.into()));
        match (error, status.get_mut("actions").and_then(|actions| serde_json::from_value(actions.take()).ok())) {
            (Some(error), _) => faults.add(cluster, error),
            (_, None) if has_any => faults.add(cluster, "its release does not list its actions; upgrade it".into()),
            (_, actions) => offers.push(Offer { cluster, actions: actions.unwrap_or_default() }),
        }
    }
    offers.sort_by(|a, b| a.cluster.cmp(&b.cluster));
    let mut by_action = BTreeMap::<_, Vec<_>>::new();
    for Offer { cluster, actions } in &offers {
        actions.iter().for_each(|action| by_action.entry(action).or_default().push(cluster));
    }
    let mut table = Table::new(["ACTION", "COUNT", "CLUSTERS"]);
    by_action.into_iter().for_each(|(action, clusters)| {
        table.row([action.clone(), clusters.len().to_string(), output::some_of(&clusters)])
    });
    output.show(&offers, || table)?;
    Ok(if faults.say() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn run_action(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { name, timeout, output, .. } = arguments;
    let targets = arguments.targets.required()?;
    let body = arguments.body.map(|path| request::body(&path, DESTINATION)).transpose()?;
    let (body, body_base64) = body.map_or((None, None), |body| body_fields(&body));
    let request = RequestSpec {
        destination: Some(DESTINATION.to_owned()),
        method: Some("POST".to_owned()),
        uri: format!("/{name}?{TIMEOUT_KEY}={}ms", timeout.as_millis()),
        body,
        body_base64,
        ..RequestSpec::default()
    };
    let (client, root_timeout) = (arguments.connection.open()?, Some(Span(timeout + ROOT_MARGIN)));
    if arguments.queue {
        let task = NewTask { id: None, targets, request, ttl: arguments.ttl.map(Span), timeout: root_timeout };
        return task::submit(&client, task, &output).await.map(|()| ExitCode::SUCCESS);
    }
    let style = if output.is_json() { Style::ActionLines } else { Style::Actions };
    let request =
        NewRequest { targets, request, timeout: root_timeout, concurrency: Some(arguments.concurrency as usize) };
    Ok(if request::fan_out(&client.with_timeout(timeout), &request, style).await? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
