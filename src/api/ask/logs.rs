//! Pod logs: one stream from each site, which is opened again when its link returns.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::response::Response;
use futures::{StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    check_name, json_lines, notice,
    types::{Finding, LogLine, LogsQuery, NoticeKind},
    with_kubernetes,
};
use crate::{
    api::{
        extract::{ApiCall, LongQuery},
        gateway,
    },
    fleet::{Caller, Fleet, Refusal, Refused, StreamPurpose},
    limits::KIB,
    message::{
        ClusterName, Code, Reason,
        logs::{Entry, Logs, MAX_PAST_BYTES, MAX_TAIL, Source, pattern},
        stream::{Declined, Open},
    },
    pipe::{Pipe, read_framed},
    selector::LabelSelector,
};

const ASKED_AT_ONCE: usize = 64;
/// They all have a stream at once, which one link must be able to carry.
const MAX_FOLLOWED: usize = 1000;
const LINES_AHEAD: usize = 64;
/// For a site's list of pods, and for the silence of one that reads through long logs with no match.
const OPEN_DEADLINE: Duration = Duration::from_secs(60);
const SILENCE_DEADLINE: Duration = Duration::from_secs(600);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// Of one site's containers and their last lines' times. With the rest of the search it fits in one message.
const MAX_SEEN_BYTES: usize = 128 * KIB;

pub async fn search(call: ApiCall, LongQuery(long, query): LongQuery<LogsQuery>) -> Result<Response, Refusal> {
    let LogsQuery { clusters, labels, all, namespace, selector, pod, container, grep, since, tail, previous, follow } =
        query;
    check_name("namespace", namespace.as_ref())
        .and(check_name("pod", pod.as_ref()))
        .and(check_name("container", container.as_ref()))?;
    let flags = [("-n", &namespace), ("--selector", &selector), ("--pod", &pod), ("--container", &container)];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", value.as_ref()?)));
    call.audit.detail(format!("logs{}{}", String::from_iter(flags), if follow { " -f" } else { "" }));
    selector.as_deref().map(str::parse::<LabelSelector>).transpose().map_err(Refusal::invalid)?;
    grep.as_deref().map(pattern).transpose().map_err(Refusal::invalid)?;
    if tail > Some(MAX_TAIL) {
        return Err(Refusal::invalid(format!(
            "a tail has at most {MAX_TAIL} lines; use `kubectl logs` for a whole log"
        )));
    }
    if previous && follow {
        return Err(Refusal::invalid("a previous run has ended, and cannot be followed; leave one of the two out"));
    }
    let (names, passed_over) = with_kubernetes(&call, long.or(clusters, labels, all))?;
    if follow && names.len() > MAX_FOLLOWED {
        return Err(Refused::TooLarge
            .because(format!("at most {MAX_FOLLOWED} clusters can be followed at once; narrow the targets")));
    }

    let ApiCall { fleet, caller, audit } = call;
    let permit = fleet.budgets.requests.try_acquire(&caller.owner(), 1)?;
    let since_seconds = since.map(|since| since.0.as_secs_f64().ceil() as u64);
    let asked =
        Logs { namespace, selector, pod, container, grep, since_seconds, tail, previous, follow, ..Logs::default() };
    let (found, mut findings) = mpsc::channel(LINES_AHEAD);
    let search = Arc::new(Search { fleet, caller, asked, began: Instant::now(), found });
    let asking = stream::iter(names)
        .for_each_concurrent((!follow).then_some(ASKED_AT_ONCE), move |cluster| search.clone().ask(cluster));
    let task = AbortOnDropHandle::new(tokio::spawn(asking));
    Ok(json_lines(
        stream::iter(passed_over).chain(stream::poll_fn(move |cx| findings.poll_recv(cx))),
        (task, permit, audit),
    ))
}

struct Search {
    fleet: Fleet,
    caller: Caller,
    asked: Logs,
    began: Instant,
    found: mpsc::Sender<Finding<LogLine>>,
}

/// The time of the last line of each container.
#[derive(Default)]
struct Seen {
    times: BTreeMap<Source, String>,
    bytes: usize,
}

impl Seen {
    fn note(&mut self, source: &Source, time: &str) {
        let size = |source: &Source, time: &str| {
            source.namespace.len() + source.pod.len() + source.container.len() + time.len() + 8
        };
        self.bytes += size(source, time);
        self.bytes -= self.times.insert(source.clone(), time.to_owned()).map_or(0, |earlier| size(source, &earlier));
        // The one that has been quiet longest is most likely gone. If not, some of its lines may come twice.
        while self.bytes > MAX_SEEN_BYTES
            && let Some(oldest) = self.times.iter().min_by_key(|(_, time)| *time).map(|(source, _)| source.clone())
        {
            self.bytes -= self.times.remove(&oldest).map_or(0, |time| size(&oldest, &time));
        }
    }
}

impl Search {
    async fn tell(&self, cluster: &ClusterName, kind: NoticeKind, text: impl AsRef<str>) {
        let _ = self.found.send(notice(cluster, kind, text)).await;
    }

    async fn ask(self: Arc<Self>, cluster: ClusterName) {
        let (mut asked, mut seen) = (self.asked.clone(), Seen::default());
        let (mut has_opened, mut is_waiting, mut pause) = (false, false, RETRY_PAUSES[0]);
        loop {
            // What a site has written while it was waited for counts too.
            let waited = self.began.elapsed().as_secs();
            asked.since_seconds = self.asked.since_seconds.map(|past| past.saturating_add(waited));
            if has_opened {
                // For the containers that have sent nothing so far.
                let past = asked.since_seconds.filter(|_| self.asked.tail != Some(0));
                (asked.since_seconds, asked.tail) = (past.or(Some(waited + 1)), None);
                asked.seen = seen.times.clone().into_iter().collect();
            }
            let Declined { code, text } = match self.open(&cluster, asked.clone()).await {
                Ok(pipe) => {
                    (has_opened, pause) = (true, RETRY_PAUSES[0]);
                    if std::mem::take(&mut is_waiting) {
                        self.tell(&cluster, NoticeKind::Resumed, "it is followed again, from where it left off").await;
                    }
                    let Err(reason) = self.read(&cluster, &pipe, &mut seen).await else { return };
                    Declined::new(502, self.fleet.registry.explain(&self.caller, &cluster, &reason))
                }
                Err(declined) => declined,
            };
            if !asked.follow
                || !matches!(code, 429 | 500 | 502..=504)
                || self.fleet.inventory.has_kubernetes(&cluster) == Some(false)
            {
                return self.tell(&cluster, NoticeKind::Failed, text).await;
            }
            if !std::mem::replace(&mut is_waiting, true) {
                self.tell(&cluster, NoticeKind::Waiting, text).await;
            }
            sleep(pause).await;
            // Trying an offline cluster costs no link anything.
            if self.fleet.registry.is_online(&cluster) {
                pause = RETRY_PAUSES[1].min(2 * pause);
            }
        }
    }

    async fn open(&self, cluster: &ClusterName, asked: Logs) -> Result<Pipe, Declined> {
        let purpose = StreamPurpose::Api { method: "GET", uri: "/api/v1/pods", upgrade: false };
        let (_, caller) = self.fleet.registry.admit_stream(&self.caller, cluster.as_str(), purpose)?;
        let open = Open::Logs(Box::new(Logs { user: caller.impersonation(), ..asked }));
        let pipe = gateway::open(&self.fleet, &caller, cluster, open).await?;
        let late = |_| Declined::new(504, format!("it has not listed its pods in {} s", OPEN_DEADLINE.as_secs()));
        match timeout(OPEN_DEADLINE, gateway::read_reply(&self.fleet, &caller, cluster, &pipe)).await.map_err(late)? {
            Err(Declined { code: 501, .. }) => Err(Declined::new(
                501,
                "its release cannot search logs; upgrade it, or use `clustercontroller kubectl`",
            )),
            reply => reply.map(|_| pipe),
        }
    }

    async fn read(&self, cluster: &ClusterName, pipe: &Pipe, seen: &mut Seen) -> Result<(), Reason> {
        let (follows, mut bytes) = (self.asked.follow, 0);
        loop {
            let entry = timeout(if follows { Duration::MAX } else { SILENCE_DEADLINE }, read_framed(pipe)).await;
            let finding = match entry.map_err(|_| Reason::new(Code::TIMEOUT, "it has stopped sending"))?? {
                Entry::Line { source, time, text } => {
                    follows.then(|| seen.note(&source, &time));
                    bytes += text.len();
                    let Source { namespace, pod, container } = source;
                    Finding::Found(LogLine { cluster: cluster.clone(), namespace, pod, container, time, line: text })
                }
                Entry::Cut { text } => notice(cluster, NoticeKind::Cut, text),
                Entry::Failed { text } => notice(cluster, NoticeKind::Failed, text),
                Entry::End => return Ok(()),
            };
            // A site keeps to this limit by itself, unless it is in the wrong hands.
            bytes += 1;
            if !follows && bytes > MAX_PAST_BYTES {
                return Err(Reason::new(Code::TOO_LARGE, "it sends more than a site may"));
            }
            let _ = self.found.send(finding).await;
        }
    }
}
