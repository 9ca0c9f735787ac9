//! What a site knows of its upgrades, and tells the root.

use std::{
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    files::{Files, Kept},
    launch::Host,
};
use crate::{
    identity::random,
    message::content::Digest,
    rollout::{Attempt, Installation, Offer, Step, Work},
    services::{
        FromRoot, News, Services,
        upgrades::{Build, Revision, UpgradeOrder, UpgradeReport, Wanted},
    },
    store::{Folder, StoreError},
    timer::steady_date,
};

const FILE: &str = "state.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The stamp of the installed binary that all of this belongs to.
    installed: u64,
    pub installation: Installation<Wanted, ()>,
    /// What ran before the kept release. Its file stays, for a rollback.
    pub previous: Option<Wanted>,
    pub setbacks: Option<Setbacks>,
}

/// The trials of one rollout that ended with no verdict.
#[derive(Serialize, Deserialize)]
pub struct Setbacks {
    pub rollout: u64,
    pub interrupted: u32,
    /// How often the new release did not reach the root, and the old one then did.
    pub unreached: u32,
    pub last: String,
}

impl Record {
    pub fn is_trying(&self, offer: &Offer<Wanted>) -> bool {
        self.installation.status().trial.is_some_and(|(started, _)| started.attempt == offer.attempt)
    }
}

pub async fn check_stored(data_dir: PathBuf) -> Result<(), StoreError> {
    Files { data_dir }.folder().load::<Record>(FILE, VERSION).await.map(drop)
}

/// What is stored, if it agrees with the binary that runs. A damaged file is left out, as the root can order anew.
pub async fn load(host: &Host) -> (Record, Option<StoreError>) {
    let mut stored = host.files.folder().load::<Record>(FILE, VERSION).await;
    if stored.is_err() && host.restore_essentials(|path| path.ends_with(FILE)).await {
        stored = host.files.folder().load(FILE, VERSION).await;
    }
    let is_true = |record: &Record| {
        let mut running = record.installation.healthy().into_iter().chain(record.installation.applied());
        record.installed == host.installed.stamp && running.any(|it| host.digest(it) == Some(host.running))
    };
    let damage = stored.as_ref().err().cloned();
    if let Some(record) = stored.ok().flatten().filter(is_true) {
        return (record, None);
    }
    let kept = host.files.kept().await.ok().flatten();
    let kept = kept.filter(|kept| (kept.installed, kept.binary) == (host.installed.stamp, host.running));
    let running = match kept {
        Some(Kept { binary: digest, release: Some(id), signature, .. }) => {
            Wanted { revision: Revision::Release(id), build: Some(Build { digest, bytes: 0, signature }) }
        }
        _ => Wanted { revision: Revision::Installed, build: None },
    };
    let (installed, installation) = (host.installed.stamp, Installation::running(running));
    (Record { installed, installation, previous: None, setbacks: None }, damage)
}

impl Host {
    pub fn digest(&self, wanted: &Wanted) -> Option<Digest> {
        match wanted.revision {
            Revision::Installed => Some(self.installed.digest),
            Revision::Release(_) => wanted.build.as_ref().map(|build| build.digest),
        }
    }

    pub fn program(&self, digest: Digest) -> PathBuf {
        if digest == self.installed.digest { self.installed.path.clone() } else { self.files.program(digest) }
    }
}

pub struct Site {
    pub host: Arc<Host>,
    pub source: FromRoot,
    pub services: Services,
    pub news: News,
    /// The attempt that was open when this process started.
    pub inherited: Option<Attempt>,
    pub has_passed: AtomicBool,
    run: u64,
    record: watch::Sender<Record>,
    sequence: Mutex<(u64, u64)>,
    /// Changes with each sync, and says whether the root had got an answer of this process by then.
    pub syncs: watch::Sender<bool>,
}

impl Site {
    pub fn new(host: Arc<Host>, record: Record, source: FromRoot, services: Services) -> Self {
        let inherited = if let Work::Apply(offer) = record.installation.work() { Some(offer.attempt) } else { None };
        let (news, has_passed, sequence, syncs) = Default::default();
        let (run, record) = (u64::from_le_bytes(random()), watch::Sender::new(record));
        Self { host, source, services, news, inherited, has_passed, run, record, sequence, syncs }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.record.borrow())
    }

    /// The change is in force at once, and stored by the next `save`.
    pub fn update(&self, edit: impl FnOnce(&mut Record)) {
        self.record.send_if_modified(|record| {
            let before = record.installation.status();
            edit(record);
            (record.installation.status() != before).then(|| self.news.add()).is_some()
        });
    }

    pub async fn until(&self, is_met: impl Fn(&Record) -> bool) {
        let _ = self.record.subscribe().wait_for(is_met).await;
    }

    /// For one caller at a time, which must wait for its end.
    pub async fn save(&self) -> Result<(), StoreError> {
        self.host.files.folder().write(FILE, self.read(|record| Folder::encode(VERSION, record))).await
    }

    /// `None` if a later request has overtaken this one.
    pub fn handle_sync(&self, UpgradeOrder { sequence, heard, order }: UpgradeOrder) -> Option<UpgradeReport> {
        let mut last = self.sequence.lock();
        if sequence.0 == last.0 && sequence.1 <= last.1 {
            return None;
        }
        *last = sequence;
        self.update(|record| {
            let Some(mut order) = order.filter(|order| !matches!(order.step, Step::Remove(..))) else { return };
            if let Step::Stage(Offer { target, terms, .. }) = &mut order.step {
                // Nobody could mend a site that stayed on a release which does not work.
                terms.rolls_back = true;
                let mut held = record.previous.iter().chain(record.installation.healthy());
                target.build = target.build.take().or_else(|| held.find(|it| *it == target)?.build.clone());
            }
            record.installation.handle_order(order, steady_date());
        });
        self.news.take();
        self.syncs.send_replace(heard == Some(self.run));
        Some(self.read(|record| UpgradeReport {
            run: self.run,
            status: record.installation.status().filter_map(|wanted| Some(wanted.revision)),
            setback:
                record.setbacks.as_ref().map(|setbacks| setbacks.last.clone()).or_else(|| self.host.fallback.clone()),
        }))
    }
}
