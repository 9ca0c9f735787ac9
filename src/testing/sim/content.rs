//! Content in the simulator. Each root publishes the same bytes, and each site reads them once, through the product's
//! own fetcher, server and cache. Those are futures, which each process polls here on the virtual clock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
    time::Instant,
};

use bytes::Bytes;
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{BoxFuture, ready},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;

use super::{SECOND, process::Cluster, rules::Rule, world::World};
use crate::{
    admission::Owner,
    channel::ClusterMessage,
    content::{Content, PIECE_BYTES, Source, Writer},
    message::{
        ClusterName, Code, Kind, Reason, Route,
        content::{ContentRef, Secret},
        message_id,
    },
    pipe::{Pipe, framed},
    testing::storage::MemoryStorage,
};

#[derive(Clone)]
pub struct Published {
    bytes: Bytes,
    location: ContentRef,
    /// As every root makes them.
    storage: MemoryStorage,
}

impl Published {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let pattern = Vec::from_iter(std::iter::repeat_with(|| rng.u8(..)).take(1009));
        let (bytes, storage) = (pattern.repeat(rng.usize(0..5 * PIECE_BYTES / 1009)), MemoryStorage::default());
        let publishing = async {
            let mut writer = Writer::new(storage.content().cache(), Secret([7; 32]), 0).await?;
            writer.write(&bytes).await?;
            writer.finish().await
        };
        Self { location: publishing.now_or_never().unwrap().unwrap(), bytes: bytes.into(), storage }
    }
}

/// What a process's futures share with the simulator.
struct Shared {
    name: ClusterName,
    now: Mutex<Instant>,
    timers: Mutex<Vec<(Instant, Waker)>>,
    parent: Mutex<Option<ClusterName>>,
    reports: Mutex<Vec<ClusterMessage>>,
    is_woken: AtomicBool,
    /// Whether the site has read the bytes that were published, once it has read any to their end.
    is_whole: Mutex<Option<bool>>,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, SeqCst);
    }
}

fn report(kind: Kind, from: &ClusterName, stream: Pipe) -> ClusterMessage {
    let report = ClusterMessage::raw(kind, message_id(&Owner::CONTENT, 0), Route::Report(from.clone()), Bytes::new());
    ClusterMessage { stream: Some(stream), ..report }
}

impl Source for Arc<Shared> {
    fn peer(&self) -> ClusterName {
        self.parent.lock().clone().unwrap_or_else(ClusterName::root)
    }

    fn open(&self, past_peer: bool) -> BoxFuture<'_, Pipe> {
        let (near, far) = Pipe::pair();
        let kind = if past_peer { Kind::CONTENT_FROM_ROOT } else { Kind::CONTENT };
        self.reports.lock().push(report(kind, &self.name, far));
        ready(near).boxed()
    }

    fn now(&self) -> Instant {
        *self.now.lock()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let shared = self.clone();
        Box::pin(std::future::poll_fn(move |cx| {
            if shared.now() >= deadline {
                return Poll::Ready(());
            }
            shared.timers.lock().push((deadline, cx.waker().clone()));
            Poll::Pending
        }))
    }
}

pub struct Transfers {
    shared: Arc<Shared>,
    /// `None` in release 0.1.0.
    content: Option<Content>,
    storage: MemoryStorage,
    tasks: FuturesUnordered<BoxFuture<'static, ()>>,
}

impl Transfers {
    pub fn start(world: &mut World, name: &ClusterName, storage: MemoryStorage, is_older: bool) -> Self {
        let (timers, parent, reports, is_whole) = Default::default();
        let (name, now, is_woken) = (name.clone(), Mutex::new(world.now), true.into());
        let shared = Arc::new(Shared { name, now, timers, parent, reports, is_woken, is_whole });
        let mut transfers = Self { shared: shared.clone(), content: None, storage, tasks: FuturesUnordered::new() };
        let Published { bytes, location, storage: at_root } = world.published.clone();
        if is_older || shared.name.is_root() {
            return Self { content: (!is_older).then(|| at_root.content()), ..transfers };
        }
        let (content, fetching) = transfers.storage.content().with_source(shared.clone());
        // The rate spreads a transfer over enough time for faults to meet it.
        content.set_rate(world.rng.bool().then_some(PIECE_BYTES as u64 / 8));
        transfers.content = Some(content.clone());
        transfers.tasks.push(fetching.map(drop).boxed());
        let mut pause = world.up_to(40 * SECOND);
        transfers.tasks.push(Box::pin(async move {
            let mut read = Vec::new();
            loop {
                shared.sleep_until(shared.now() + std::mem::replace(&mut pause, 3 * SECOND)).await;
                let pieces = content.read(location, read.len() as u64);
                match pieces.map_ok(|piece| read.extend_from_slice(&piece)).try_collect::<()>().await {
                    Err(reason) if reason.code == Code::NO_PATH => {}
                    outcome => return *shared.is_whole.lock() = Some(outcome.is_ok() && read == bytes),
                }
            }
        }));
        transfers
    }

    /// Whether it is a site of this release that has yet to read the content.
    pub fn is_unfinished(&self) -> bool {
        self.content.is_some() && !self.shared.name.is_root() && self.shared.is_whole.lock().is_none()
    }

    pub fn takes_content(&self) -> bool {
        self.content.is_some()
    }

    pub fn serve(&mut self, pipe: Pipe) {
        self.tasks.extend(self.content.clone().map(|content| content.serve(pipe, Owner::FLEET).boxed()));
        self.shared.is_woken.store(true, SeqCst);
    }

    pub fn is_woken(&self) -> bool {
        self.shared.is_woken.load(SeqCst)
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.shared.timers.lock().iter().map(|(deadline, _)| *deadline).min()
    }

    /// Returns whether anything ran.
    pub fn step(&mut self, cluster: &mut Cluster, world: &mut World) -> bool {
        let (shared, mut has_run) = (self.shared.clone(), false);
        while let Some((_, pipe)) = cluster.poll_content_stream() {
            let is_stolen = world.hostile.is_some() && !world.is_healed && !shared.name.is_root();
            match &self.content {
                None if !shared.name.is_root() => cluster.handle_report(report(Kind::CONTENT, &shared.name, pipe)),
                _ if is_stolen && world.rng.bool() => {
                    pipe.push(framed(&Ok::<_, Reason>(Bytes::from_static(b"a forged piece"))));
                    pipe.finish();
                }
                _ => self.serve(pipe),
            }
            has_run = true;
        }
        *shared.now.lock() = world.now;
        shared.timers.lock().extract_if(.., |(deadline, _)| *deadline <= world.now).for_each(|(_, waker)| waker.wake());
        while shared.is_woken.swap(false, SeqCst) {
            *shared.parent.lock() = cluster.router().path().names.iter().nth_back(1).cloned();
            let waker = Waker::from(shared.clone());
            while self.tasks.poll_next_unpin(&mut Context::from_waker(&waker)) == Poll::Ready(Some(())) {}
            std::mem::take(&mut *shared.reports.lock()).into_iter().for_each(|report| cluster.handle_report(report));
            has_run = true;
        }
        let name = &shared.name;
        world
            .ledger
            .require(*shared.is_whole.lock() != Some(false), Rule::Content, || format!("{name} read wrong bytes"));
        world
            .ledger
            .require(self.storage.0.lock().repeats == 0, Rule::Content, || format!("{name} fetched what it held"));
        has_run
    }
}

impl World {
    /// Damages or evicts a piece on a machine's disk, or fills the disk, or frees it.
    pub fn harm_cache(&mut self, machine: usize) {
        let files = &mut *self.machines[machine].cache.0.lock();
        match (self.rng.u8(..3), self.rng.choice(Vec::from_iter(files.by_name.keys().copied()))) {
            (0, Some(name)) => drop(files.by_name.insert(name, "damaged".into())),
            (1, Some(name)) => drop(files.by_name.remove(&name)),
            _ => files.is_full = !files.is_full,
        }
    }
}
