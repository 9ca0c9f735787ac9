//! `kubectl`: runs the user's own for each cluster, through the gateway.

mod call;
mod tables;

use std::{
    ffi::OsString,
    io::{ErrorKind, Write},
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use futures::{StreamExt, stream};
use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use self::{call::Call, tables::Tables};
use super::{
    client::{Connection, Credentials},
    file,
    notes::Notes,
    output::{self, Output},
    streams::Contexts,
    targets::Targets,
    values,
};
use crate::{
    api::types::{CLUSTERS, Cluster, Span},
    daemon::{Usage, raise_file_limit},
    limits::MIB,
    message::ClusterName,
    signals::StopSignals,
};

const MAX_INPUT_BYTES: usize = 128 * MIB;
/// What is held of one cluster's output, for a table or JSON. A longer line of any other is broken.
const MAX_OUTPUT_BYTES: usize = 64 * MIB;

const EXAMPLES: &str = "\
Examples:
  clustercontroller kubectl --all -- get pods -n till
  clustercontroller kubectl -l region=eu -- rollout restart deployment/till -n till
  clustercontroller kubectl -c 'shop-*' -- apply -f - <config.yaml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// How many clusters it runs for at a time
    #[arg(long, value_name = "N", default_value = "16", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// End a cluster's kubectl after this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// For kubectl
    #[arg(last = true, required = true)]
    args: Vec<OsString>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    connection: Connection,
}

/// One cluster's line of JSON.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ran {
    cluster: ClusterName,
    /// Null if kubectl did not run, or was ended.
    exit_code: Option<i32>,
    error: Option<String>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn new(cluster: ClusterName, error: Option<String>) -> Self {
        Self { cluster, exit_code: None, error, stdout: String::new(), stderr: String::new() }
    }
}

struct Runner<'a> {
    arguments: &'a Arguments,
    call: Call,
    input: Vec<u8>,
    contexts: Contexts,
    credentials: &'a Credentials,
    name_width: usize,
}

impl Runner<'_> {
    /// Each line with the cluster before it.
    fn named(&self, cluster: &ClusterName, text: &str) -> String {
        let line = |line| format!("{:1$}  {line}\n", cluster.as_str(), self.name_width);
        output::harmless(text).split_terminator('\n').map(line).collect()
    }

    /// Adds what kubectl writes to `held`, or else shows it line by line.
    async fn read(
        &self,
        cluster: &ClusterName,
        from: impl AsyncRead + Unpin,
        mut held: Option<&mut String>,
        is_error: bool,
    ) -> anyhow::Result<bool> {
        let (mut from, mut line) = (BufReader::new(from), Vec::new());
        while (&mut from).take(MAX_OUTPUT_BYTES as u64).read_until(b'\n', &mut line).await? > 0 {
            let text = String::from_utf8_lossy(&line);
            match &mut held {
                Some(held) if held.len() + text.len() > MAX_OUTPUT_BYTES => return Ok(false),
                Some(held) => held.push_str(&text),
                None if is_error => output::note(self.named(cluster, &text).trim_end()),
                None => output::print_bytes(self.named(cluster, &text).as_bytes())?,
            }
            line.clear();
        }
        Ok(true)
    }

    async fn run(&self, cluster: ClusterName) -> anyhow::Result<Ran> {
        // A file for each, as kubectl would read all the contexts of a large fleet each time. Only its owner can read it.
        let mut kubeconfig = NamedTempFile::new().context("cannot write a kubeconfig; set TMPDIR")?;
        kubeconfig.write_all(self.contexts.only(&cluster).yaml(self.credentials)?.as_bytes())?;
        let mut command = Command::new("kubectl");
        command.args(&self.arguments.args).env("KUBECONFIG", kubeconfig.path()).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                anyhow!("kubectl is not on the PATH; install it, or use `clustercontroller request`")
            }
            _ => anyhow!("cannot run kubectl: {error}"),
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.context("kubectl has no pipes")?;
        let (mut ran, is_json) = (Ran::new(cluster.clone(), None), self.arguments.output.is_json());
        let running = async {
            // kubectl may end without reading it all.
            let feeding = async move { stdin.write_all(&self.input).await.or(anyhow::Ok(())) };
            let out =
                self.read(&cluster, stdout, (is_json || self.call.prints_tables).then_some(&mut ran.stdout), false);
            let ((), out, err) =
                tokio::try_join!(feeding, out, self.read(&cluster, stderr, is_json.then_some(&mut ran.stderr), true))?;
            anyhow::Ok((child.wait().await?, out && err))
        };
        let limit = self.arguments.timeout.unwrap_or(Duration::MAX);
        match tokio::time::timeout(limit, running).await.ok().transpose()? {
            None => {
                ran.error = Some(format!("kubectl was ended after {}, and may have done some of its work", Span(limit)))
            }
            Some((_, false)) => {
                ran.error =
                    Some(format!("kubectl printed more than {} MiB, and the rest is left out", MAX_OUTPUT_BYTES / MIB))
            }
            Some((status, _)) if status.code().is_none() => ran.error = Some(format!("kubectl ended with {status}")),
            Some((status, _)) => ran.exit_code = status.code(),
        }
        Ok(ran)
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    arguments.targets.required()?;
    let (call, concurrency) = (Call::of(&arguments.args)?, usize::from(arguments.concurrency));
    let input =
        if call.reads_input { file::read_up_to(std::io::stdin().lock(), MAX_INPUT_BYTES)? } else { Some(Vec::new()) };
    let input = input.ok_or_else(|| {
        Usage(format!("standard input has more than {} MiB; give kubectl a file", MAX_INPUT_BYTES / MIB))
    })?;
    let (client, mut notes) = (arguments.connection.open()?, Notes::default());
    let mut clusters: Vec<Cluster> =
        client.get(&arguments.targets.narrowing(CLUSTERS, &[("brief", Some("true"))])?).await?;
    clusters
        .extract_if(.., |cluster| cluster.has_kubernetes == Some(false))
        .for_each(|cluster| notes.pass_over(cluster.name));
    let (total, name_width) = (clusters.len(), clusters.iter().map(|it| it.name.as_str().len()).max().unwrap_or(0));
    if clusters.is_empty() {
        notes.say();
        bail!("kubectl was run nowhere, as no target has Kubernetes; choose other targets");
    }
    let (online, offline): (Vec<_>, Vec<_>) = clusters.into_iter().partition(|cluster| cluster.online);
    if call.is_endless && online.len() > concurrency && arguments.timeout.is_none() {
        let count = online.len();
        bail!(Usage(format!(
            "that never ends, so only {concurrency} of {count} clusters would get their turn; give --concurrency {count}"
        )));
    }
    raise_file_limit();
    let contexts = Contexts::of(&client, Vec::new(), false).await?;
    let runner = Runner { arguments: &arguments, call, input, contexts, credentials: client.credentials(), name_width };
    let not_run = |Cluster { name, reason, .. }| {
        Ok(Ran::new(name, Some(format!("kubectl was not run, as it is offline: {}", reason.unwrap_or_default()))))
    };
    let runs = stream::iter(online).map(|cluster| runner.run(cluster.name)).buffer_unordered(concurrency);
    let (mut runs, mut signals) = (stream::iter(offline).map(not_run).chain(runs), StopSignals::catch()?);
    let (mut tables, mut failed, mut ended) = (Tables::default(), Vec::new(), 0);
    loop {
        if runner.call.is_endless {
            notes.say();
        }
        let ran = tokio::select! {
            ran = runs.next() => ran,
            // Dropping the runs ends each kubectl, and removes its kubeconfig.
            _ = signals.next() => None,
        };
        let Some(ran) = ran.transpose()? else { break };
        if arguments.output.is_json() {
            output::print_json_line(&ran)?;
        } else if !tables.add(ran.cluster.as_str(), &output::harmless(&ran.stdout)) {
            output::print_bytes(runner.named(&ran.cluster, &ran.stdout).as_bytes())?;
        }
        ended += 1;
        failed.extend((ran.exit_code != Some(0)).then(|| ran.cluster.clone()));
        ran.error.into_iter().for_each(|error| notes.add(ran.cluster.clone(), error));
    }
    output::print_bytes(tables.into_text().as_bytes())?;
    notes.say();
    failed.sort();
    anyhow::ensure!(ended == total, "interrupted, with {} left", output::count(total - ended, "cluster"));
    if !failed.is_empty() {
        output::note(format_args!(
            "it failed at {} of {}: {}",
            failed.len(),
            output::count(total, "cluster"),
            output::some_of(&failed)
        ));
    }
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
