//! What a pull costs each link, and what a site serves when it is cut off.

use std::fs;

use super::{MIB, Scene, states};
use crate::support::*;

#[test]
fn skopeo_pulls_every_platform_with_the_registrys_own_digests_and_again_while_cut_off() {
    let mut scene = Scene::start();
    let layers = [random_bytes(1, 300_000), random_bytes(2, 300_000)];
    let platforms = [("amd64", &layers[0]), ("arm64", &layers[1])]
        .map(|(platform, layer)| scene.registry.push_image("team/app", None, platform, &[(layer, sha256(layer))]));
    let index = scene.registry.push_index("team/app", "1", &platforms);
    let copy = |scene: &Scene, reference: &str| {
        let (dir, source) =
            (tempfile::tempdir().unwrap(), format!("docker://{}/team/app{reference}", scene.shop.mirror));
        let mut skopeo = tool("skopeo");
        skopeo.env("HOME", dir.path()).args(["--insecure-policy", "copy", "--all", "--src-tls-verify=false", &source]);
        run(skopeo.arg(format!("dir:{}/image", dir.path().display()))).ok();
        let read = |name: &str| fs::read(dir.path().join("image").join(name.trim_start_matches("sha256:"))).unwrap();
        assert_eq!(sha256(&read("manifest.json")), index);
        assert!(layers.iter().all(|layer| read(&sha256(layer)) == *layer));
    };
    copy(&scene, ":1");
    scene.cut_off();
    scene.shop.site.restart();
    copy(&scene, ":1");
    copy(&scene, &format!("@{index}"));

    // A pull counts only the nodes' platform, and is ready only with all of that on the disk.
    scene.lower.resume();
    scene.root.wait_answers("shop");
    for _ in 0..2 {
        fs::remove_dir_all(scene.shop.site.data_dir().join("cache")).unwrap();
        assert_eq!(states(&scene.pull("team/app:1", "shop").json()), ["shop ready"]);
        assert!((300_000.0..400_000.0).contains(&scene.shop.site.metric("cache_bytes")));
    }
}

#[test]
fn a_tag_follows_the_registry_and_means_what_it_last_did_while_that_is_out_of_reach() {
    let scene = Scene::start();
    let digest_of_tag = || {
        let (pulled, head) =
            (scene.get("team/app/manifests/live"), scene.shop.get(&scene.registry, "team/app/manifests/live", &["-I"]));
        let digest = sha256(&pulled.body);
        let length = format!("content-length: {}", pulled.body.len());
        for line in [&format!("docker-content-digest: {digest}"), &format!("content-type: {MANIFEST_TYPE}"), &length] {
            assert!(pulled.head.contains(line) && head.head.contains(line), "{line} is not in {}", head.head);
        }
        digest
    };
    for layer in [b"one", b"two"] {
        assert_eq!(scene.registry.push("team/app", "live", &[layer]), digest_of_tag());
    }
    let last = digest_of_tag();
    scene.registry.tap.refuse();
    scene.registry.push("team/app", "live", &[b"three"]);
    assert_eq!(digest_of_tag(), last);
    scene.cut_off();
    assert_eq!(digest_of_tag(), last);
    scene.get("team/app/manifests/other").fails(503, "UNAVAILABLE", "shop has no path to the root");
}

#[test]
fn an_image_crosses_each_link_once_for_its_own_platform_and_an_offline_site_pulls_on_its_return() {
    let mut scene = Scene::start();
    let (own, other) = (random_bytes(1, 4 * MIB), random_bytes(2, 4 * MIB));
    let platforms = [(architecture(), &own), ("s390x", &other)]
        .map(|(platform, layer)| scene.registry.push_image("team/app", None, platform, &[(layer, sha256(layer))]));
    let index = scene.registry.push_index("team/app", "1", &platforms);
    let mut sites = ["a", "late"].map(|name| MirrorSite::join(&scene.root, name, &scene.relay.tunnel, &[]));
    sites[1].site.kill();
    scene.root.wait_offline("late");

    let image = format!("{}/team/app:1", scene.registry);
    let ordered = scene.root.json(&["image", "pull", &image, "-c", "late"]);
    assert!(states(&ordered) == ["late waiting"] && ordered[0]["error"].to_string().contains("offline"), "{ordered}");
    let pulled = scene.pull("team/app:1", "a,shop").success().unwrap().json();
    assert_eq!(states(&pulled), ["a ready", "shop ready"]);
    assert_eq!((&pulled[0]["image"], &pulled[0]["digest"]), (&image.clone().into(), &index.clone().into()));
    for digest in [&index, platforms[0]["digest"].as_str().unwrap()] {
        assert_eq!(states(&scene.pull(&format!("team/app@{digest}"), "shop").json()), ["shop ready"]);
    }
    // A repository that shares the layer does not fetch it again.
    scene.registry.push("team/other", "1", &[&own]);
    scene.pull("team/other:1", "a").ok();

    // The order and the root's copy of the image both outlast the root.
    scene.root.restart();
    scene.root.wait_ready();
    sites[1].site.start();
    eventually("the late site to have it", || {
        let listed = states(&scene.root.json(&["image", "list"]));
        (listed == ["a ready", "a ready", "late ready", "shop ready", "shop ready", "shop ready"])
            .then_some(())
            .ok_or(listed)
    });
    for (what, bytes) in
        [("registry", scene.registry.tap.bytes()), ("relay", scene.upper.bytes()), ("site", scene.lower.bytes())]
    {
        assert!((own.len()..own.len() * 105 / 100).contains(&(bytes as usize)), "the {what} carried {bytes}");
    }
    scene.cut_off();
    scene.shop.layer(&scene.registry, "team/app", &own).is(&own);
    let table = scene.root.cli(&["image", "list", "-c", "a"]).ok();
    assert!(table.contains(&image) && table.contains("ready  100%  4.0 MiB"), "{table}");
}

#[test]
fn a_blob_resumes_within_one_response_after_a_cut_and_by_range_and_goes_on_after_its_client_has_left() {
    let (scene, [first, second]) = (Scene::start(), [1, 2].map(|seed| random_bytes(seed, 6 * MIB)));
    scene.registry.push("team/app", "1", &[&first, &second]);
    scene.get("team/app/manifests/1");
    std::thread::scope(|scope| {
        scene.lower.discard_after(3 * MIB as u64);
        let pulling = scope.spawn(|| scene.shop.layer(&scene.registry, "team/app", &first));
        eventually("the link to drop", || scene.lower.half_open() > 0);
        scene.lower.cut();
        pulling.join().unwrap().is(&first);
    });
    assert!(scene.lower.bytes() < 7 * MIB as u64, "{}", scene.lower.bytes());

    let path = format!("team/app/blobs/{}", sha256(&first));
    let range = |range: &str| scene.shop.get(&scene.registry, &path, &["-H", &format!("Range: bytes={range}")]);
    for (asked, bytes) in [("100000-", 100_000..6 * MIB), ("65519-65520", 65_519..65_521), ("-5", 6 * MIB - 5..6 * MIB)]
    {
        let (pulled, shown) =
            (range(asked), format!("content-range: bytes {}-{}/{}", bytes.start, bytes.end - 1, 6 * MIB));
        assert!(pulled.status == 206 && pulled.head.contains(&shown), "{}", pulled.head);
        pulled.is(&first[bytes]);
    }
    range("6291456-").fails(416, "RANGE_INVALID", "6291456 bytes");

    assert!(
        !scene
            .shop
            .get(&scene.registry, &format!("team/app/blobs/{}", sha256(&second)), &["--max-filesize", "1"])
            .is_whole
    );
    eventually("the site to hold both layers", || {
        scene.root.json(&["image", "list"])[0]["bytes"].as_u64() >= Some(12 << 20)
    });
}

#[test]
fn a_rebuilt_layer_travels_as_a_difference_and_has_the_same_digest() {
    let (scene, lab) = (Scene::start(), Lab::shared(0));
    let named = |path: std::path::PathBuf| {
        (path.strip_prefix(source("")).unwrap().display().to_string(), fs::read(path).unwrap())
    };
    let mut files = Vec::from_iter(files_below("src").into_iter().map(named));
    let old = gzipped_by_go(lab, &files, 1_700_000_000);
    files[3].1.extend(b"// a change");
    files.insert(0, ("a/new-file".to_owned(), random_bytes(1, 2000)));
    let (new, unlike) = (gzipped_by_go(lab, &files, 1_800_000_000), random_bytes(2, old.len()));
    for (tag, layer) in [("1", &old), ("2", &new), ("3", &unlike)] {
        scene.registry.push("team/app", tag, &[layer]);
    }
    scene.pull("team/app:1", "shop").ok();

    let before = [scene.upper.bytes(), scene.lower.bytes()];
    scene.get("team/app/manifests/2");
    scene.shop.layer(&scene.registry, "team/app", &new).is(&new);
    let travelled = [scene.upper.bytes() - before[0], scene.lower.bytes() - before[1]];
    assert!(travelled.iter().all(|bytes| *bytes < new.len() as u64 / 10), "{travelled:?} for {}", new.len());

    scene.pull("team/app:3", "shop").ok();
    scene.shop.layer(&scene.registry, "team/app", &unlike).is(&unlike);
}

#[test]
fn below_an_older_relay_a_site_fetches_from_the_root_and_a_site_without_a_mirror_says_so() {
    let (registry, root, layer) = (Registry::start(), Controller::root(&[]), random_bytes(1, MIB));
    registry.push("app", "1", &[&layer]);
    registry.add_to(&root, "", &[]);
    let old = root.admit(Controller::site("old", &root.tunnel, &root.token(&["--relay"])).released());
    let (shop, _bare) = (MirrorSite::join(&root, "shop", &old.tunnel, &[]), root.join("bare", &root, &[]));
    let pulled = root.cli(&["image", "pull", &format!("{registry}/app:1"), "--all", "--wait", "-o", "json"]);
    assert_eq!(
        (pulled.code, states(&pulled.json())),
        (1, ["bare failed", "old failed", "shop ready"].map(String::from).to_vec())
    );
    assert!(
        pulled.stdout.contains("start it with --registry-listen") && pulled.stdout.contains("upgrade it"),
        "{pulled:?}"
    );
    shop.layer(&registry, "app", &layer).is(&layer);
    root.cli(&["image", "cancel", &format!("{registry}/app:1"), "--all"]).ok();
    assert_eq!(states(&root.json(&["image", "list"])), ["shop ready"]);
}

#[test]
fn a_cancelled_pull_makes_way_for_the_next() {
    let scene = Scene::start();
    scene.registry.push("team/large", "1", &[&random_bytes(1, 8 * MIB)]);
    scene.registry.push("team/small", "1", &[b"layer"]);
    // At this rate the large one would outlast the test's patience.
    scene.root.cli(&["cluster", "set", "shop", "--transfer-rate", "32KiB"]).ok();
    scene.root.wait_cluster("shop", "set", |shop| shop["settings"]["transfer-rate"]["taken"] == true);
    let large = format!("{}/team/large:1", scene.registry);
    scene.root.cli(&["image", "pull", &large, "-c", "shop"]).ok();
    eventually("the pull to begin", || scene.root.json(&["image", "list"])[0]["bytes"].as_u64() > Some(1000));
    scene.root.cli(&["image", "cancel", &large, "-c", "shop"]).ok();
    scene.pull("team/small:1", "shop").ok();
    assert_eq!(states(&scene.root.json(&["image", "list"])), ["shop partial", "shop ready"]);
}
