//! `request`.

pub mod progress;
pub mod ran;
pub mod report;
mod warnings;

use std::{
    collections::BTreeMap,
    fs::File,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use http::{HeaderName, HeaderValue, Method};

use super::{
    client::{Client, Connection, Lines},
    file,
    output::{self, Output},
    targets::Targets,
    task, values,
};
use crate::{
    api::{
        tasks::NewTask,
        types::{CLUSTERS, NewRequest, REQUESTS, RequestSpec, Span, TOTAL_HEADER, body_fields},
    },
    daemon::Usage,
    limits::{MAX_REQUEST_BODY_BYTES, MIB},
    message::payload::Impersonation,
};
use progress::Progress;
use report::{Report, Style};

const EXAMPLES: &str = "\
Examples:
  clustercontroller request --all /version
  clustercontroller request -l region=eu -d status /
  clustercontroller request -c shop-1 /api/v1/nodes | jq .items
  clustercontroller request -c 'shop-*' -X POST --body ns.json /api/v1/namespaces";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The path and query at the destination, such as /api/v1/nodes
    uri: String,
    /// `api` (Kubernetes), `status` (the controller), or a name that the site exposes
    #[arg(short, long, value_name = "DEST", default_value = "api")]
    destination: String,
    /// The HTTP method
    #[arg(short = 'X', long, default_value = "GET", value_parser = method)]
    method: String,
    /// A header to send; repeatable
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// A file with the body, or - for standard input
    #[arg(long, value_name = "FILE|-")]
    body: Option<PathBuf>,
    /// How long each cluster has for its answer
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    timeout: Duration,
    /// How many clusters are asked at a time [default: 1024 at first, then up to 16384]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
    /// Store it as a task that waits for offline clusters, and print the task's id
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

fn method(method: &str) -> Result<String, &'static str> {
    let method = method.to_ascii_uppercase();
    method.parse::<Method>().map(|_| method).map_err(|_| "use an HTTP method, such as GET, POST, PUT, PATCH or DELETE")
}

/// The message never repeats the header, which may be a credential.
fn headers(given: &[String]) -> Result<BTreeMap<String, Vec<String>>, Usage> {
    let mut headers = BTreeMap::<_, Vec<_>>::new();
    for (index, header) in given.iter().enumerate() {
        let parts = header.split_once(':').map(|(name, value)| (name.trim().parse::<HeaderName>(), value.trim()));
        match parts {
            Some((Ok(name), value)) if HeaderValue::from_str(value).is_ok() => {
                headers.entry(name.to_string()).or_default().push(value.to_owned());
            }
            _ => return Err(Usage(format!("header {} is malformed; write -H 'NAME: VALUE' on one line", index + 1))),
        }
    }
    Ok(headers)
}

pub fn body(path: &Path, destination: &str) -> Result<Vec<u8>, Usage> {
    let read = if path == "-" {
        file::read_up_to(std::io::stdin().lock(), MAX_REQUEST_BODY_BYTES)
    } else {
        File::open(path).and_then(|file| file::read_up_to(file, MAX_REQUEST_BODY_BYTES))
    };
    let unread =
        |error| Usage(format!("--body: cannot read {}: {error}; give a file, or - for standard input", path.display()));
    let limit = MAX_REQUEST_BODY_BYTES / MIB;
    let too_large = || Usage(format!("--body: a body has at most {limit} MiB; use `kubeconfig` or `forward` for more"));
    let body = read.map_err(unread)?.ok_or_else(too_large)?;
    // Kubernetes refuses JSON that an editor began with a byte order mark. Other destinations get the very bytes.
    Ok(match body.strip_prefix("\u{feff}".as_bytes()) {
        Some(text) if destination == "api" => text.to_vec(),
        _ => body,
    })
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { uri, destination, method, timeout, concurrency, output, .. } = arguments;
    let (targets, headers) = (arguments.targets.required()?, headers(&arguments.headers)?);
    let body = arguments.body.map(|path| body(&path, &destination)).transpose()?;
    let (body, body_base64) = body.map_or((None, None), |body| body_fields(&body));
    let request = RequestSpec { destination: Some(destination), method: Some(method), uri, headers, body, body_base64 };
    let client = arguments.connection.open()?;
    if request.headers.keys().any(|name| Impersonation::is_header(name)) {
        client.refuse_first_release("ignores Impersonate-* headers, and would act as you; upgrade every root").await?;
    }
    if arguments.queue {
        let task = NewTask { id: None, targets, request, ttl: arguments.ttl.map(Span), timeout: Some(Span(timeout)) };
        return task::submit(&client, task, &output).await.map(|()| ExitCode::SUCCESS);
    }

    let style = match (output.is_json(), arguments.targets.is_one_name()) {
        (true, _) => Style::JsonLines,
        (false, true) => Style::Bare,
        (false, false) => Style::Named,
    };
    let concurrency = concurrency.map(|concurrency| concurrency as usize);
    let request = NewRequest { targets, request, timeout: Some(Span(timeout)), concurrency };
    Ok(if fan_out(&client.with_timeout(timeout), &request, style).await? {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Prints each result as it comes, and says whether all were successes.
pub async fn fan_out(client: &Client, request: &NewRequest, style: Style) -> anyhow::Result<bool> {
    let mut progress = Progress::start();
    let response = client.fetch(Method::POST, REQUESTS, Some(serde_json::to_vec(request)?)).await?;
    let total = response.headers().get(TOTAL_HEADER).and_then(|total| total.to_str().ok()?.parse().ok());
    let total: usize = total.context("the root did not say how many clusters it asked")?;
    let (mut lines, mut report) = (Lines::new(response), Report::new(style));
    while report.count() < total {
        let line = progress.during(report.count(), total, lines.next()).await;
        match line.and_then(|line| line.context("the root ended its reply early")) {
            Ok(result) => report.gather(result, lines.has_more() && report.count() + 1 < total)?,
            Err(error) => {
                report.flush()?;
                if report.count() > 0 {
                    report.finish(progress.elapsed(), &[]);
                }
                let rest = output::count(total - report.count(), "cluster");
                return Err(error.context(format!("no result from {rest}, where the request may have run")));
            }
        }
    }
    // The reply is read to its end, or the audit trail would record that the caller left.
    let _ = tokio::time::timeout(Duration::from_secs(1), lines.next::<serde::de::IgnoredAny>()).await;
    let elapsed = progress.elapsed();
    // The listing only shortens the warnings, so the request does not fail without it.
    let fleet = if report.has_several_unsent() { client.get(CLUSTERS).await.unwrap_or_default() } else { Vec::new() };
    report.finish(elapsed, &fleet);
    Ok(report.is_success())
}
