//! Reads the logs of a cluster's pods as a user, and sends on only the lines that match.
//!
//! Whatever is left out to bound a flood is marked, and so is whatever cannot be read.

mod allowance;
mod api;
mod container;
mod lines;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc, watch},
    time::{Instant, sleep},
};

use self::{
    allowance::Allowance,
    api::{Api, Run, WatchEvent},
    container::Container,
};
use super::{destination::Destinations, streams::opened};
use crate::{
    limits::MIB,
    message::{
        logs::{Entry, Logs, MAX_PAST_BYTES, Source, pattern},
        stream::{Declined, Opened},
    },
    pipe::{self, Pipe},
};

/// Each holds the tail of a log in memory.
const READ_AT_ONCE: usize = 4;
/// Each takes a connection to the API server.
const FOLLOWED_AT_ONCE: usize = 200;
/// All together may send as much as this many containers, so that one which floods leaves room for the others.
const FLOODS_AT_ONCE: u8 = 4;
const RELIST_PAUSE: Duration = Duration::from_secs(2);

struct Search {
    api: Api,
    pipe: Pipe,
    /// A pipe wakes only one writer.
    writing: tokio::sync::Mutex<()>,
    grep: Option<Regex>,
    began: Instant,
    readers: Semaphore,
    followers: Semaphore,
    allowance: Mutex<Allowance>,
    past_bytes: AtomicUsize,
    has_said_too_many: AtomicBool,
    /// The namespaces in which the user may not read logs, which is said once for each.
    forbidden: Mutex<BTreeSet<String>>,
}

pub async fn serve(destinations: &Destinations, asked: Logs, pipe: Pipe) {
    let opening = async {
        let api = Api { kube: destinations.kube().map_err(|text| Declined::new(502, text))?.clone(), asked };
        let grep = api.asked.grep.as_deref().map(pattern).transpose().map_err(|text| Declined::new(400, text))?;
        Ok((api.list().await?, api, grep))
    };
    let Some(((containers, version), api, grep)) = opened(&pipe, Box::pin(opening)).await else { return };
    pipe::write_reply(&pipe, &Ok(Opened::CONNECTED));
    let [readers, followers] = [READ_AT_ONCE, FOLLOWED_AT_ONCE].map(Semaphore::new);
    let (writing, past_bytes, has_said_too_many, forbidden) = Default::default();
    let (began, allowance) = (Instant::now(), Mutex::new(Allowance::of(FLOODS_AT_ONCE)));
    let search = &Search {
        api,
        pipe,
        writing,
        grep,
        began,
        readers,
        followers,
        allowance,
        past_bytes,
        has_said_too_many,
        forbidden,
    };
    let searching = async {
        if search.api.asked.follow {
            return search.follow(containers, version).await;
        }
        if containers.is_empty() {
            search.send(&Entry::Cut { text: "there is no such pod or container, or it has not started".into() }).await;
        }
        let send_past = |(source, _)| async move { Container::new(search, source).send_past().await };
        stream::iter(containers).for_each_concurrent(READ_AT_ONCE, send_past).await;
        search.send(&Entry::End).await;
        search.pipe.finish();
    };
    tokio::select! {
        () = Box::pin(searching) => {}
        _ = search.pipe.abandoned() => {}
    }
}

impl Search {
    /// If the reader has left, the whole search is about to be dropped.
    async fn send(&self, entry: &Entry) {
        let _turn = self.writing.lock().await;
        let _ = self.pipe.send(pipe::framed(entry)).await;
    }

    async fn fail(&self, source: Option<&Source>, Declined { code, text }: Declined) {
        let is_known =
            code == 403 && source.is_some_and(|source| !self.forbidden.lock().insert(source.namespace.clone()));
        if !is_known {
            self.send(&Entry::Failed { text: source.map_or(text.clone(), |source| format!("{source}: {text}")) }).await;
        }
    }

    /// Counts `bytes` of the past, and says whether they may be sent.
    async fn has_room_for_past(&self, bytes: usize) -> bool {
        let before = self.past_bytes.fetch_add(bytes, Relaxed);
        if before <= MAX_PAST_BYTES && before + bytes > MAX_PAST_BYTES {
            let limit = MAX_PAST_BYTES / MIB;
            let text =
                format!("the other containers are left out, past {limit} MiB; see -n, --selector, --grep and --tail");
            self.send(&Entry::Cut { text }).await;
        }
        before + bytes <= MAX_PAST_BYTES
    }

    async fn slot_to_follow(&self) -> Option<SemaphorePermit<'_>> {
        if self.followers.available_permits() == 0 && !self.has_said_too_many.swap(true, Relaxed) {
            let text = format!(
                "only {FOLLOWED_AT_ONCE} containers are followed at once, and the others wait; see -n and --selector"
            );
            self.send(&Entry::Cut { text }).await;
        }
        self.followers.acquire().await.ok()
    }

    /// Never returns.
    async fn follow(&self, containers: Vec<(Source, Run)>, mut version: String) {
        let (found, mut to_follow) = mpsc::unbounded_channel();
        let following = async {
            let mut followers = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some((source, run, is_old)) = to_follow.recv() => followers.push(Container::new(self, source).follow(run, is_old)),
                    Some(()) = followers.next() => {}
                }
            }
        };
        let finding = async {
            let mut known = Known { runs: BTreeMap::new(), found };
            known.replace(|_| true, containers, true);
            loop {
                self.watch(&mut known, &version).await;
                let (containers, listed) = self.list_again().await;
                known.replace(|_| true, containers, false);
                version = listed;
            }
        };
        tokio::join!(following, finding);
    }

    async fn list_again(&self) -> (Vec<(Source, Run)>, String) {
        let mut has_failed = false;
        loop {
            sleep(RELIST_PAUSE).await;
            match self.api.list().await {
                Ok(listed) => return listed,
                Err(declined) if !std::mem::replace(&mut has_failed, true) => self.fail(None, declined).await,
                Err(_) => {}
            }
        }
    }

    /// Until the watch ends, for whatever cause. A user who may list pods and not watch them gets only the lists.
    async fn watch(&self, known: &mut Known, version: &str) -> Option<()> {
        let mut events = self.api.watch(version).await.ok()?;
        loop {
            let WatchEvent { r#type, object: pod } = serde_json::from_slice(&events.next().await.ok()??.bytes).ok()?;
            let containers = if r#type == "DELETED" { Vec::new() } else { pod.containers(&self.api.asked) };
            known.replace(|source| pod.holds(source), containers, false);
        }
    }
}

/// The containers that are followed. Dropping a sender tells its follower that the pod is gone.
struct Known {
    runs: BTreeMap<Source, watch::Sender<Run>>,
    found: mpsc::UnboundedSender<(Source, watch::Receiver<Run>, bool)>,
}

impl Known {
    /// `containers` are all that there are among those that `is_covered` selects.
    fn replace(&mut self, is_covered: impl Fn(&Source) -> bool, containers: Vec<(Source, Run)>, are_old: bool) {
        let containers = BTreeMap::from_iter(containers);
        self.runs.retain(|source, _| !is_covered(source) || containers.contains_key(source));
        for (source, run) in containers {
            let sender = self.runs.entry(source).or_insert_with_key(|source| {
                let (sender, receiver) = watch::channel(run.clone());
                let _ = self.found.send((source.clone(), receiver, are_old));
                sender
            });
            sender.send_if_modified(|known| std::mem::replace(known, run.clone()) != run);
        }
    }
}
