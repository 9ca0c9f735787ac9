//! One app at a site: its record, which is stored before the cluster is touched, and what the root is told of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Site, deployer::Owned};
use crate::{
    message::{
        app::{AppName, Drift},
        content::Digest,
    },
    rollout::{Installation, Order},
    services::apps::{AppReport, Release, RevisionId, Uninstall},
    store::{Folder, StoreError},
    timer::steady_date,
};

pub const VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub installation: Installation<Release, Uninstall>,
    pub owned: Owned,
    /// What the root said had been applied when the disk was lost, and whose objects are not yet in `owned`.
    pub recovered: Vec<Release>,
    /// Those of each revision, so that they can be pinned at a start before anything is evicted.
    pub images: Vec<(RevisionId, BTreeSet<String>)>,
    #[serde(skip)]
    pub drift: Vec<Drift>,
}

pub struct App {
    pub name: AppName,
    pub(super) site: Arc<Site>,
    state: Mutex<State>,
    changed: watch::Sender<()>,
    /// Its lock gives writers their turns.
    on_disk: Arc<tokio::sync::Mutex<OnDisk>>,
}

struct State {
    record: Record,
    report: AppReport,
    /// Of the report's last change.
    serial: u64,
    /// Whether nothing of the app is left on the disk.
    is_wiped: bool,
}

#[derive(Default)]
struct OnDisk {
    record: Option<Digest>,
    /// The files of objects, with their digests.
    objects: BTreeMap<String, Digest>,
}

/// Dropping it ends the app's task.
pub struct AppHandle(Arc<App>, #[allow(dead_code)] AbortOnDropHandle<()>);

impl Deref for AppHandle {
    type Target = App;

    fn deref(&self) -> &App {
        &self.0
    }
}

fn record_file(name: &AppName) -> String {
    format!("{name}.json")
}

impl App {
    /// The app whose record a file is.
    pub fn name_of(file: &str) -> Option<AppName> {
        file.strip_suffix(".json")?.parse().ok()
    }

    #[allow(clippy::new_ret_no_self)]
    pub(super) fn new(site: &Arc<Site>, name: &AppName) -> AppHandle {
        Self::start(site, name, Record::default(), OnDisk::default())
    }

    /// `files` are those of the whole folder.
    pub(super) async fn load(site: &Arc<Site>, name: &AppName, files: &[String]) -> Result<AppHandle, StoreError> {
        let mut record: Record = site.folder.load(&record_file(name), VERSION).await?.unwrap_or_default();
        record.installation.restart(steady_date());
        let digest =
            |file: &str| Digest::from_hex(file.strip_prefix(name.as_str())?.strip_prefix('.')?.strip_suffix(".zst")?);
        let objects = files.iter().filter_map(|file| Some((file.clone(), digest(file)?)));
        let on_disk = OnDisk { record: Some(Digest::of(&[])), objects: objects.collect() };
        let app = Self::start(site, name, record, on_disk);
        app.pin_images().await;
        Ok(app)
    }

    fn start(site: &Arc<Site>, name: &AppName, record: Record, on_disk: OnDisk) -> AppHandle {
        let state = State { report: report_of(&record), record, serial: site.news.add(), is_wiped: false };
        let app = Arc::new(Self {
            name: name.clone(),
            site: site.clone(),
            state: Mutex::new(state),
            changed: watch::Sender::default(),
            on_disk: Arc::new(on_disk.into()),
        });
        AppHandle(app.clone(), AbortOnDropHandle::new(tokio::spawn(Box::pin(app.run()))))
    }

    pub(super) fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.state.lock().record)
    }

    /// The change is in force at once, and stored by the next `save`.
    pub(super) fn update<T>(&self, edit: impl FnOnce(&mut Record) -> T) -> T {
        let mut state = self.state.lock();
        let result = edit(&mut state.record);
        let report = report_of(&state.record);
        if report != state.report {
            (state.report, state.serial) = (report, self.site.news.add());
            self.changed.send_replace(());
        }
        result
    }

    /// Ends once `is_met`. It is asked again whenever the report changes.
    pub(super) async fn until(&self, is_met: impl Fn(&Record) -> bool) {
        let mut changes = self.changed.subscribe();
        while !self.read(&is_met) {
            let _ = changes.changed().await;
        }
    }

    pub fn handle_order(&self, order: Order<Release, Uninstall>) {
        self.update(|record| {
            let is_blank = record.installation.status().is_blank();
            record.recovered.extend(
                order.recovery.iter().filter(|_| is_blank).flat_map(|it| it.applied.iter().chain(&it.healthy)).cloned(),
            );
            record.recovered.dedup();
            record.installation.handle_order(order, steady_date());
        });
        // The answer to an order always holds the app, so that the root learns what became of it.
        self.state.lock().serial = self.site.news.add();
    }

    /// With the serial of its last change.
    pub fn report(&self) -> (u64, AppReport) {
        let state = self.state.lock();
        (state.serial, state.report.clone())
    }

    pub fn is_gone(&self) -> bool {
        let state = self.state.lock();
        state.is_wiped && state.record.installation.is_empty()
    }

    /// In a task of its own, so that a caller that leaves cannot let a second write overtake the first.
    async fn with_disk<F>(
        &self,
        work: impl FnOnce(Folder, tokio::sync::OwnedMutexGuard<OnDisk>) -> F,
    ) -> Result<(), StoreError>
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let writing = tokio::spawn(work(self.site.folder.clone(), self.on_disk.clone().lock_owned().await));
        match writing.await {
            Ok(result) => result,
            // The process is stopping, and nothing that needs the write may go on.
            Err(_) => std::future::pending().await,
        }
    }

    pub(super) async fn store_objects(&self, objects: Digest, packed: Bytes) -> Result<(), StoreError> {
        let file = self.objects_file(objects);
        self.with_disk(|folder, mut on_disk| async move {
            on_disk.objects.insert(file.clone(), objects);
            folder.write(&file, packed).await
        })
        .await
    }

    /// Stores the record if it has changed, and deletes the objects that it no longer names.
    pub(super) async fn save(&self) -> Result<(), StoreError> {
        let (file, mut is_empty) = (record_file(&self.name), false);
        self.with_disk(|folder, mut on_disk| {
            let (bytes, needed) = self.update(|record| {
                let revisions = Vec::from_iter(record.installation.targets().map(|release| release.target.revision));
                record.images.retain(|(revision, _)| revisions.contains(revision));
                is_empty = record.installation.is_empty();
                let used =
                    record.owned.objects.iter().map(|it| if it.kind == "Namespace" { &it.name } else { &it.namespace });
                match is_empty {
                    true => self.site.namespaces.lock().remove(&self.name),
                    false => self
                        .site
                        .namespaces
                        .lock()
                        .insert(self.name.clone(), BTreeSet::from_iter(used).into_iter().cloned().collect()),
                };
                // Nothing would ever read a record from memory.
                let is_stored = !is_empty && matches!(folder, Folder::Disk(_));
                let needed =
                    Vec::from_iter(record.installation.targets().chain(&record.recovered).map(|it| it.objects));
                (is_stored.then(|| Folder::encode(VERSION, &*record)), needed)
            });
            async move {
                let digest = bytes.as_deref().map(Digest::of);
                match bytes {
                    _ if on_disk.record == digest => {}
                    Some(bytes) => folder.write(&file, bytes).await?,
                    None => folder.remove(&file).await?,
                }
                on_disk.record = digest;
                for file in
                    Vec::from_iter(on_disk.objects.iter().filter(|it| !needed.contains(it.1)).map(|it| it.0.clone()))
                {
                    folder.remove(&file).await?;
                    on_disk.objects.remove(&file);
                }
                Ok(())
            }
        })
        .await?;
        self.pin_images().await;
        self.state.lock().is_wiped = is_empty;
        Ok(())
    }

    pub(super) async fn pin_images(&self) {
        if let Some(store) = &self.site.images {
            store.pin(&self.name, self.read(|record| record.images.iter().flat_map(|it| it.1.clone()).collect())).await;
        }
    }
}

fn report_of(record: &Record) -> AppReport {
    let status = record.installation.status().filter_map(|release| Some(release.target.clone()));
    AppReport { status, drift: record.drift.clone() }
}
