//! The fleet against a scripted tree, for what real processes cannot be made to show: thousands of clusters, a store
//! that fails on cue, a lease that ends between two instructions.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;

use super::{types::*, *};
use crate::{
    admission::Owner,
    channel::{ClusterMessage, Down, LinkId, LowerHalf, Up, halves},
    identity::{CertificateRequest, Issued, Key, Member, Token, testing},
    limits::MIB,
    message::{
        Claim, ClusterName, Code, KeyId, Kind, Reason, Route,
        payload::{Answer, Delta, Request},
        stream::Open,
        task,
    },
    pipe::Pipe,
    services::{OpenStream, Probe, SendRequest, Services},
    shim::{self, Shim},
    store::{Batch, DataDir, EmbeddedStore, SiteStore},
};

type Pending<'a, T> = futures::future::BoxFuture<'a, Result<T, StoreError>>;

/// A real store, whose writes fail on cue.
struct Disk {
    store: Arc<dyn Store>,
    full: AtomicBool,
    /// The next write is applied, and the store goes down before it has said so.
    loses_reply: AtomicBool,
    down: AtomicBool,
}

impl Disk {
    async fn new() -> Arc<Self> {
        let (full, loses_reply, down) = Default::default();
        Arc::new(Self { store: EmbeddedStore::temporary().await, full, loses_reply, down })
    }
}

impl Store for Disk {
    fn place(&self) -> String {
        self.store.place()
    }

    fn get<'a>(&'a self, table: &'a str, key: &'a str) -> Pending<'a, Option<Bytes>> {
        self.store.get(table, key)
    }

    fn scan<'a>(&'a self, table: &'a str, prefix: &'a str) -> Pending<'a, Vec<(String, Bytes)>> {
        self.store.scan(table, prefix)
    }

    fn write(&self, batch: Batch) -> Pending<'_, ()> {
        Box::pin(async {
            if self.full.load(Ordering::Relaxed) {
                return Err(StoreError::Full { place: self.place() });
            }
            if !self.down.load(Ordering::Relaxed) {
                self.store.write(batch).await?;
                if !self.loses_reply.swap(false, Ordering::Relaxed) {
                    return Ok(());
                }
                self.down.store(true, Ordering::Relaxed);
            }
            Err(StoreError::Unavailable { place: self.place(), cause: "no answer".into() })
        })
    }

    fn create<'a>(&'a self, table: &'a str, key: &'a str, value: Bytes) -> Pending<'a, Bytes> {
        self.store.create(table, key, value)
    }

    fn refresh(&self) -> Pending<'_, ()> {
        self.store.refresh()
    }

    fn claim(&self) -> Pending<'_, ()> {
        self.store.claim()
    }

    fn fenced(&self) -> futures::future::BoxFuture<'_, ()> {
        self.store.fenced()
    }

    fn export(&self) -> Pending<'_, Batch> {
        self.store.export()
    }
}

struct Rig {
    fleet: Fleet,
    tree: LowerHalf,
    disk: Arc<Disk>,
    leads: Arc<AtomicBool>,
}

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

impl Rig {
    async fn new() -> Self {
        Self::on(Disk::new().await, None).await
    }

    async fn on(disk: Arc<Disk>, admin_file: Option<AdminFile>) -> Self {
        let (store, leads): (Arc<dyn Store>, _) = (disk.clone(), Arc::new(AtomicBool::new(true)));
        let (exposed, max_answer, lease) = (Default::default(), 8 * MIB as u64, leads.clone());
        let shim = Shim::new(shim::Config { name: ClusterName::root(), kube: None, exposed, max_answer });
        let config = Config {
            content: crate::testing::storage::MemoryStorage::default().content(),
            spool_dir: std::env::temp_dir(),
            link_budgets: Default::default(),
            keys: Keys::open(store.clone(), Duration::from_secs(1000), admin_file).await.unwrap(),
            store,
            local: Services::new(shim, SiteStore::temporary()),
            advertise: None,
            api_advertise: "root:1".parse().unwrap(),
            max_answer,
            leads: Arc::new(move || lease.load(Ordering::Relaxed)),
            metrics: Metrics::default(),
            oidc: None,
        };
        let (upper, tree) = halves();
        Self { fleet: Fleet::start(config, upper).await.unwrap(), tree, disk, leads }
    }

    /// As after kill -9: nothing more is written.
    async fn crash(self) -> Self {
        self.leads.store(false, Ordering::Relaxed);
        self.fleet.stop().await;
        Self::on(self.disk, None).await
    }

    async fn up(&self, message: ClusterMessage) {
        self.tree.cluster_to_edge.send(Up(LinkId(0), message)).await.unwrap();
    }

    async fn down(&mut self) -> ClusterMessage {
        loop {
            if let Some(message) = unless_routine(self.tree.edge_to_cluster.recv().await.unwrap()) {
                return message;
            }
        }
    }

    async fn cert_request(&mut self, cluster: &str, key: &Key, token: Option<&Token>) -> Result<Issued, Code> {
        let signed = CertificateRequest::sign(&name(cluster), key, token);
        self.up(ClusterMessage::raw(Kind::CERTIFICATE_REQUEST, 7, Route::Report(ClusterName::root()), signed)).await;
        self.down().await.read::<Result<Issued, Reason>>().unwrap().map_err(|reason| reason.code)
    }

    async fn attach(&self, member: &Member) {
        let signed = member.sign_claim(&claim(member.name()));
        self.up(ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &vec![Delta::Attached(signed)])).await;
    }

    /// Puts clusters online without the cost of their keys.
    fn populate(&self, count: usize) -> Vec<ClusterName> {
        let (names, now) = (Vec::from_iter((0..count).map(|index| name(&format!("c{index}")))), Timestamp::now());
        self.fleet
            .registry
            .update(|core| names.iter().for_each(|name| core.handle_attached(claim(name), KeyId([0; 16]), now, now)));
        names
    }

    fn key_of(&self, name: &ClusterName) -> Option<KeyId> {
        if let registry::Backend::Tunnel { key, .. } = self.fleet.registry.backend(name)? { Some(key) } else { None }
    }

    async fn answer(&self, id: u64, name: ClusterName, stream: Option<Pipe>) {
        let answer = ClusterMessage::new(Kind::ANSWER, id, Route::Answer(vec![name]), &Answer::text(200, ""));
        self.up(ClusterMessage { stream, ..answer }).await;
    }
}

fn claim(name: &ClusterName) -> Claim {
    let (parent, process) = (ClusterName::root(), crate::message::ProcessId(1));
    Claim {
        name: name.clone(),
        parent,
        process,
        epoch: 1,
        version: String::new(),
        address: None,
        seal_key: None,
        program: None,
    }
}

/// Leaves out the root's path, and the pulls of inventory that follow each attachment.
fn unless_routine(down: Down) -> Option<ClusterMessage> {
    let Down::Message(_, message) = down else { return None };
    (message.head.kind != Kind::INVENTORY_PULL).then_some(message)
}

fn asked(message: ClusterMessage) -> (u64, Vec<ClusterName>) {
    let Route::Request(names) = message.head.route else { panic!("not a request: {message:?}") };
    (message.head.id, names)
}

/// With time paused, a sleep ends only once every task is waiting.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(1)).await;
}

#[tokio::test]
async fn a_full_disk_acknowledges_nothing_but_still_renews_and_removes() {
    let mut rig = Rig::new().await;
    let token: Token = rig.fleet.registry.create_token(NewToken::default()).await.unwrap().token.parse().unwrap();
    let (old, new) = (Key::generate(), Key::generate());
    rig.cert_request("old", &old, Some(&token)).await.unwrap();

    rig.disk.full.store(true, Ordering::Relaxed);
    for _ in 0..2 {
        assert_eq!(rig.cert_request("new", &new, Some(&token)).await, Err(Code::STORAGE));
    }
    assert_eq!(rig.fleet.registry.create_token(NewToken::default()).await.err().unwrap().kind, Refused::Storage);
    let renewed = rig.cert_request("old", &old, None).await.unwrap();
    assert!(rig.fleet.registry.remove_cluster(&name("old")).await.unwrap_err().text.contains("not saved"));
    let trust = rig.fleet.registry.keys().member().trust().clone();
    let peer = trust.identify_certificate(&renewed.certificate, &[]).unwrap();
    assert_eq!(trust.admit("old", &peer.credential).unwrap_err().code, Code::REMOVED);

    rig.disk.full.store(false, Ordering::Relaxed);
    rig.cert_request("new", &new, Some(&token)).await.unwrap();
    let mut rig = rig.crash().await;
    assert_eq!((rig.key_of(&name("new")), rig.key_of(&name("old"))), (Some(new.public().id()), None));
    assert_eq!(Vec::from_iter(rig.fleet.registry.tokens().iter().map(|token| token.used)), [2]);
    assert_eq!(rig.cert_request("old", &old, Some(&token)).await, Err(Code::REMOVED));
    assert!(rig.fleet.registry.keys().member().trust().serial() > trust.serial());
}

#[tokio::test]
async fn an_enrolment_fits_its_handshake_after_any_number_of_rotations() {
    let mut rig = Rig::new().await;
    let keys = rig.fleet.registry.keys().clone();
    let rotate = async |count| {
        let authority = (0..count).fold(keys.authority(), |authority, _| authority.rotate());
        keys.update(|ca| Some(keys::Ca { authority, ..ca.clone() })).await.unwrap();
    };
    rotate(120).await;
    let token: Token = rig.fleet.registry.create_token(NewToken::default()).await.unwrap().token.parse().unwrap();
    let trust = crate::identity::Trust::new(keys.authority().lineage()[120..].to_vec());
    rotate(30).await;

    let issued = rig.cert_request("site", &Key::generate(), Some(&token)).await.unwrap();
    // The parent's own chain is about as long, and a whole handshake has 64 KiB.
    assert!(crate::message::codec::encode(&issued).len() < 24 * 1024);
    trust.follow(&issued.authorities);
    assert_eq!(trust.identify_certificate(&issued.certificate, &[]).unwrap().name, "site");
}

#[tokio::test]
async fn a_member_that_the_registry_lacks_is_adopted_but_never_over_another_key() {
    let rig = Rig::new().await;
    let (authority, mut changes) = (rig.fleet.registry.keys().authority(), rig.fleet.subscribe());
    let [first, second, last] = ["a", "a", "z"].map(|name| testing::member(&authority, name));
    rig.attach(&first).await;
    assert_eq!(changes.next().await, [name("a")]);
    assert!(rig.fleet.registry.is_online(&name("a")));

    rig.attach(&second).await;
    changes.next().await;
    assert_eq!(rig.key_of(&name("a")), Some(first.key().public().id()));
    let shown = rig.fleet.cluster(&name("a")).unwrap();
    assert!(!shown.online && shown.conflict.is_some(), "{shown:?}");

    rig.fleet.registry.remove_cluster(&name("a")).await.unwrap();
    for member in [&first, &second, &last] {
        rig.attach(member).await;
    }
    while !changes.next().await.contains(&name("z")) {}
    assert!(rig.fleet.cluster(&name("a")).is_none());
}

#[tokio::test]
async fn a_leader_past_its_lease_sends_nothing_and_grants_nothing() {
    let mut rig = Rig::new().await;
    let token: Token = rig.fleet.registry.create_token(NewToken::default()).await.unwrap().token.parse().unwrap();
    let names = rig.populate(2);
    let mut outcomes = rig.fleet.dispatch.fan_out::<Probe>(
        Owner::FLEET,
        Default::default(),
        names.clone(),
        Pace::new(None, Some(1)).unwrap(),
    );
    let (id, mut first) = asked(rig.down().await);
    rig.leads.store(false, Ordering::Relaxed);
    rig.answer(id, first.remove(0), None).await;

    assert!(outcomes.next().await.unwrap().result.is_ok());
    let second = outcomes.next().await.unwrap().result.err().unwrap();
    assert_eq!((second.may_have_run, second.reason.code), (false, Code::NOT_LEADER));
    let own = rig.fleet.dispatch.call::<Probe>(&Owner::FLEET, &ClusterName::root(), &()).await;
    assert_eq!(own.err().unwrap().reason.code, Code::NOT_LEADER);
    let (near, far) = Pipe::pair();
    rig.fleet.dispatch.notify::<OpenStream>(&Owner::FLEET, &names[0], &Open::Unknown(9), Some(far)).await;
    assert_eq!(near.left().unwrap().code, Code::NOT_LEADER);
    // The response is the next thing to go down, so none of the above did.
    assert_eq!(rig.cert_request("late", &Key::generate(), Some(&token)).await, Err(Code::NOT_LEADER));
}

#[tokio::test]
async fn a_reader_that_stops_halts_a_wide_request_and_then_gets_one_outcome_for_each() {
    let mut rig = Rig::new().await;
    let names = rig.populate(3000);
    tokio::time::pause();
    let mut outcomes =
        rig.fleet.dispatch.fan_out::<Probe>(Owner::FLEET, Default::default(), names.clone(), Pace::default());
    let (mut total, mut seen) = (0, Vec::new());
    while seen.len() < names.len() {
        settle().await;
        while let Ok(down) = rig.tree.edge_to_cluster.try_recv() {
            let Some(message) = unless_routine(down) else { continue };
            let (id, batch) = asked(message);
            total += batch.len();
            for name in batch {
                // A relay may repeat itself.
                rig.answer(id, name.clone(), None).await;
                rig.answer(id, name, None).await;
            }
            settle().await;
        }
        assert!(total - seen.len() <= 1024 + seen.len() + 2 * 64, "{total} asked, {} taken", seen.len());
        while seen.len() < total {
            let outcome = outcomes.next().await.unwrap();
            assert!(outcome.result.is_ok());
            seen.push(outcome.cluster);
        }
    }
    assert!(outcomes.next().await.is_none());
    seen.sort();
    seen.dedup();
    assert_eq!(seen.len(), names.len());
}

#[tokio::test]
async fn large_bodies_are_collected_a_few_at_a_time_and_waiting_is_no_timeout() {
    let mut rig = Rig::new().await;
    let names = rig.populate(140);
    tokio::time::pause();
    let mut outcomes =
        rig.fleet.dispatch.fan_out::<SendRequest>(Owner::FLEET, Default::default(), names.clone(), Pace::default());
    let (id, _) = asked(rig.down().await);
    let (chunk, mut sites) = (Bytes::from(vec![7; MIB / 2 + 1]), Vec::new());
    for name in &names {
        let (site, root) = Pipe::pair();
        (0..3).for_each(|_| site.push(chunk.clone()));
        site.finish();
        rig.answer(id, name.clone(), Some(root)).await;
        sites.push(site);
    }
    tokio::time::sleep(3 * Pace::default().timeout).await;

    let chunks_read =
        Vec::from_iter(sites.iter().map(|site| site.take_consumed(std::task::Waker::noop()) / chunk.len()));
    let having_read = |chunks| chunks_read.iter().filter(|read| **read == chunks).count();
    assert_eq!([3, 2, 0].map(having_read), [4, 124, 12]);
    for _ in &names {
        assert_eq!(outcomes.next().await.unwrap().result.unwrap().body.len(), 3 * chunk.len());
    }
}

#[tokio::test]
async fn a_task_that_runs_or_waits_at_600_clusters_holds_up_no_other_task() {
    let mut rig = Rig::new().await;
    let (names, admin) = (rig.populate(601), Caller::admin());
    let ops = Caller::new("ops", admin.role);
    let ready = task::Reply::Ready { ticket: task::Ticket::NO_JOURNAL, forgotten: 0 };

    // The sites reply that they are ready, are sent the task, and run it for ever.
    submit(&rig, &admin, "long", &names[1..]).await.unwrap();
    for _ in 0..2 * 600 {
        let order = rig.down().await;
        if let (task::Order::Ask(_), (id, names)) = (order.read().unwrap(), asked(order)) {
            rig.up(ClusterMessage::new(Kind::TASK_RESULT, id, Route::Answer(names), &ready)).await;
        }
    }
    submit(&rig, &admin, "next", &names[..1]).await.unwrap();
    assert_eq!(asked(rig.down().await).1, names[..1]);

    // Now they do not even reply, so the last 88 wait at the root.
    for id in ["long", "next"] {
        rig.fleet.tasks.cancel(&id.parse().unwrap()).await.unwrap();
    }
    submit(&rig, &admin, "stuck", &names[1..]).await.unwrap();
    let mut asked_so_far = 0;
    while asked_so_far < 512 {
        asked_so_far += usize::from(rig.down().await.head.kind == Kind::TASK);
    }
    submit(&rig, &ops, "other", &names[..1]).await.unwrap();
    assert_eq!(asked(rig.down().await).1, names[..1]);
    let stuck = "stuck".parse().unwrap();
    rig.fleet.tasks.cancel(&stuck).await.unwrap();
    assert_eq!(
        rig.fleet.tasks.outline(&admin, &stuck, false).unwrap().counts,
        [(tasks::types::TaskState::Cancelled, 600)].into()
    );
}

async fn submit(rig: &Rig, caller: &Caller, id: &str, clusters: &[ClusterName]) -> Result<(), Refused> {
    let (destination, method, uri) = ("status".into(), "GET".into(), "/".into());
    let request = Request { destination, method, uri, headers: Vec::new(), body: Bytes::new(), user: None };
    let (id, clusters, ttl) = (id.parse().unwrap(), clusters.to_vec(), Duration::from_secs(3600));
    let submission = tasks::Submission { id, targets: None, clusters, request, ttl, timeout: ttl };
    rig.fleet.tasks.submit(caller, submission).await.map(drop).map_err(|refusal| refusal.kind)
}

#[tokio::test]
async fn a_follower_follows_a_rotation_and_writes_new_admin_credentials() {
    let (rig, data_dir) = (Rig::new().await, DataDir::temporary());
    let file = AdminFile { data_dir: data_dir.clone(), address: "follower:1".parse().unwrap() };
    let follower = Keys::open(rig.disk.clone(), Duration::MAX, Some(file)).await.unwrap();
    let read = || std::fs::read_to_string(data_dir.path().join("admin.kubeconfig")).unwrap();
    let before = read();
    assert!(!follower.is_new() && before.contains("https://follower:1"));

    assert_eq!(rig.fleet.registry.rotate_ca().await.unwrap().generation, 2);
    assert_eq!(rig.fleet.registry.rotate_ca().await.unwrap_err().kind, Refused::Conflict);
    let rewritten = async {
        while read() == before {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::select! {
        () = follower.maintain() => {}
        () = rewritten => {}
    }
    let leader = rig.fleet.registry.keys().member();
    let issuer = leader.trust().identify_certificate(&follower.member().certificate(), &[]).unwrap().credential.issuer;
    assert_eq!(Some(issuer), leader.trust().current_authority());
    assert_eq!(follower.member().trust().authorities().len(), 2);
}

#[tokio::test]
async fn a_cluster_that_never_renews_holds_the_old_ca_for_ten_minutes_and_no_longer() {
    let rig = Rig::new().await;
    let keys = rig.fleet.registry.keys();
    let (trust, laggard) = (keys.member().trust().clone(), testing::member(&keys.authority(), "c0"));
    let credential = trust.identify_certificate(&laggard.certificate(), &[]).unwrap().credential;
    rig.populate(1);
    let since = rig.fleet.registry.rotate_ca().await.unwrap().since;

    rig.fleet.registry.retire_when_due(since.plus(Duration::from_secs(599))).await;
    assert_eq!((keys.info().retired, trust.admit("c0", &credential)), (0, Ok(())));
    let mut bundles = trust.changes();
    rig.fleet.registry.retire_when_due(since.plus(Duration::from_secs(600))).await;
    assert_eq!(keys.info().retired, 1);
    while trust.admit("c0", &credential).is_ok() {
        bundles.changed().await.unwrap();
    }
    assert_eq!(trust.admit("c0", &credential).unwrap_err().code, Code::RENEWAL_DUE);
    assert_eq!(rig.crash().await.fleet.registry.rotate_ca().await.unwrap().generation, 3);
}

#[tokio::test]
async fn a_renewal_counts_for_its_own_rotation_alone_even_before_that_call_has_ended() {
    let file = AdminFile { data_dir: DataDir::temporary(), address: "root:1".parse().unwrap() };
    let mut rig = Rig::on(Disk::new().await, Some(file)).await;
    let (registry, key) = (rig.fleet.registry.clone(), Key::generate());
    let token: Token = registry.create_token(NewToken::default()).await.unwrap().token.parse().unwrap();
    rig.cert_request("shop", &key, Some(&token)).await.unwrap();
    let keys = registry.keys();
    let retired = async || {
        registry.retire_when_due(keys.info().since.plus(Duration::from_secs(60))).await;
        keys.info().retired
    };

    // The new CA is in use while the call still writes `admin.kubeconfig`, which is where it is held.
    let mut rotation = pin!(registry.rotate_ca());
    while keys.info().generation == 1 {
        assert!(futures::poll!(&mut rotation).is_pending());
        tokio::task::yield_now().await;
    }
    let certificate = rig.cert_request("shop", &key, None).await.unwrap().certificate;
    rig.attach(&Member::new(name("shop"), key, certificate, keys.member().trust().clone())).await;
    while !registry.update(|core| core.is_online(&name("shop"))) {
        tokio::task::yield_now().await;
    }
    rotation.await.unwrap();
    assert_eq!(retired().await, 1);

    registry.rotate_ca().await.unwrap();
    assert_eq!(retired().await, 1, "the shop has not renewed since");
}

#[tokio::test]
async fn a_task_that_the_store_may_hold_is_never_called_refused_or_absent() {
    let (rig, admin) = (Rig::new().await, Caller::admin());
    // Offline, so that nothing else is written.
    let clusters = rig.populate(1);
    rig.fleet.registry.update(|core| core.detach(&clusters[0], Reason::new(Code::SHUTDOWN, ""), Timestamp::now()));
    rig.fleet.writer.commit().await.unwrap();
    let submit = async |rig: &Rig, id: &str| submit(rig, &admin, id, &clusters).await;
    let look = |rig: &Rig, id: &str| {
        let task = rig.fleet.tasks.outline(&admin, &id.parse().unwrap(), false);
        task.map(drop).map_err(|refusal| refusal.kind)
    };

    // The root lives to take the task out of the store again.
    rig.disk.loses_reply.store(true, Ordering::Relaxed);
    assert_eq!(submit(&rig, "undone").await, Err(Refused::Unavailable));
    assert_eq!(look(&rig, "undone"), Err(Refused::Unavailable));
    rig.disk.down.store(false, Ordering::Relaxed);
    submit(&rig, "plain").await.unwrap();
    assert_eq!(look(&rig, "undone"), Err(Refused::NotFound));

    // The next leader finds the task, so a user who had been told to submit it again would have it run twice.
    rig.disk.loses_reply.store(true, Ordering::Relaxed);
    assert_eq!(submit(&rig, "inherited").await, Err(Refused::Unavailable));
    let rig = rig.crash().await;
    assert_eq!([look(&rig, "inherited"), look(&rig, "undone")], [Ok(()), Err(Refused::NotFound)]);

    rig.disk.full.store(true, Ordering::Relaxed);
    assert_eq!(submit(&rig, "refused").await, Err(Refused::Storage));
}
