//! `logs`.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    client::{self, Connection, Lines},
    notes::Notes,
    output::{self, Output, ReaderLeft},
    streams::Roots,
    targets::Targets,
    values,
};
use crate::{
    api::types::{Finding, LOGS, LogLine, NoticeKind, Span},
    message::{
        ClusterName,
        logs::{MAX_TAIL, pattern},
    },
};

/// What `-f` shows of the past, as for `tail -f`.
const TAIL_BEFORE_FOLLOWING: u32 = 10;
const REDIAL: Duration = Duration::from_secs(1);
/// How far a site's lines may lag behind the last that came from another.
const OVERLAP: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Examples:
  clustercontroller logs --all -n till --grep 'payment.*failed' --since 1h
  clustercontroller logs -l region=eu --selector app=till -f
  clustercontroller logs -c shop-1 -n till --pod till-0 --previous";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Only this namespace [default: all]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    #[arg(short = 'A', long, conflicts_with = "namespace", hide = true)]
    all_namespaces: bool,
    /// Only the pods with these labels, such as app=till
    #[arg(long, value_name = "K=V", value_parser = values::selector)]
    selector: Vec<String>,
    /// Only the pods of this name
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// As kubectl takes it.
    #[arg(value_name = "POD", conflicts_with = "pod", hide = true)]
    bare_pod: Option<String>,
    /// Only the containers of this name
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Only the lines that match; no other leaves its site. (?i) at the start ignores case
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true, value_parser = |grep: &str| pattern(grep).map(|_| grep.to_owned()))]
    grep: Option<String>,
    /// Only the lines of this last stretch of time
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    since: Option<Duration>,
    /// The last so many matching lines of each container [default: 1000; 10 with -f and no --since]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_TAIL)))]
    tail: Option<u32>,
    /// The run before each container's last restart
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Go on with new lines, new pods and clusters that return, until interrupted
    #[arg(short, long)]
    follow: bool,
    /// Show each line's time
    #[arg(long)]
    timestamps: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    connection: Connection,
}

impl Arguments {
    fn route(&self, since: Option<Duration>, tail: Option<u32>) -> anyhow::Result<String> {
        let (since, tail) = (since.map(|since| Span(since).to_string()), tail.map(|tail| tail.to_string()));
        let (selector, flag) = (values::joined(&self.selector), |is_set: bool| is_set.then_some("true"));
        let filters = [
            ("namespace", self.namespace.as_deref()),
            ("selector", selector.as_deref()),
            ("pod", self.pod.as_deref().or(self.bare_pod.as_deref())),
            ("container", self.container.as_deref()),
            ("grep", self.grep.as_deref()),
            ("since", since.as_deref()),
            ("tail", tail.as_deref()),
            ("previous", flag(self.previous)),
            ("follow", flag(self.follow)),
        ];
        Ok(self.targets.narrowing(LOGS, &filters)?)
    }

    fn text(&self, found: &LogLine) -> anyhow::Result<String> {
        let LogLine { cluster, namespace, pod, container, time, line } = found;
        if self.output.is_json() {
            return output::json_line(found);
        }
        let time = if self.timestamps { format!(" {time}") } else { String::new() };
        // A line end would let one site forge the line of another.
        Ok(output::harmless(&format!("{cluster} {namespace}/{pod}/{container}{time} {line}")).replace('\n', "\\n"))
    }
}

struct Printer<'a> {
    arguments: &'a Arguments,
    notes: Notes,
    count: usize,
    heard: Instant,
    /// Since when each cluster that is out of reach has been so.
    waiting: HashMap<ClusterName, Instant>,
    /// The time of each container's last line, and the same as it was when the root was last dialled.
    times: HashMap<(ClusterName, String), String>,
    printed: HashMap<(ClusterName, String), String>,
}

impl Printer<'_> {
    async fn print(&mut self, mut lines: Lines) -> anyhow::Result<()> {
        let mut unprinted = String::new();
        self.printed.clone_from(&self.times);
        // A cluster that has sent nothing on this connection still lacks all that was asked of it.
        let (owed_since, mut has_sent) = (self.complete_until(), HashSet::new());
        self.waiting.clear();
        while let Some(finding) = lines.next::<Finding<LogLine>>().await? {
            match finding {
                Finding::Notice(notice) => {
                    match notice.notice {
                        NoticeKind::Waiting => {
                            let since = if has_sent.contains(&notice.cluster) { Instant::now() } else { owed_since };
                            self.waiting.insert(notice.cluster.clone(), since);
                        }
                        NoticeKind::Resumed => _ = self.waiting.remove(&notice.cluster),
                        _ => {}
                    }
                    self.notes.take(notice);
                }
                Finding::Found(found) if self.is_repeated(&found) => {}
                Finding::Found(found) => {
                    unprinted.extend([&self.arguments.text(&found)?, "\n"]);
                    self.count += 1;
                    has_sent.insert(found.cluster);
                }
            }
            self.heard = Instant::now();
            if !lines.has_more() {
                output::print_bytes(std::mem::take(&mut unprinted).as_bytes())?;
                // Otherwise they wait for the end, where they are not lost among the lines.
                self.arguments.follow.then(|| self.notes.say());
            }
        }
        Ok(())
    }

    /// Up to when the lines of every cluster have come.
    fn complete_until(&self) -> Instant {
        self.waiting.values().copied().fold(self.heard, Instant::min)
    }

    fn is_repeated(&mut self, LogLine { cluster, namespace, pod, container, time, .. }: &LogLine) -> bool {
        if !self.arguments.follow {
            return false;
        }
        let source = (cluster.clone(), format!("{namespace}/{pod}/{container}"));
        self.printed.get(&source).is_some_and(|printed| time <= printed) || {
            self.times.insert(source, time.clone());
            false
        }
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    arguments.targets.required()?;
    let Arguments { since, tail, follow, .. } = arguments;
    let tail = tail.or((follow && since.is_none()).then_some(TAIL_BEFORE_FOLLOWING));
    let (client, began) = (arguments.connection.open()?, Instant::now());
    let mut response = client.fetch(http::Method::GET, &arguments.route(since, tail)?, None).await?;
    let (notes, waiting, times, printed) = Default::default();
    let mut printer = Printer { arguments: &arguments, notes, count: 0, heard: began, waiting, times, printed };
    let roots = Roots::new(client);
    let printing = async {
        loop {
            let error = match printer.print(Lines::new(response)).await {
                Err(error) if follow && !error.is::<ReaderLeft>() => error,
                ended => return ended,
            };
            output::warn(format!("{error}; following again as soon as a root answers"));
            response = loop {
                sleep(REDIAL).await;
                let missed = began.elapsed().min(printer.complete_until().elapsed() + OVERLAP);
                match roots.get(&arguments.route(Some(Duration::from_secs(missed.as_secs() + 1)), None)?).await {
                    Err(error) if client::is_outage(&error) => {}
                    response => break response?,
                }
            };
        }
    };
    let printed = tokio::select! {
        printed = printing => printed,
        () = roots.keep_refreshing(), if follow => Ok(()),
    };
    let has_failed = printer.notes.say();
    printed?;
    if printer.count == 0 && !has_failed {
        output::note("no line was found");
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
