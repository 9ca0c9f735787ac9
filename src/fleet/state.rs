//! All that the leading root knows, and the trust bundle that follows from it.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use super::{
    Timestamp, audit::Trail, imports::Imports, inventory::Holdings, registry::Registry, table::Table, tokens,
    users::Users,
};
use crate::{
    identity::TrustBundle,
    message::{ClusterName, Code, KeyId, Reason},
    rate_limit::RateLimiter,
    store::{Batch, Record, Store, StoreError},
};

const SERIAL_KEY: &str = "serial";

#[derive(Serialize, Deserialize)]
struct Serial {
    serial: u64,
}

impl Record for Serial {
    const TABLE: &str = "fleet";
    const VERSION: u32 = 1;
}

/// The key of a cluster that was removed or replaced.
#[derive(Serialize, Deserialize)]
pub struct Revocation {
    pub key: KeyId,
    pub name: ClusterName,
    pub at: Timestamp,
    /// When the key's last certificate has expired.
    pub until: Timestamp,
}

impl Record for Revocation {
    const TABLE: &str = "revoked";
    const VERSION: u32 = 1;
}

pub fn key_text(key: KeyId) -> String {
    URL_SAFE_NO_PAD.encode(key.0)
}

#[derive(Default)]
pub struct State {
    pub registry: Registry,
    pub imports: Imports,
    pub tokens: Table<String, tokens::Stored>,
    /// By [`key_text`].
    pub revoked: Table<String, Revocation>,
    /// Of the clusters in `revoked`, as stored reasons may still name them.
    pub former_names: HashSet<ClusterName>,
    pub plain: super::plain::Plain,
    pub users: Users,
    pub inventory: Holdings,
    pub trail: Trail,
    /// While an older CA waits to retire: who has attached with a certificate from the current one.
    pub renewed: HashSet<ClusterName>,
    pub logged_refusals: RateLimiter<600>,
    /// After a restart the whole fleet attaches.
    pub logged_moves: RateLimiter<600>,
    serial: u64,
    bundle_is_due: bool,
}

impl State {
    pub async fn load(store: &dyn Store, now: Timestamp) -> Result<Self, StoreError> {
        let revoked = Table::<String, Revocation>::load(store, |_| ()).await?;
        Ok(Self {
            registry: Registry::load(store, now).await?,
            imports: Imports::load(store).await?,
            tokens: Table::load(store, |_| ()).await?,
            former_names: revoked.values().map(|revocation| revocation.name.clone()).collect(),
            revoked,
            users: Users::load(store).await?,
            trail: Trail::load(store).await?,
            serial: store.load::<Serial>(SERIAL_KEY).await?.map_or(0, |stored| stored.serial),
            ..Self::default()
        })
    }

    /// Has the next write publish a new trust bundle.
    pub fn restate(&mut self) {
        self.bundle_is_due = true;
    }

    /// The trust bundle without its CAs, if one is due. Its serial goes into `batch`.
    pub fn take_bundle(&mut self, now: Timestamp, batch: &mut Batch) -> Option<TrustBundle> {
        if !std::mem::take(&mut self.bundle_is_due) {
            return None;
        }
        // The clock carries the serial past those that a restored backup never saw.
        self.serial = self.serial.saturating_add(1).max(now.unix().as_millis() as u64);
        batch.save(SERIAL_KEY, &Serial { serial: self.serial });
        let relays = self.registry.relays().clone();
        let removed: BTreeSet<_> = self.revoked.values().map(|revocation| revocation.key).collect();
        Some(TrustBundle { serial: self.serial, removed, relays, ..TrustBundle::default() })
    }

    pub fn drain(&mut self, batch: &mut Batch) {
        self.registry.drain(batch);
        self.imports.records.drain(batch);
        self.tokens.drain(batch);
        self.revoked.drain(batch);
        self.users.records.drain(batch);
        self.trail.pages.drain(batch);
    }

    pub fn has_backlog(&self) -> bool {
        self.registry.has_backlog() || self.tokens.has_backlog() || self.revoked.has_backlog()
    }

    pub fn revoke(&mut self, name: &ClusterName, key: KeyId, now: Timestamp, until: Timestamp) {
        self.revoked.insert(key_text(key), Revocation { key, name: name.clone(), at: now, until });
        self.former_names.insert(name.clone());
        self.restate();
    }

    /// Takes `name` offline and revokes its key. Its record stays, for the caller to remove or to give a new key.
    pub fn expel(&mut self, name: &ClusterName, why: &str, now: Timestamp, cert_ttl: Duration) {
        let Some(record) = self.registry.get(name) else { return };
        // A crash or a restore may have lost the record of a renewal.
        let (key, until) = (record.key, record.expires.max(now.plus(cert_ttl)));
        if !record.plain {
            self.revoke(name, key, now, until);
        }
        self.registry.detach(name, Reason::new(Code::REMOVED, why), now);
    }
}
