//! One suite for both stores, and what each must survive on its own. The Kubernetes half starts a real API server.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, process::Command, time::Duration};

use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::Patch};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::*;
use crate::limits::{KIB, MIB};

type Model = BTreeMap<(String, String), Bytes>;

async fn assert_holds(store: &dyn Store, model: &Model) {
    let mut expected = Batch::default();
    for ((table, key), value) in model {
        expected.put(table, key, value.clone());
    }
    assert!(store.export().await.unwrap() == expected, "{} differs from the model", store.place());
}

fn random_batch(random: &mut fastrand::Rng, model: &mut Model) -> Batch {
    let mut batch = Batch::default();
    for _ in 0..random.usize(..40) {
        let (table, key) = (["a", "ab", "b"][random.usize(..3)], format!("{}/é{}", random.u8(..4), random.u8(..20)));
        if random.u8(..4) == 0 {
            model.remove(&(table.into(), key.clone()));
            batch.delete(table, key);
        } else {
            let mut value = vec![0; [0, 30, KIB, KIB + 1, 6 * KIB][random.usize(..5)]];
            random.fill(&mut value);
            model.insert((table.into(), key.clone()), value.clone().into());
            batch.put(table, key, value);
        }
    }
    batch
}

/// `reader` is a second handle on the same store, as a follower or a backup has.
async fn suite(store: &dyn Store, reader: &dyn Store) -> Model {
    let (mut random, mut model) = (fastrand::Rng::with_seed(1), Model::new());
    assert_eq!(store.get("a", "absent").await.unwrap(), None);
    assert_eq!(store.create("c", "ca", "first".into()).await.unwrap(), "first");
    assert_eq!(store.create("c", "ca", "second".into()).await.unwrap(), "first");
    model.insert(("c".into(), "ca".into()), "first".into());
    store.claim().await.unwrap();

    for round in 0..60 {
        let (first, second) = (random_batch(&mut random, &mut model), random_batch(&mut random, &mut model));
        futures::try_join!(store.write(first), store.write(second)).unwrap();
        let within = model.iter().filter(|((table, key), _)| table == "a" && key.starts_with("1/"));
        let expected: Vec<_> = within.map(|((_, key), value)| (key.clone(), value.clone())).collect();
        assert_eq!(store.scan("a", "1/").await.unwrap(), expected, "round {round}");
        if round % 7 == 0 {
            reader.refresh().await.unwrap();
            assert_holds(reader, &model).await;
        }
    }

    let (mut large, mut batch) = (vec![0; 8 * MIB + 1], Batch::default());
    random.fill(&mut large);
    batch.put("bodies", "large", large.clone());
    store.write(batch).await.unwrap();
    assert!(store.get("bodies", "large").await.unwrap().unwrap() == large);
    store.write(Batch::default().delete("bodies", "large").clone()).await.unwrap();

    let saved = backup::encode(store).await.unwrap();
    store.write(random_batch(&mut random, &mut model.clone())).await.unwrap();
    backup::restore(store, backup::decode(saved.into(), "saved").unwrap()).await.unwrap();
    assert_holds(store, &model).await;
    model
}

#[tokio::test]
async fn the_embedded_store_passes_the_suite() {
    let dir = DataDir::temporary();
    let store = EmbeddedStore::open(&dir).await.unwrap();
    let model = suite(&store, &EmbeddedStore::read_only(dir.path()).await.unwrap()).await;
    drop(store);
    assert_holds(&EmbeddedStore::open(&dir).await.unwrap(), &model).await;
    assert_eq!(fs::metadata(dir.path().join("fleet.redb")).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_damaged_empty_or_newer_file_is_refused_and_left_as_it_is() {
    let dir = DataDir::temporary();
    let path = dir.path().join("fleet.redb");
    let store = EmbeddedStore::open(&dir).await.unwrap();
    store.create("t", "k", "a value to look for".into()).await.unwrap();
    let after_a_crash = fs::read(&path).unwrap();
    drop(store);
    let closed = fs::read(&path).unwrap();

    let database = redb::Database::open(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<&str, u32>::new("format")).unwrap().insert("version", 2).unwrap();
    transaction.commit().unwrap();
    drop(database);
    let newer = fs::read(&path).unwrap();

    let changed = |good: &[u8]| {
        let mut bad = good.to_vec();
        (0..good.len()).filter(|at| good[*at..].starts_with(b"a value")).for_each(|at| bad[at] = b'A');
        bad
    };
    for (case, content, fault) in [
        ("empty", Vec::new(), "it is empty"),
        ("text", b"not a database".to_vec(), "damaged"),
        ("zeroed", vec![0; closed.len()], "damaged"),
        ("cut in the header", closed[..100].to_vec(), "damaged"),
        ("cut", closed[..closed.len() / 2].to_vec(), "damaged"),
        ("cut after a crash", after_a_crash[..8 * KIB].to_vec(), "damaged"),
        ("changed", changed(&closed), "damaged"),
        ("changed after a crash", changed(&after_a_crash), "damaged"),
        ("newer", newer, "version 2"),
    ] {
        fs::write(&path, &content).unwrap();
        let error = EmbeddedStore::open(&dir).await.err().unwrap_or_else(|| panic!("{case}: opened")).to_string();
        assert!(error.contains(fault) && error.contains("fleet.redb"), "{case}: {error}");
        assert!(fs::read(&path).unwrap() == content, "{case}: the file was changed");
    }
    fs::write(&path, after_a_crash).unwrap();
    assert!(EmbeddedStore::open(&dir).await.unwrap().get("t", "k").await.unwrap().is_some());
}

struct Lab(tempfile::TempDir);

impl Lab {
    fn run(&self, verb: &str) -> std::process::Output {
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kube-lab"))
            .arg(verb)
            .arg(self.0.path())
            .output()
            .unwrap()
    }

    fn start() -> (Self, kube::Client) {
        let lab = Self(tempfile::tempdir().unwrap());
        let up = lab.run("up");
        assert!(up.status.success(), "no API server: {}", String::from_utf8_lossy(&up.stderr));
        let client = crate::shim::Kube::find(Some(&lab.0.path().join("kubeconfig"))).unwrap().unwrap().client();
        (lab, client)
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.run("down");
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity(u32);

impl Document for Identity {
    const NAME: &str = "identity";
    const VERSION: u32 = 1;
    const FOLLOWS_POD: bool = true;
}

async fn wait_for_packs(secrets: &Api<Secret>, at_most: usize) -> Vec<String> {
    let packs = kube::api::ListParams::default().labels("ote.baidu.com/clustercontroller=pack");
    for _ in 0..600 {
        let found = secrets.list_metadata(&packs).await.unwrap().items;
        if found.len() <= at_most {
            return found.iter().map(ResourceExt::name_any).collect();
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("more than {at_most} packs are left");
}

async fn assert_refused(client: &kube::Client, fault: &str) {
    let opened = async { KubernetesStore::open(client.clone()).await?.export().await };
    let error = opened.await.err().expect("it opened").to_string();
    assert!(error.contains(fault) && error.contains("kube-system/clustercontroller-store"), "{error}");
}

#[tokio::test]
async fn the_kubernetes_store_passes_the_suite_fences_and_names_damage() {
    let (lab, client) = Lab::start();
    let secrets: Api<Secret> = Api::namespaced(client.clone(), objects::NAMESPACE);
    let open = async || KubernetesStore::open(client.clone()).await.unwrap();

    let (first, second, third) = (open().await, open().await, open().await);
    let created = futures::join!(first.create("race", "ca", "1".into()), second.create("race", "ca", "2".into()));
    assert_eq!(created.0.unwrap(), created.1.unwrap());
    assert!(third.create("race", "ca", "3".into()).await.unwrap() != "3");
    backup::restore(&third, Batch::default()).await.unwrap();

    let (old, new) = (open().await, open().await);
    let mut model = suite(&old, &new).await;
    assert_holds(&open().await, &model).await;
    wait_for_packs(&secrets, 20).await;

    // The deposed writer has seen nothing of its successor, and gets as far as writing packs.
    new.claim().await.unwrap();
    let late = old.write(Batch::default().put("t", "late", vec![1; MIB]).clone()).await;
    assert!(matches!(late, Err(StoreError::Fenced { .. })));
    new.write(random_batch(&mut fastrand::Rng::with_seed(2), &mut model)).await.unwrap();
    assert_holds(&open().await, &model).await;

    // A write that is dropped at any point is there whole or not at all, and its packs do not leak.
    for millis in [0, 2, 5, 10, 20, 40, 80, 160] {
        let mut batch = Batch::default();
        batch.put("pair", "a", vec![millis; 40 * KIB]).put("pair", "b", vec![millis; 40 * KIB]);
        let _ = tokio::time::timeout(Duration::from_millis(millis.into()), new.write(batch)).await;
        new.write(Batch::default().put("t", "next", vec![millis]).clone()).await.unwrap();
        let pair = open().await.scan("pair", "").await.unwrap();
        assert!(pair.is_empty() || pair[0].1 == pair[1].1);
        assert_eq!(pair, new.scan("pair", "").await.unwrap());
    }
    backup::restore(&new, Batch::default().put("t", "k", vec![7; 40 * KIB]).clone()).await.unwrap();
    let packs = wait_for_packs(&secrets, 20).await;

    let head = secrets.get("clustercontroller-store").await.unwrap();
    let set_head = async |content: &[u8]| {
        let patch = Patch::Merge(json!({ "data": { "content": k8s_openapi::ByteString(content.to_vec()) } }));
        secrets.patch("clustercontroller-store", &Default::default(), &patch).await.unwrap();
    };
    for (content, fault) in
        [("", "empty"), ("clustercontroller store 1\nx", "checksum"), ("clustercontroller store 2\n", "version 2")]
    {
        set_head(content.as_bytes()).await;
        assert_refused(&client, fault).await;
    }
    set_head(&head.data.unwrap()["content"].0).await;
    for pack in &packs[1..] {
        secrets.delete_opt(pack, &Default::default()).await.unwrap();
    }
    assert_refused(&client, "is missing").await;
    secrets.delete("clustercontroller-store", &Default::default()).await.unwrap();
    secrets
        .create(&Default::default(), &objects::secret("clustercontroller-store-1-0", "pack", "k", vec![]))
        .await
        .unwrap();
    assert_refused(&client, "was deleted").await;
    assert!(new.write(Batch::default().put("t", "k", "v").clone()).await.is_err());

    // Each pod has a new, empty folder.
    let pod = || SiteStore::temporary().in_pod(client.clone(), "default");
    assert_eq!(pod().load::<Identity>().await.unwrap(), None);
    // As the first release wrote it.
    let stored = json!({
    "metadata": {"name": "clustercontroller-identity"}, "stringData": {"identity.json": r#"{"version":1,"data":7}"#},
    });
    let in_default = Api::<Secret>::namespaced(client.clone(), "default");
    in_default.create(&Default::default(), &serde_json::from_value(stored).unwrap()).await.unwrap();
    assert_eq!(pod().load().await.unwrap(), Some(Identity(7)));
    in_default.delete("clustercontroller-identity", &Default::default()).await.unwrap();
    pod().save(&Identity(1)).await.unwrap();
    pod().save(&Identity(2)).await.unwrap();
    let rescheduled = pod();
    assert_eq!(rescheduled.load().await.unwrap(), Some(Identity(2)));
    drop(lab);
    assert_eq!(rescheduled.load().await.unwrap(), Some(Identity(2)));
    assert!(pod().load::<Identity>().await.unwrap_err().is_transient());
}
