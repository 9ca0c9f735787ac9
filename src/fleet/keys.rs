//! The fleet's CA as every root holds it, leader or not, and what each root derives from it: its own certificate and
//! its `admin.kubeconfig`.
//!
//! The store has the last word. A CA is used only once it is stored, and never gives way to an older one.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::{Timestamp, access::ADMIN, types::CaInfo};
use crate::{
    identity::{API_SERVER_NAME, Authority, Certificate, Key, Member, Trust, sec1_pem, unix_now},
    message::{ClusterName, KeyId},
    net::Address,
    store::{Batch, DataDir, Record, Store, StoreError},
};

const KEY: &str = "authority";
const ADMIN_FILE: &str = "admin.kubeconfig";
/// How often a root looks for a rotation that another made.
pub(super) const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);
const STORE_DEADLINE: Duration = Duration::from_secs(10);
/// For keys that live beside the CA's own, where an expiry would protect nothing and could lock everyone out.
const FOR_EVER: Duration = Duration::MAX;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// PEM, oldest first.
    certificates: String,
    key: String,
    retired: u32,
    since: Timestamp,
}

impl Record for Stored {
    const TABLE: &str = "fleet";
    const VERSION: u32 = 1;
}

#[derive(Clone)]
pub struct Ca {
    pub(super) authority: Authority,
    pub(super) retired: u32,
    pub(super) since: Timestamp,
}

impl Ca {
    fn read(stored: &Stored, place: &str) -> Result<Self, StoreError> {
        let parts = Certificate::from_pem(&stored.certificates).ok().zip(Key::from_pem(&stored.key).ok());
        let authority = parts.and_then(|(lineage, key)| Authority::from_parts(lineage, key).ok());
        let authority = authority.filter(|authority| (stored.retired as usize) < authority.lineage().len());
        let damaged = || StoreError::damaged(place, "the fleet's CA certificates and key do not fit together");
        Ok(Self { authority: authority.ok_or_else(damaged)?, retired: stored.retired, since: stored.since })
    }

    fn stored(&self) -> Stored {
        let certificates = self.authority.lineage().iter().map(Certificate::to_pem).collect();
        Stored { certificates, key: self.authority.key().to_pem(), retired: self.retired, since: self.since }
    }

    pub(super) fn generation(&self) -> u32 {
        self.authority.lineage().len() as u32
    }
}

/// The fleet's CA, if the store holds a fleet.
pub async fn load_authority(store: &dyn Store) -> Result<Option<Authority>, StoreError> {
    store.load::<Stored>(KEY).await?.map(|stored| Ca::read(&stored, &store.place()).map(|ca| ca.authority)).transpose()
}

/// The same for the records of a backup, which is at `place`.
pub fn authority_in(records: &Batch, place: &str) -> Result<Option<Authority>, StoreError> {
    let Some(bytes) = records.get(Stored::TABLE, KEY) else { return Ok(None) };
    Ok(Some(Ca::read(&Stored::from_stored(place, KEY, bytes.as_ref())?, place)?.authority))
}

/// New credentials of the built-in admin, which need no record and last until their CA retires.
pub fn admin_kubeconfig(authority: &Authority, address: &Address) -> String {
    kubeconfig(authority, address, ADMIN, &Key::generate(), FOR_EVER)
}

/// `user` must need no quoting beyond the quotes that it gets.
pub(super) fn kubeconfig(authority: &Authority, address: &Address, user: &str, key: &Key, ttl: Duration) -> String {
    let ca = STANDARD.encode(authority.trust_anchor().to_pem());
    let certificate = STANDARD.encode(authority.issue_user(user, &key.public(), unix_now(), ttl).to_pem());
    let key = STANDARD.encode(sec1_pem(key.to_pem().as_bytes()).expect("a `Key` is P-256"));
    format!(
        r#"apiVersion: v1
kind: Config
current-context: clustercontroller
contexts:
- name: clustercontroller
  context:
    cluster: clustercontroller
    user: "{user}"
clusters:
- name: clustercontroller
  cluster:
    server: https://{address}
    tls-server-name: {API_SERVER_NAME}
    certificate-authority-data: {ca}
users:
- name: "{user}"
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"#
    )
}

/// Where this root keeps its `admin.kubeconfig`, and the API address that it names.
pub struct AdminFile {
    pub data_dir: DataDir,
    pub address: Address,
}

struct Inner {
    store: Arc<dyn Store>,
    ca: watch::Sender<Ca>,
    member: Member,
    cert_ttl: Duration,
    admin_file: Option<AdminFile>,
    is_new: bool,
    /// Held from reading the stored CA to acting on it. Holds the generation that `admin.kubeconfig` comes from.
    turn: Mutex<u32>,
}

#[derive(Clone)]
pub struct Keys(Arc<Inner>);

impl Keys {
    /// Starts a new fleet if the store holds none.
    pub async fn open(
        store: Arc<dyn Store>,
        cert_ttl: Duration,
        admin_file: Option<AdminFile>,
    ) -> Result<Self, StoreError> {
        let fresh = Ca { authority: Authority::generate(), retired: 0, since: Timestamp::now() };
        let ca = Ca::read(&store.load_or_create(KEY, &fresh.stored()).await?, &store.place())?;
        let is_new = ca.authority.fleet_id() == fresh.authority.fleet_id();
        let (name, key) = (ClusterName::root(), Key::generate());
        let certificate = ca.authority.issue_cluster(&name, &key.public(), unix_now(), FOR_EVER);
        let member = Member::new(name, key, certificate, Trust::new(ca.authority.lineage().to_vec()));
        let ca = watch::Sender::new(ca);
        let keys = Self(Arc::new(Inner { store, ca, member, cert_ttl, admin_file, is_new, turn: Mutex::new(0) }));
        match keys.write_admin_file(&mut *keys.0.turn.lock().await).await {
            // The fleet need not stay down for a file that `maintain` writes once there is room.
            Err(error @ StoreError::Full { .. }) => tracing::warn!(%error, "cannot write {ADMIN_FILE}"),
            written => written?,
        }
        Ok(keys)
    }

    /// Where the store has rotated on from a backup's CA, puts its own in the backup's `records`, and says so. Sites
    /// that have followed a rotation refuse the older CA, and the store may hold the only copy of the newer key.
    pub async fn keep_later_authority(
        store: &dyn Store,
        from: &Authority,
        records: &mut Batch,
    ) -> Result<bool, StoreError> {
        let read =
            async { store.load::<Stored>(KEY).await?.map(|stored| Ca::read(&stored, &store.place())).transpose() };
        let current = match read.await {
            // That is what the restore is there to mend.
            Err(StoreError::Damaged { .. }) => None,
            read => read?,
        };
        let is_later =
            |ca: &Ca| ca.authority.lineage().strip_prefix(from.lineage()).is_some_and(|since| !since.is_empty());
        Ok(current.filter(is_later).map(|ca| records.save(KEY, &ca.stored())).is_some())
    }

    /// Whether this process made the fleet.
    pub fn is_new(&self) -> bool {
        self.0.is_new
    }

    pub fn member(&self) -> Member {
        self.0.member.clone()
    }

    pub fn authority(&self) -> Authority {
        self.0.ca.borrow().authority.clone()
    }

    pub fn info(&self) -> CaInfo {
        let ca = self.0.ca.borrow();
        CaInfo { generation: ca.generation(), retired: ca.retired, since: ca.since }
    }

    pub(super) fn cert_ttl(&self) -> Duration {
        self.0.cert_ttl
    }

    pub(super) fn is_retired(&self, issuer: KeyId) -> bool {
        let ca = self.0.ca.borrow();
        ca.authority.lineage().iter().take(ca.retired as usize).any(|old| old.key.id() == issuer)
    }

    /// Changes with each rotation and retirement.
    pub fn changes(&self) -> watch::Receiver<Ca> {
        self.0.ca.subscribe()
    }

    /// Follows the rotations that other roots make. Never returns.
    pub async fn maintain(&self) {
        let mut failing = false;
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            let followed = async {
                self.in_time(self.0.store.refresh()).await?;
                self.reload().await?;
                self.write_admin_file(&mut *self.0.turn.lock().await).await
            };
            let followed = followed.await;
            match &followed {
                Err(error) if !failing => tracing::warn!(%error, "cannot keep up with the fleet's CA"),
                Ok(()) if failing => tracing::info!("keeping up with the fleet's CA again"),
                _ => {}
            }
            failing = followed.is_err();
        }
    }

    pub(super) async fn reload(&self) -> Result<(), StoreError> {
        self.update(|_| None).await
    }

    /// Catches up with the store, then stores and uses the CA that `next` makes, if it makes one.
    pub(super) async fn update(&self, next: impl FnOnce(&Ca) -> Option<Ca>) -> Result<(), StoreError> {
        let store = &*self.0.store;
        let mut written = self.0.turn.lock().await;
        if let Some(stored) = self.in_time(store.load::<Stored>(KEY)).await? {
            let CaInfo { generation, retired, .. } = self.info();
            // Counting spares the signature checks of a CA that has not changed.
            if (stored.certificates.matches("BEGIN CERTIFICATE").count() as u32, stored.retired) > (generation, retired)
            {
                self.adopt(Ca::read(&stored, &store.place())?);
            }
        }
        let Some(next) = next(&self.0.ca.borrow()) else { return Ok(()) };
        let mut batch = Batch::default();
        batch.save(KEY, &next.stored());
        self.in_time(store.write(batch)).await?;
        self.adopt(next);
        // `maintain` tries again, and says why it cannot.
        let _ = self.write_admin_file(&mut written).await;
        Ok(())
    }

    fn adopt(&self, ca: Ca) {
        let member = &self.0.member;
        member.trust().follow(ca.authority.lineage());
        member.renew(ca.authority.issue_cluster(member.name(), &member.key().public(), unix_now(), FOR_EVER));
        tracing::info!(generation = ca.generation(), retired = ca.retired, "the fleet's CA changed");
        self.0.ca.send_replace(ca);
    }

    async fn write_admin_file(&self, written: &mut u32) -> Result<(), StoreError> {
        let generation = self.info().generation;
        let Some(file) = self.0.admin_file.as_ref().filter(|_| *written != generation) else { return Ok(()) };
        let (data_dir, text) = (file.data_dir.clone(), admin_kubeconfig(&self.authority(), &file.address));
        let done = tokio::task::spawn_blocking(move || data_dir.write(ADMIN_FILE, text.as_bytes())).await;
        done.map_err(|error| StoreError::Unavailable { place: ADMIN_FILE.into(), cause: error.to_string() })??;
        *written = generation;
        Ok(())
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
        let late = |_| StoreError::Unavailable { place: self.0.store.place(), cause: "it does not answer".into() };
        tokio::time::timeout(STORE_DEADLINE, call).await.map_err(late)?
    }
}
