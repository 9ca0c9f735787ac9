//! Files that are no release, and releases that a site must not take.

use super::*;

fn for_other_architecture(file: &Path) -> PathBuf {
    let (mut bytes, path) = (fs::read(file).unwrap(), file.with_extension("other"));
    bytes[18] = if bytes[18] == 62 { 183 } else { 62 };
    fs::write(&path, bytes).unwrap();
    path
}

/// Upgrades the one site, and returns its state and error once the rollout has stopped.
#[track_caller]
fn refusal(root: &Controller, release: &str, site: &str) -> (String, String) {
    assert_eq!(start(root, release, &format!("-c {site} --wait")).code, 1);
    let status = wait_status(root, "over", |_| true);
    ["state", "error"].map(|key| at(&status, site)[key].as_str().unwrap().to_owned()).into()
}

#[test]
fn only_builds_of_this_program_are_stored_and_none_is_run() {
    let root = Controller::root(&[]);
    let (scratch, ran) = (root.scratch(), root.scratch().join("ran"));
    let build = bad_release(scratch, "build", &format!(r#"fopen("{}", "w");"#, ran.display()));
    let (bytes, other) = (fs::read(&build).unwrap(), for_other_architecture(&build));
    let add_all = |files: &[&Path]| run(root.operator(&["release", "add"]).args(files));
    let write = |name: &str, bytes: &[u8]| fs::write(scratch.join(name), bytes).map(|()| scratch.join(name)).unwrap();
    for (file, cause) in [
        (write("script", b"#!/bin/sh\n"), "not a Linux program"),
        (write("header", &bytes[..21]), "cut short"),
        (write("half", &bytes[..bytes.len() - 1]), "cut short"),
        ("/bin/sh".into(), "no build of clustercontroller 0.2.0 or later"),
        (released().into(), "no build of clustercontroller 0.2.0 or later"),
    ] {
        let run = add_all(&[&file]);
        assert!(run.code != 0 && run.stderr.contains(cause), "{}: {run:?}", file.display());
    }
    let run = add_all(&[&build, &bad_release(scratch, "twin", "")]);
    assert!(run.code != 0 && run.stderr.contains("one build for each architecture"), "{run:?}");
    assert_eq!(root.json(&["release", "list"]), Value::Array(Vec::new()));

    let id = add_all(&[&build, &other]).ok();
    assert_eq!(add_all(&[&other, &build]).ok(), id);
    let listed = root.json(&["release", "list"]);
    assert_eq!((listed[0]["version"].as_str(), listed[0]["builds"].as_array().unwrap().len()), (Some("0.2.1"), 2));
    let second = add(&root, &build);
    root.cli(&["release", "remove", "0.2.1"]).fails(1, &second);
    root.cli(&["release", "remove", &second]).ok();
    root.cli(&["release", "remove", "0.2.1"]).ok();
    assert!(!ran.exists());
}

#[test]
fn a_site_says_why_it_cannot_take_a_release() {
    let root = Controller::root(&[]);
    let file = bad_release(root.scratch(), "build", "");
    let (release, foreign) = (add(&root, &file), add(&root, &for_other_architecture(&file)));
    let site = |name| Controller::site(name, &root.tunnel, &root.token(&[]));
    let full = site("full").with(&[ACCEPT]);
    let disk = Disk::under(&full);
    let (full, open) = (root.admit(full), root.admit(site("open").with(&[ACCEPT])));
    let _pod = root.admit(site("pod").with(&[ACCEPT]).env("KUBERNETES_SERVICE_HOST", "192.0.2.1"));
    let [_closed, mut old] = [site("closed"), site("old").released()].map(|site| root.admit(site));
    fs::write(open.data_dir().join("journal.json"), r#"{"version":2}"#).unwrap();
    disk.fill();
    for (release, site, state, cause) in [
        (&release, "closed", "skipped", "--accept-upgrades"),
        (&release, "old", "skipped", "too old"),
        (&release, "pod", "skipped", "as an app"),
        (&foreign, "open", "skipped", "architecture"),
        (&release, "open", "failed", "journal.json has format version 2"),
        (&release, "full", "failed", "too full"),
    ] {
        let found = refusal(&root, release, site);
        assert!(found.0 == state && found.1.contains(cause), "{site}: {found:?}");
    }
    // What its owner installs later wins, although an upgrade has been waiting for it.
    refusal(&root, &release, "old");
    old.args.push(ACCEPT.to_owned());
    old.upgrade();
    wait_status(&root, "skipped for that", |status| at(status, "old")["error"].to_string().contains("been installed"));
    start(&root, &release, "-c root").fails(2, "by hand");
    root.wait_answers("open,full");
    assert!([full, open].iter().all(|site| !site.log().contains("restarting")));
}

#[test]
fn a_site_with_a_key_runs_only_what_that_has_signed() {
    let root = Controller::root(&[]);
    let minisign = |words: &str| run(tool("minisign").args(words.split(' ')).current_dir(root.scratch())).ok();
    minisign("-G -W -p ours.pub -s ours.key");
    minisign("-G -W -p theirs.pub -s theirs.key");
    let key_file = root.scratch().join("ours.pub");
    for (name, cause) in [("ours.key", "is a secret key"), ("absent.pub", "No such file")] {
        run(binary().args(["-p", "127.0.0.1:1", "--upgrade-key"]).arg(root.scratch().join(name))).fails(2, cause);
    }
    let mut site = root.join("shop", &root, &[ACCEPT, "--upgrade-key", key_file.to_str().unwrap()]);
    let refuses = |name: &str, signing: &str, cause: &str| {
        let file = bad_release(root.scratch(), name, "abort();");
        (!signing.is_empty()).then(|| minisign(signing));
        let (state, error) = refusal(&root, &add(&root, &file), "shop");
        assert!(state == "failed" && error.contains(cause), "{error}");
    };
    refuses("unsigned", "", "has no signature");
    refuses("stranger", "-S -s theirs.key -m stranger", "by another key");
    refuses("forged", "-S -s ours.key -m stranger -x forged.minisig", "does not match");
    assert!(
        !site
            .data_dir()
            .join("upgrade")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.file_name().len() == 64)
    );

    let file = good_release(root.scratch(), "good");
    minisign("-S -s ours.key -m good");
    let signature = file.with_extension("minisig");
    fs::write(&signature, format!("\u{feff}{}", fs::read_to_string(&signature).unwrap().replace('\n', "\r\n")))
        .unwrap();
    start(&root, &add(&root, &file), "--all --wait").ok();
    site.restart();
    site.wait_ready();
    assert_eq!(sha256(format!("/proc/{}/exe", site.pid())), sha256(&file));

    // What is in the data folder counts for no more than what comes from the root.
    let their_key = fs::read_to_string(root.scratch().join("theirs.pub")).unwrap();
    site.set("--upgrade-key", their_key.lines().last().unwrap());
    site.restart();
    site.wait_for_log("running the installed binary");
    wait_runs(&root, "shop", &sha256(BINARY));
}
