//! A site with a mirror fetches an app's images before it applies the app, and keeps them.

use serde_json::{Value, json};

use super::{apply, wait_app};
use crate::support::*;

const NAMESPACE: &str = "app-images";
const MB: usize = 1_000_000;

/// A CronJob is healthy without a controller or a node. The ConfigMap shows which revision has been applied.
fn apply_images(root: &Controller, revision: &str, images: &[String]) {
    let container = |(number, image)| json!({"name": format!("c{number}"), "image": image});
    let pod =
        json!({"restartPolicy": "Never", "containers": Value::from_iter(images.iter().enumerate().map(container))});
    let spec = json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    let objects = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "till"}, "spec": spec},
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "till"}, "data": {"revision": revision}},
    ]});
    apply(root, "till", &objects.to_string(), &["-c", "shop", "-n", NAMESPACE, "--soak", "0s"]).ok();
}

#[test]
fn images_come_before_the_objects_and_stay_through_a_full_cache_and_a_restart_while_cut_off() {
    let (root, registry, lab) = (Controller::root(&[]), Registry::start(), Lab::shared(1));
    lab.apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}"));
    let applied = || {
        let get =
            ["get", "configmap", "till", "-n", NAMESPACE, "--ignore-not-found", "-o", "jsonpath={.data.revision}"];
        lab.kubectl(&get).ok()
    };
    let image = |name: &str| format!("{registry}/{name}");
    let [layer, foreign, second, filler] =
        [(1, 2 * MB), (2, 1000), (3, 3 * MB), (4, 4 * MB)].map(|(seed, size)| random_bytes(seed, size));
    let platforms = [(architecture(), &layer), ("s390x", &foreign)]
        .map(|(architecture, layer)| registry.push_image("till", None, architecture, &[(layer, sha256(layer))]));
    let index = registry.push_index("till", "1", &platforms);
    registry.push("second", "1", &[&second]);
    registry.push("filler", "1", &[&filler]);
    registry.add_to(&root, "", &[]);
    let tap = Tap::start(&root.tunnel);
    let mut shop = MirrorSite::join(&root, "shop", &tap, &["-k", lab.kubeconfig(), "--cache-size", "4MiB"]);

    // The site has yet to hear of the registry, which is down. Names of other registries, or of none, hold nothing up.
    registry.tap.refuse();
    let dials = registry.tap.accepted();
    apply_images(&root, "1", &[image("till:1"), "registry.example/other:1".into(), "Not A Name".into()]);
    eventually("the root to try the registry again", || registry.tap.accepted() > dials + 2);
    assert_eq!(applied(), "");
    registry.tap.resume();
    wait_app(&root, "till", "complete", |status| status["state"] == "complete");
    let held = root.json(&["image", "list"]);
    assert_eq!([&held[0]["image"], &held[0]["state"]], [&json!(image("till:1")), &json!("ready")], "{held}");
    assert_eq!(applied(), "1");

    // The second image would fit alone, but not beside that of the revision to which the site must be able to return.
    for (revision, name, cause) in [(2, "till:missing", "till:missing"), (3, "second:1", "raise --cache-size")] {
        apply_images(&root, &revision.to_string(), &[image(name)]);
        let status =
            wait_app(&root, "till", "rolled back", |it| it["revision"] == revision && it["state"] == "rolled-back");
        let said = status.to_string();
        assert!(said.contains(&format!("cannot fetch the image {}", image(name))) && said.contains(cause), "{said}");
        assert_eq!(applied(), "1");
    }

    // More than the cache holds passes through it, and the tag moves on at the registry.
    shop.layer(&registry, "filler", &filler).is(&filler);
    shop.layer(&registry, "second", &second).is(&second);
    registry.push("till", "1", &[&foreign]);
    tap.refuse();
    shop.site.set("--cache-size", "1MiB");
    shop.site.restart();
    shop.site.wait_for_log("the cache stays larger than --cache-size");
    assert_eq!(sha256(&shop.get(&registry, "till/manifests/1", &[]).body), index);
    let platform = platforms[0]["digest"].as_str().unwrap();
    assert_eq!(sha256(&shop.get(&registry, &format!("till/manifests/{platform}"), &[]).body), platform);
    shop.layer(&registry, "till", &layer).is(&layer);

    // With all of the cache pinned, other images still pass.
    tap.resume();
    root.wait_answers("shop");
    shop.layer(&registry, "filler", &filler).is(&filler);
    assert!(shop.site.metric("cache_bytes") > 2e6);

    root.cli(&["app", "delete", "till", "--yes"]).ok();
    let mut seed = 10;
    eventually("the app's image to make room", || {
        seed += 1;
        let other = random_bytes(seed, 1000);
        registry.push_blob("filler", "application/octet-stream", &other);
        shop.layer(&registry, "filler", &other).is(&other);
        shop.site.metric("cache_bytes") <= f64::from(1 << 20)
    });
}
