//! The registry's decisions. It has no lock, clock, store or log, so the simulator runs it too.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Deref,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use super::{
    records::{Backend, ClusterRecord, Import, ImportId, Revocation, Serial, TokenRecord},
    tree::{Attachment, Tree},
};
use crate::{
    fleet::{
        Refusal, Refused, Timestamp, types,
        writer::{Changes, Table},
    },
    identity::TrustBundle,
    limits::MAX_LABELS,
    message::{Claim, ClusterName, Code, KeyId, Reason, payload::Conflict},
    selector::{Labels, check_label},
};

pub const SERIAL_KEY: &str = "serial";
/// Each costs the root a probe, four watches and their connections.
const MAX_IMPORTS: usize = 1000;
/// A duplicate process keeps redialling, so the same conflict is recorded only this often.
const CONFLICT_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// What the driver logs or acts on, once it has released its lock.
pub enum Event {
    Attached { cluster: ClusterName, parent: ClusterName },
    WentOffline { cluster: ClusterName, reason: Reason, below: usize },
    StayedOffline { cluster: ClusterName, reason: Reason },
    Adopted(ClusterName),
    RevokedSecondKey(ClusterName),
    DuplicateIdentity { cluster: ClusterName, parent: ClusterName },
    Relabelled { before: Labels, after: Labels },
    SaveNow,
}

/// Reads of the clusters go through `Deref`.
#[derive(Default)]
pub struct Core {
    pub(super) tree: Tree,
    pub(super) imports: Table<ClusterName, Import>,
    pub(super) tokens: Table<String, TokenRecord>,
    /// By [`revocation_key`].
    pub(super) revoked: Table<String, Revocation>,
    /// During a CA rotation, the CA of the certificate that each cluster last attached with.
    pub(super) issuers: HashMap<ClusterName, KeyId>,
    pub(super) serial: u64,
    /// Makes the next write publish a new trust bundle.
    pub(super) bundle_is_stale: bool,
    pub(super) events: Vec<Event>,
}

impl Deref for Core {
    type Target = Tree;

    fn deref(&self) -> &Tree {
        &self.tree
    }
}

pub fn revocation_key(key: KeyId) -> String {
    URL_SAFE_NO_PAD.encode(key.0)
}

pub fn check_labels(labels: &Labels) -> Result<(), Refusal> {
    if labels.len() > MAX_LABELS {
        return Err(Refusal::invalid(format!("a cluster has at most {MAX_LABELS} labels; leave some out")));
    }
    labels.iter().try_for_each(|(key, value)| check_label(key, value)).map_err(Refusal::invalid)
}

impl Core {
    /// Starts a term from the stored clusters, which are all offline until they attach to this root.
    pub fn restore(records: BTreeMap<ClusterName, ClusterRecord>, now: Timestamp) -> Self {
        Self { tree: Tree::restore(records, now), bundle_is_stale: true, ..Self::default() }
    }

    pub fn imported(&self) -> Vec<ClusterName> {
        self.imports.keys().cloned().collect()
    }

    pub fn kubeconfig(&self, name: &ClusterName) -> Option<&str> {
        self.imports.get(name).map(|import| import.kubeconfig.as_str())
    }

    /// `record`, and any that it replaces, must be offline.
    pub fn insert(&mut self, name: &ClusterName, record: ClusterRecord) {
        self.tree.insert(name, record);
        // Otherwise a crash could leave a stored task for a cluster that the store lacks.
        self.events.push(Event::SaveNow);
    }

    pub fn attach(&mut self, name: &ClusterName, attachment: Attachment, now: Timestamp) {
        let parent = attachment.parent.clone();
        if self.tree.attach(name, attachment, now) {
            self.events.push(Event::Attached { cluster: name.clone(), parent });
        }
    }

    /// Takes `name` and all below it offline, if it is online.
    pub fn detach(&mut self, name: &ClusterName, reason: Reason, now: Timestamp) {
        if let Some(below) = self.tree.detach(name, reason.clone(), now) {
            self.events.push(Event::WentOffline { cluster: name.clone(), reason, below });
        }
    }

    /// As `detach`, and also replaces the reason of a cluster that is offline already.
    pub fn set_offline(&mut self, name: &ClusterName, reason: Reason, now: Timestamp) {
        self.detach(name, reason.clone(), now);
        if self.tree.replace_reason(name, &reason) {
            self.events.push(Event::WentOffline { cluster: name.clone(), reason, below: 0 });
        }
    }

    /// Takes a route advertisement that routing has verified, and the key and expiry of its certificate.
    pub fn handle_attached(&mut self, claim: Claim, key: KeyId, expires: Timestamp, now: Timestamp) {
        let Claim { name, parent, process, epoch, version, address, seal_key, program } = claim;
        if name.is_root() || self.revoked.contains_key(&revocation_key(key)) {
            return;
        }
        match self.backend(&name) {
            Some(Backend::Tunnel { key: held, .. }) if held == key => self.tree.advance(&name, expires, epoch),
            None | Some(Backend::Ote) => {
                self.tree.detach(&name, Reason::new(Code::REMOVED, "an enrolled cluster has its name"), now);
                self.tree.insert(&name, ClusterRecord::new(Backend::Tunnel { key, expires, epoch }, now));
                self.events.push(Event::Adopted(name.clone()));
            }
            // Only a restored backup leaves two valid keys for one name. Requests must not reach the wrong cluster.
            Some(_) => {
                let reason = "a cluster with another key took its route, and was revoked";
                self.tree.detach(&name, Reason::new(Code::CONFLICT, reason), now);
                self.record_conflict(&name, &parent, now);
                self.revoke(&name, key, now, expires);
                return self.events.extend([Event::RevokedSecondKey(name), Event::SaveNow]);
            }
        }
        self.attach(&name, Attachment { parent, process, version: Some(version), address, seal_key, program }, now);
    }

    /// Takes `origin`'s report that it refused a second process with a cluster's identity.
    pub fn handle_conflict(&mut self, origin: &ClusterName, Conflict { name, parent }: Conflict, now: Timestamp) {
        // Only an ancestor can have seen both processes.
        if self.path(&name).contains(&origin) && self.record_conflict(&name, &parent, now) {
            self.events.push(Event::DuplicateIdentity { cluster: name, parent });
        }
    }

    fn record_conflict(&mut self, name: &ClusterName, parent: &ClusterName, at: Timestamp) -> bool {
        let differs =
            |known: &types::Conflict| known.parent != parent.as_str() || at.since(known.at) > CONFLICT_INTERVAL;
        let is_new = self.get(name).is_some_and(|record| record.conflict.as_ref().is_none_or(differs));
        let conflict = Some(types::Conflict { at, parent: parent.to_string() });
        is_new && self.tree.edit_lazily(name).map(|record| record.conflict = conflict).is_some()
    }

    pub fn review_cut_off(&mut self, now: Timestamp) {
        let stranded = self.tree.review_cut_off(now).into_iter();
        self.events.extend(stranded.map(|(cluster, reason)| Event::StayedOffline { cluster, reason }));
    }

    /// Adds an imported cluster, or with `replace` gives one a new kubeconfig and more labels. `id` is for a new one.
    pub fn import(
        &mut self,
        name: &ClusterName,
        kubeconfig: String,
        labels: Labels,
        replace: bool,
        id: ImportId,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let taken = |text: &str| Err(Refused::Conflict.because(format!("the name {name} belongs to {text}")));
        match self.backend(name) {
            Some(Backend::Local) => return Err(Refusal::invalid("the name root is the root's own; choose another")),
            Some(Backend::Imported { .. }) if replace => {}
            Some(Backend::Imported { .. }) => return taken("an imported cluster; --replace gives it this kubeconfig"),
            Some(_) => return taken("a site; choose another, or remove that cluster first"),
            None if self.imports.len() >= MAX_IMPORTS => {
                let text = format!("a root imports at most {MAX_IMPORTS} clusters; run a controller on this one");
                return Err(Refused::Conflict.because(text));
            }
            None => {}
        }
        let labels = self.get(name).into_iter().flat_map(|record| record.labels.clone()).chain(labels).collect();
        check_labels(&labels)?;
        if self.get(name).is_none() {
            let offline = Some(Reason::new(Code::OFFLINE, "it was imported, and has not yet been probed"));
            let new = ClusterRecord::new(Backend::Imported { id }, now);
            self.tree.insert(name, ClusterRecord { parent: Some(ClusterName::root()), offline, ..new });
        }
        self.set_labels_and_role(name, labels, false);
        self.imports.insert(name.clone(), Import { kubeconfig });
        Ok(())
    }

    pub(super) fn set_labels_and_role(&mut self, name: &ClusterName, labels: Labels, relay: bool) {
        let Some(mut record) = self.get(name).cloned() else { return };
        self.bundle_is_stale |= std::mem::replace(&mut record.relay, relay) != relay;
        let before = std::mem::replace(&mut record.labels, labels.clone());
        self.events.push(Event::Relabelled { before, after: labels });
        self.tree.insert(name, record);
    }

    /// Returns false if there is no such cluster.
    pub fn remove(&mut self, name: &ClusterName, now: Timestamp, cert_ttl: Duration) -> bool {
        self.detach_and_revoke(name, "it was removed", now, cert_ttl);
        self.imports.remove(name);
        self.tree.remove(name)
    }

    /// The cluster's record stays, for the caller to remove or replace.
    pub(super) fn detach_and_revoke(&mut self, name: &ClusterName, why: &str, now: Timestamp, cert_ttl: Duration) {
        if let Some(Backend::Tunnel { key, expires, .. }) = self.backend(name) {
            // A crash or a restore may have lost a renewal, so assume that one has just happened.
            self.revoke(name, key, now, expires.max(now.plus(cert_ttl)));
        }
        self.tree.detach(name, Reason::new(Code::REMOVED, why), now);
    }

    fn revoke(&mut self, name: &ClusterName, key: KeyId, now: Timestamp, until: Timestamp) {
        self.revoked.insert(revocation_key(key), Revocation { key, name: name.clone(), at: now, until });

        self.bundle_is_stale = true;
    }

    /// The clusters whose records changed since the last call. A name may repeat.
    pub fn take_changed(&mut self) -> Vec<ClusterName> {
        std::mem::take(&mut self.tree.changed)
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.events)
    }

    /// Hands over what is unsaved. Returns a new trust bundle without its CAs, if the last one is stale.
    pub(super) fn take_changes(&mut self, changes: &mut Changes, now: Timestamp) -> Option<TrustBundle> {
        self.tree.take_changes(changes);
        self.imports.take_changes(changes);
        self.tokens.take_changes(changes);
        self.revoked.take_changes(changes);
        std::mem::take(&mut self.bundle_is_stale).then(|| {
            // The clock keeps the serial ahead of those that were published after a restored backup was made.
            self.serial = self.serial.saturating_add(1).max(now.unix().as_millis() as u64);
            changes.set(SERIAL_KEY, Some(Serial { serial: self.serial }));
            let removed = self.revoked.values().map(|revocation| revocation.key).collect();
            TrustBundle { serial: self.serial, removed, relays: self.relays().clone(), ..TrustBundle::default() }
        })
    }
}
