//! Nothing wrong or forbidden is ever served, and each refusal says why.

use std::fs;

use super::{MIB, Scene, states};
use crate::support::*;

#[test]
fn no_name_leads_outside_the_added_prefix_and_nothing_is_pushed() {
    let (scene, bystander) = (Scene::start(), Service::echo());
    let (allowed, secret) = (random_bytes(1, 1000), random_bytes(2, 1000));
    scene.registry.push("team/app", "1", &[&allowed]);
    let secret_image = scene.registry.push("secret/app", "1", &[&secret]);
    scene.registry.push("team-b/app", "1", &[&secret]);
    // Another site may pull it, so that the root and the relay hold it.
    let vault = MirrorSite::join(&scene.root, "vault", &scene.relay.tunnel, &[]);
    scene.root.cli(&["cluster", "label", "vault", "tier=secret"]).ok();
    scene.registry.add_to(&scene.root, "/secret", &["-l", "tier=secret"]);
    scene.pull("secret/app:1", "vault").ok();

    scene.pull("secret/app:1", "vault,shop").fails(1, "shop may not pull");
    for name in ["secret/app", "team-b/app"] {
        scene.get(&format!("{name}/manifests/1")).fails(403, "DENIED", "shop may not pull");
        scene.shop.layer(&scene.registry, name, &secret).fails(403, "DENIED", "registry add");
    }
    scene.shop.layer(&scene.registry, "team/app", &secret).fails(404, "BLOB_UNKNOWN", "does not have");
    scene.get(&format!("team/app/manifests/{secret_image}")).fails(404, "MANIFEST_UNKNOWN", "does not have");
    for name in ["team/../secret/app", "team/%2e%2e/secret/app", "team//app", "Team/app"] {
        scene.get(&format!("{name}/manifests/1")).fails(400, "NAME_INVALID", "is not a repository's name");
    }
    scene.get("team/app/manifests/..%2f..%2fx").fails(400, "MANIFEST_INVALID", "is not a tag");
    scene.get("team/app/blobs/sha256:abc").fails(400, "DIGEST_INVALID", "is not a digest");
    scene.shop.get(&bystander, "team/app/manifests/1", &[]).fails(403, "DENIED", "may not pull");
    let disguised = format!("{}@{bystander}", scene.registry);
    scene.shop.get(disguised, "team/app/manifests/1", &[]).fails(400, "NAME_INVALID", "is not a registry's host");
    assert_eq!(bystander.requests().len(), 0);
    for (method, path) in [("POST", "blobs/uploads/"), ("PUT", "manifests/1"), ("DELETE", "manifests/1")] {
        scene.shop.get(&scene.registry, &format!("team/app/{path}"), &["-X", method]).fails(
            405,
            "UNSUPPORTED",
            "only serves pulls",
        );
    }
    scene.get("_catalog").fails(404, "UNSUPPORTED", "serves only");

    // What a site may no longer pull leaves its mirror, whichever way the right ends.
    scene.shop.layer(&scene.registry, "team/app", &allowed).is(&allowed);
    vault.layer(&scene.registry, "secret/app", &secret).is(&secret);
    scene.root.cli(&["cluster", "label", "vault", "tier-"]).ok();
    eventually("the label to count", || vault.layer(&scene.registry, "secret/app", &secret).status == 403);
    scene.root.cli(&["registry", "remove", &format!("{}/team", scene.registry)]).ok();
    eventually("the removal to count", || scene.shop.layer(&scene.registry, "team/app", &allowed).status == 403);
    assert_eq!(scene.root.json(&["image", "list"]), serde_json::json!([]));
}

#[test]
fn a_registry_that_lacks_refuses_corrupts_or_is_down_is_named_and_its_password_stays_at_the_root() {
    let (Scene { registry, root, relay, shop, .. }, layer) = (&Scene::start(), random_bytes(1, 200_000));
    let image = registry.push("team/app", "1", &[&layer]);
    let (name, pull) = (format!("{registry}/team"), |image: &str| {
        root.cli(&["image", "pull", &format!("{registry}/{image}"), "--all"])
    });
    shop.get(registry, "team/app/manifests/2", &[]).fails(404, "MANIFEST_UNKNOWN", "does not have team/app:2");
    pull("team/app:2").fails(1, "does not have");

    for (digest, path) in [(sha256(&layer), "blobs"), (image, "manifests")] {
        let (file, good) = (registry.stored(&digest), fs::read(registry.stored(&digest)).unwrap());
        // A manifest must stay one that the registry can parse.
        fs::write(&file, [&good[..good.len() - 1], if path == "blobs" { b"!" } else { b" }" }].concat()).unwrap();
        shop.get(registry, &format!("team/app/{path}/{digest}"), &[]).fails(
            502,
            "DIGEST_INVALID",
            "have another digest",
        );
        fs::write(&file, &good).unwrap();
        shop.get(registry, &format!("team/app/{path}/{digest}"), &[]).is(&good);
    }

    let wrong = root.scratch().join("wrong");
    fs::write(&wrong, "not the password\n").unwrap();
    let (ca, wrong) = (registry.file("ca.pem"), wrong.to_str().unwrap());
    for (options, status, code, cause) in [
        (
            &["--ca-file", &ca, "--username", USER, "--password-file", wrong][..],
            403,
            "UNAUTHORIZED",
            "give the right password",
        ),
        (&["--ca-file", &ca], 403, "UNAUTHORIZED", "--username and --password-file"),
        (&[], 503, "UNAVAILABLE", "give that CA to `registry add` with --ca-file"),
    ] {
        let added = root.cli(&[&["registry", "add", &name], options].concat());
        assert!(added.code == 0 && added.stderr.contains(cause), "{added:?}");
        shop.get(registry, "team/other/manifests/1", &[]).fails(status, code, cause);
    }
    let password = registry.file("password");
    let options = ["--ca-file", &ca, "--username", USER, "--password-file", &password, "-l", "regoin=eu"];
    assert!(root.cli(&[&["registry", "add", &name], &options[..]].concat()).stderr.contains("labels match no site"));
    assert!(root.cli(&["registry", "add", &name]).stderr.contains("replaces an entry that had --labels"));
    root.cli(&["registry", "add", &name, "--ca-file", wrong]).fails(2, "holds no PEM certificate");
    registry.add_to(root, "/team", &[]);
    registry.tap.refuse();
    shop.get(registry, "team/other/manifests/1", &[]).fails(503, "UNAVAILABLE", &format!("the registry {registry}"));
    root.wait_answers("shop");

    // An order waits for the registry.
    registry.push("team/later", "1", &[&layer]);
    let ordered = root.cli(&["image", "pull", &format!("{registry}/team/later:1"), "-c", "shop"]);
    assert!(ordered.code == 0 && ordered.stderr.contains("the sites keep trying, but"), "{ordered:?}");
    let later = || root.json(&["image", "list"]).as_array().unwrap().last().cloned().unwrap();
    eventually("the cause to show", || {
        later()["state"] == "pulling" && later()["error"].to_string().contains("the registry")
    });
    registry.tap.resume();
    eventually("the pull to finish", || later()["state"] == "ready");

    let shown =
        [root.cli(&["registry", "list", "-o", "json"]).ok(), root.cli(&["audit"]).ok(), root.log(), shop.site.log()];
    assert!(!shown.concat().contains(PASSWORD) && shown[0].contains(USER));
    assert_eq!(run(tool("grep").args(["-r", PASSWORD]).args([relay.data_dir(), shop.site.data_dir()])).code, 1);
}

#[test]
fn a_damaged_piece_is_fetched_again_at_every_hop() {
    let (mut scene, layer) = (Scene::start(), random_bytes(1, MIB));
    scene.registry.push("team/app", "1", &[&layer]);
    scene.pull("team/app:1", "shop").ok();
    for controller in [&mut scene.root, &mut scene.relay, &mut scene.shop.site] {
        controller.kill();
        for file in fs::read_dir(controller.data_dir().join("cache")).unwrap().map(|file| file.unwrap().path()) {
            let mut bytes = fs::read(&file).unwrap();
            // The index and the manifest stay whole, so that only reading finds the damage.
            if bytes.len() > 60_000 {
                bytes[100] ^= 1;
                fs::write(&file, bytes).unwrap();
            }
        }
        controller.start();
    }
    scene.root.wait_answers("shop");
    scene.shop.layer(&scene.registry, "team/app", &layer).is(&layer);
    assert!([&scene.root, &scene.relay, &scene.shop.site].iter().all(|it| it.metric("cache_damaged_pieces") > 0.0));
    assert_eq!(scene.shop.site.metric("content_wrong_pieces"), 0.0);

    fs::write(scene.shop.site.data_dir().join("images.json"), "{").unwrap();
    scene.shop.site.restart();
    scene.shop.site.wait_for_log("starts with an empty catalog");
    scene.root.wait_answers("shop");
    scene.shop.layer(&scene.registry, "team/app", &layer).is(&layer);
}

#[test]
fn a_cache_leaves_the_last_tenth_of_its_disk_and_what_does_not_fit_still_reaches_a_node() {
    let (registry, root) = (Registry::start(), Controller::root(&["--cache-size", "24MiB"]));
    let (layer, huge) = (random_bytes(1, 20 * MIB), random_bytes(2, 25 * MIB));
    registry.push("app", "1", &[&layer]);
    registry.push("huge", "1", &[&huge]);
    registry.add_to(&root, "", &[]);
    let shop = MirrorSite::new(&root, "shop", &root.tunnel, &[]);
    let disk = Disk::under(&shop.site);
    let shop = shop.admitted(&root);

    let pulled = root.cli(&["image", "pull", &format!("{registry}/app:1"), "-c", "shop", "--wait", "-o", "json"]);
    assert!(
        states(&pulled.json()) == ["shop failed"] && pulled.stdout.contains("disk of the data folder is full"),
        "{pulled:?}"
    );
    shop.layer(&registry, "app", &layer).is(&layer);
    let left = rustix::fs::statvfs(shop.site.data_dir()).unwrap();
    assert!(
        (left.f_blocks / 10 - 8..left.f_blocks / 5).contains(&left.f_bavail),
        "{} of {}",
        left.f_bavail,
        left.f_blocks
    );
    disk.fill();
    shop.layer(&registry, "app", &layer).is(&layer);
    root.wait_answers("shop");
    shop.layer(&registry, "huge", &huge).fails(503, "UNAVAILABLE", "at the root, the cache holds 24.0 MiB at most");
}

#[test]
fn only_admins_change_registries_and_an_operator_pulls_only_within_their_labels() {
    let scene = Scene::start();
    scene.registry.push("team/app", "1", &[b"layer"]);
    let _other = MirrorSite::join(&scene.root, "other", &scene.relay.tunnel, &[]);
    scene.root.cli(&["cluster", "label", "shop", "region=eu"]).ok();
    scene.pull("team/app:1", "other").ok();
    let [operator, viewer] = ["operator", "viewer"].map(|role| {
        let file = scene.root.scratch().join(role);
        fs::write(&file, scene.root.cli(&["user", "add", role, "--role", role, "-l", "region=eu"]).ok()).unwrap();
        let root = &scene.root;
        move |line: &str| run(root.operator(&Vec::from_iter(line.split(' '))).arg("--credentials").arg(&file))
    });
    let image = format!("{}/team/app:1", scene.registry);
    for line in
        ["registry add a.example", "registry list", "registry remove a.example", "cluster set shop --transfer-rate 1MB"]
    {
        operator(line).fails(1, "admin");
    }
    viewer(&format!("image pull {image} --all")).fails(1, "operator");
    operator(&format!("image pull {image} -c other")).fails(1, "no cluster named other");
    assert_eq!(states(&operator(&format!("image pull {image} --all --wait -o json")).json()), ["shop ready"]);
    assert_eq!(states(&viewer("image list -o json").json()), ["shop ready"]);
}
