//! The root's end of the image mirrors: which registries sites may pull from, and what they ask of them.

mod client;
mod listing;
mod publisher;
mod records;
mod registry;
pub mod types;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout, timeout_at};

pub(super) use self::records::Records;
use self::{
    client::RegistryClient,
    publisher::Publisher,
    registry::RegistryRecord,
    types::{NewRegistry, RegistryInfo},
};
use super::{
    Config, Dispatch, Refusal, Refused, Timestamp, Writer,
    content::Origin,
    sync::Syncer,
    writer::{Changes, Persistent},
};
use crate::{
    identity::random,
    limits::KIB,
    message::{ClusterName, Code, Reason},
    oci::{ImageRef, Prefix},
    selector::LabelSelector,
    services::images::{BlobRequest, CANCEL, ListRegistries, LocateBlob, LocateManifest, MAX_PULLS, SyncMirror},
    text,
};

pub const MAX_REGISTRIES: usize = 256;
/// A Google service account's key, which is a password, has about 2 KiB.
const MAX_PASSWORD_BYTES: usize = 16 * KIB;
const MAX_CA_BYTES: usize = 512 * KIB;
/// Within the time that the command line waits for a reply.
const CHECK_DEADLINE: Duration = Duration::from_secs(12);

pub struct Images {
    records: Arc<Records>,
    syncer: Syncer<SyncMirror>,
    publisher: Publisher,
    dispatch: Dispatch,
    writer: Writer,
}

fn info(prefix: &Prefix, record: &RegistryRecord) -> RegistryInfo {
    let RegistryRecord { username, ca, plain_http, labels, added, .. } = record.clone();
    RegistryInfo { registry: prefix.clone(), username, has_ca: ca.is_some(), plain_http, labels, added, warning: None }
}

fn check(new: &NewRegistry) -> Result<(), Refusal> {
    new.labels.as_deref().map(str::parse::<LabelSelector>).transpose().map_err(Refusal::invalid)?;
    let is_name = |user: &String| (1..=KIB).contains(&user.len()) && !user.contains(|c| c == ':' || text::is_unsafe(c));
    match (&new.username, &new.password) {
        (Some(user), _) if !is_name(user) => Err(Refusal::invalid("a user's name is one line, without a colon")),
        (Some(_), None) | (None, Some(_)) => Err(Refusal::invalid("give both a user and a password, or neither")),
        (_, Some(password)) if password.len() > MAX_PASSWORD_BYTES => {
            Err(Refused::TooLarge.because("a password has at most 16 KiB; check that it is the right file"))
        }
        _ if new.ca.as_ref().is_some_and(|ca| ca.len() > MAX_CA_BYTES) => {
            Err(Refused::TooLarge.because("a registry's CAs have at most 512 KiB; give only its own"))
        }
        _ => Ok(()),
    }
}

fn check_order(images: &[ImageRef], sites: &[ClusterName]) -> Result<(), Refusal> {
    if !(1..=MAX_PULLS).contains(&images.len()) {
        return Err(Refusal::invalid(format!("name between 1 and {MAX_PULLS} images")));
    }
    match sites.iter().any(ClusterName::is_root) {
        true => Err(Refusal::invalid("the root has no mirror; leave it out")),
        false => Ok(()),
    }
}

impl Images {
    pub(super) fn start(
        config: &Config,
        records: Records,
        origin: Origin,
        dispatch: &Dispatch,
        writer: Writer,
    ) -> Self {
        let known = records.tables.lock().mirrors.keys().cloned().collect();
        let (records, publisher) = (Arc::new(records), Publisher::new(origin, config.spool_dir.clone()));
        let syncer = Syncer::start(records.clone(), dispatch, known);
        let images = Self { records, syncer, publisher, dispatch: dispatch.clone(), writer };
        images.serve_mirrors();
        images
    }

    fn serve_mirrors(&self) {
        let (records, syncer) = (self.records.clone(), self.syncer.clone());
        // After a restore, a site may be pulling that the root has no record of.
        let note_mirror = move |site: &ClusterName| {
            let mut tables = records.tables.lock();
            if !tables.mirrors.contains_key(site) {
                tables.mirrors.insert(site.clone(), Default::default());
                drop(tables);
                syncer.wake(site);
            }
            records.clone()
        };
        let records = note_mirror.clone();
        self.dispatch
            .on_query::<ListRegistries, _>(move |site, ()| std::future::ready(Ok(records(&site).allowed(&site))));
        let (records, publisher) = (note_mirror.clone(), self.publisher.clone());
        self.dispatch.on_query::<LocateManifest, _>(move |site, image: ImageRef| {
            let (client, publisher) = (records(&site).client_for(&site, &image.repository), publisher.clone());
            async move { publisher.manifest(client?, image).await }
        });
        let (records, publisher) = (note_mirror, self.publisher.clone());
        self.dispatch.on_query::<LocateBlob, _>(move |site, request: BlobRequest| {
            let (client, publisher) = (records(&site).client_for(&site, &request.repository), publisher.clone());
            async move { publisher.blob(client?, request).await }
        });
    }

    /// A registry that cannot be used now is added all the same, with a warning, as it may only be down.
    pub async fn add_registry(&self, new: NewRegistry) -> Result<RegistryInfo, Refusal> {
        check(&new)?;
        let NewRegistry { registry, username, password, ca, plain_http, labels } = new;
        let record = RegistryRecord { username, password, ca, plain_http, labels, added: Timestamp::now() };
        let client = Arc::new(RegistryClient::new(registry.clone(), record.clone()));
        if record.ca.is_some() {
            client.web().await.map_err(Refusal::invalid)?;
        }
        let added = info(&registry, &record);
        {
            let mut tables = self.records.tables.lock();
            if tables.registries.len() >= MAX_REGISTRIES && !tables.registries.contains_key(&registry) {
                return Err(
                    Refused::TooLarge.because(format!("a fleet has at most {MAX_REGISTRIES} registries; remove one"))
                );
            }
            tables.registries.insert(registry.clone(), record);
            tables.clients.insert(registry, client.clone());
        }
        self.registries_changed().await?;
        let warning = match timeout(CHECK_DEADLINE, client.check()).await {
            Ok(checked) => checked.err().map(|reason| reason.to_string()),
            Err(_) => Some(format!("the registry {} does not answer", client.prefix.host())),
        };
        let selector = added.labels.as_deref().and_then(|labels| labels.parse::<LabelSelector>().ok());
        let matches_none =
            |it: &LabelSelector| !self.records.registry.read().iter().any(|(_, site)| it.matches(&site.labels));
        let unused = selector.filter(matches_none).map(|_| "its labels match no site; see `cluster list`".to_owned());
        Ok(RegistryInfo { warning: warning.or(unused), ..added })
    }

    pub fn registries(&self) -> Vec<RegistryInfo> {
        self.records.tables.lock().registries.iter().map(|(prefix, record)| info(prefix, record)).collect()
    }

    pub async fn remove_registry(&self, prefix: &Prefix) -> Result<(), Refusal> {
        {
            let mut tables = self.records.tables.lock();
            tables.clients.remove(prefix);
            let unknown = format!("there is no registry {prefix}; see `clustercontroller registry list`");
            tables.registries.remove(prefix).ok_or_else(|| Refused::NotFound.because(unknown))?;
        }
        self.registries_changed().await
    }

    async fn registries_changed(&self) -> Result<(), Refusal> {
        let mirrors = Vec::from_iter(self.records.tables.lock().mirrors.keys().cloned());
        mirrors.iter().for_each(|site| self.syncer.wake(site));
        self.writer.commit_applied().await
    }

    /// Orders every image for every site, or refuses and orders none. A registry that is down only draws a warning.
    pub async fn pull(&self, images: &[ImageRef], sites: &[ClusterName]) -> Result<Vec<String>, Refusal> {
        check_order(images, sites)?;
        let forbidden = |reason: Reason| Refused::Forbidden.because(reason.to_string());
        let mut lookups = FuturesUnordered::new();
        for image in images {
            let mut clients = sites.iter().map(|site| self.records.client_for(site, &image.repository));
            let client = clients.try_fold(None, |_, client| client.map(Some)).map_err(forbidden)?;
            lookups.extend(client.map(|client| self.publisher.manifest(client, image.clone())));
        }
        let (deadline, mut warnings) = (Instant::now() + CHECK_DEADLINE, BTreeSet::new());
        while let Some(found) = timeout_at(deadline, lookups.next()).await.transpose() {
            match found {
                Ok(Ok(_)) => {}
                Ok(Err(it)) if it.code == Code::NOT_FOUND => return Err(Refused::NotFound.because(it.to_string())),
                Ok(Err(it)) if it.code == Code::UNAUTHORIZED => return Err(forbidden(it)),
                Ok(Err(reason)) => drop(warnings.insert(reason.to_string())),
                Err(_) => {
                    warnings.insert("a registry does not answer, so the images have not been checked".to_owned());
                    break;
                }
            }
        }
        drop(lookups);
        // JSON keeps 53 bits of a number in every reader.
        let id = (u64::from_le_bytes(random()) >> 11).max(CANCEL + 1);
        self.order(images, sites, id).await.map(|()| warnings.into_iter().collect())
    }

    /// Ends the pulls of these images, whether they wait, run or have failed. What has arrived stays in the caches.
    pub async fn cancel(&self, images: &[ImageRef], sites: &[ClusterName]) -> Result<(), Refusal> {
        check_order(images, sites)?;
        let is_mirror = |site: &&ClusterName| self.records.tables.lock().mirrors.contains_key(*site);
        self.order(images, &Vec::from_iter(sites.iter().filter(is_mirror).cloned()), CANCEL).await
    }

    async fn order(&self, images: &[ImageRef], sites: &[ClusterName], id: u64) -> Result<(), Refusal> {
        self.record_order(images, sites, id)?;
        sites.iter().for_each(|site| self.syncer.wake(site));
        self.writer.commit_applied().await
    }

    fn record_order(&self, images: &[ImageRef], sites: &[ClusterName], id: u64) -> Result<(), Refusal> {
        let mut tables = self.records.tables.lock();
        let ordered = sites.iter().map(|site| {
            let mut mirror = tables.mirrors.get(site).cloned().unwrap_or_default();
            mirror.pulls.extend(images.iter().map(|image| (image.clone(), id)));
            let full = || {
                format!("{MAX_PULLS} images wait for {site} already; bring it online with a mirror, or leave it out")
            };
            (mirror.pulls.len() <= MAX_PULLS)
                .then_some((site, mirror))
                .ok_or_else(|| Refused::Overloaded.because(full()))
        });
        let ordered = ordered.collect::<Result<Vec<_>, _>>()?;
        ordered.into_iter().for_each(|(site, mirror)| tables.mirrors.insert(site.clone(), mirror));
        Ok(())
    }
}

impl Persistent for Images {
    fn take_changes(&self, changes: &mut Changes) {
        let mut tables = self.records.tables.lock();
        tables.registries.take_changes(changes);
        tables.mirrors.take_changes(changes);
    }
}
