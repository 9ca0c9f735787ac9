//! `doctor` on a direct path. Proxies and ingresses have their own files.

use serde_json::Value;

use super::machine::set_hosts;
use crate::support::{Controller, Lab, Port, Process, Run, Tap, binary, eventually, run};

fn doctor(site: &Controller) -> Run {
    run(&mut site.command(&["doctor", "-o", "json"]))
}

fn steps(report: &Value) -> Vec<&str> {
    let checks = report["checks"].as_array().unwrap().iter();
    checks.flat_map(|check| check["steps"].as_array().unwrap()).map(|step| step["step"].as_str().unwrap()).collect()
}

/// Asserts that `doctor` takes exactly these steps, and that all pass.
#[track_caller]
pub fn assert_passes(site: &Controller, expected: &str) -> Run {
    let run = doctor(site);
    assert!(run.code == 0 && run.json()["ok"] == true && steps(&run.json()).join(" ") == expected, "{run:?}");
    run
}

/// Asserts that `doctor` names this step as the first that fails, with this text.
#[track_caller]
pub fn assert_fails(site: &Controller, step: &str, text: &str) -> Run {
    let run = doctor(site);
    let failure = &run.json()["firstFailure"];
    let named = failure["step"] == step && failure["detail"].as_str().is_some_and(|detail| detail.contains(text));
    assert!(run.code == 1 && named, "expected {step} to fail with {text:?}: {run:?}");
    run
}

#[test]
fn doctor_spends_no_token_disturbs_no_link_and_names_the_first_step_that_fails() {
    let (root, other_fleet, closed, lab) =
        (Controller::root(&[]), Controller::root(&[]), Port::claim(), Lab::shared(0));
    let hub = format!("hub.test:{}", root.tunnel.number());
    let mut site = Controller::site("site", &hub, &root.token(&["--uses", "1"])).with(&["-k", lab.kubeconfig()]);
    set_hosts(&mut site, "127.0.0.1 hub.test");

    assert_passes(&site, "identity dns tcp tls upgrade hello kubeconfig api");
    assert!(!site.data_dir().exists(), "doctor writes nothing");
    let mut site = root.admit(site);
    assert_passes(&site, "identity dns tcp tls upgrade hello path kubeconfig api");
    assert_eq!(root.request(&["-c", "site", "/version"])[0]["code"], 200);
    assert_eq!(site.metric("link_closes_total"), 0.0);
    assert!(root.wait_online("site")["conflict"].is_null());

    site.set("-k", lab.kubeconfig_via(&closed));
    assert_fails(&site, "api", &closed.to_string());
    let plain = site.scratch().join("plain");
    std::fs::write(&plain, std::fs::read_to_string(lab.kubeconfig()).unwrap().replace("https://", "http://")).unwrap();
    site.set("-k", plain.display());
    assert_fails(&site, "api", "write https://");
    site.set("-k", site.scratch().join("absent").display());
    assert_fails(&site, "kubeconfig", "absent");
    site.set("-k", "none");
    for (parent, step, text) in [
        ("typo.test".to_owned(), "dns", "typo.test"),
        (closed.to_string(), "tcp", "connection refused"),
        (root.metrics.to_string(), "tls", "TLS"),
        (root.api.to_string(), "tls", "operator API"),
        (other_fleet.tunnel.to_string(), "tls", "another fleet"),
    ] {
        site.set("-p", format!("{parent},{hub}"));
        let report = assert_fails(&site, step, text).json();
        assert_eq!(report["checks"][2]["ok"], true, "the next parent is still tried: {report}");
    }

    site.set("-p", &closed);
    let text = run(&mut site.command(&["doctor"]));
    assert!(text.fails(1, "tcp").stdout.lines().any(|line| line.contains("FAILED") && line.contains("listens")));

    let relay = root.join_relay("relay", &site, &["--failover", "configured"]);
    site.set("-p", &relay.tunnel);
    assert_fails(&site, "path", "loop");
    site.kill();
    relay.wait_unready("connection refused");
    assert_fails(&site, "path", "relay has no link towards the root");

    site.set("-p", &hub);
    root.cli(&["cluster", "remove", "site"]).ok();
    assert_fails(&site, "hello", "removed");
    site.set("--token", root.token(&["--ttl", "1ms"]));
    assert_fails(&site, "identity", "expired at");
    site.set("--token", root.token(&[]));
    assert!(doctor(&site).ok().contains("the root would accept its token"));
    assert_fails(&Controller::new("new").with(&["-p", &root.tunnel.to_string()]), "identity", "token");
}

#[test]
fn doctor_does_not_advise_a_plain_site_to_add_the_flag_that_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let flags = ["doctor", "-n", "shop", "-k", "none", "--insecure", "-p", &Port::claim().to_string(), "--data-dir"];
    let report = run(binary().args(flags).arg(folder.path())).stdout;
    assert!(report.contains("a plain site has none") && !report.contains("add --insecure"), "{report}");
}

#[test]
fn doctor_asks_the_root_about_a_token_and_spends_none() {
    let root = Controller::root(&[]);
    let relay = root.join("relay", &root, &[]);
    let site = |name: &str, token: &str| Controller::site(name, &relay.tunnel, token);
    let (once, deleted) = (root.token(&["--uses", "1"]), root.token(&[]));
    root.cli(&["token", "delete", &deleted]).ok();

    let good = assert_passes(&site("shop", &once), "identity tcp tls upgrade hello kubeconfig");
    assert!(good.stdout.contains("the root would accept its token"), "{good:?}");
    assert_fails(&site("relay", &once), "identity", "belongs to another cluster");
    assert_eq!(root.json(&["cluster", "list"]).as_array().unwrap().len(), 2);
    // Whoever holds a token must not be able to try it, or names with it, unseen.
    for code in ["would_enrol", "would_refuse"] {
        assert_eq!(root.metric(&format!("petitions_total{{result=\"{code}\"}}")), 1.0);
        root.wait_for_log(code);
    }
    let _shop = root.admit(site("shop", &once));
    for (token, cause) in [
        (once, "is spent"),
        (deleted, "was deleted"),
        (root.token(&["--ttl", "1ms"]), "expired at"),
        (root.token(&["--name", "other"]), "is for other, not new"),
    ] {
        assert_fails(&site("new", &token), "identity", cause);
    }

    let new = site("new", &root.token(&[]));
    root.kill();
    relay.wait_unready("");
    assert!(assert_fails(&new, "path", "root").stdout.contains("its token is unchecked"));
}

#[test]
fn doctor_spends_no_token_at_a_root_or_through_a_relay_of_the_first_release() {
    let mut root = Controller::new("root").released().started();
    root.wait_ready();
    let relay = root.admit(Controller::site("relay", &root.tunnel, &root.token(&[])).released());
    let site = Controller::site("shop", &relay.tunnel, &root.token(&["--uses", "1"]));
    assert!(doctor(&site).ok().contains("the root's release cannot check one"));
    root.upgrade();
    eventually("the token to be checked", || doctor(&site).stdout.contains("the root would accept its token"));
    root.admit(site);
}

#[test]
fn a_site_that_finds_no_kubeconfig_says_where_it_looked() {
    let root = Controller::root(&[]);
    let mut site = Controller::site("shop", &root.tunnel, &root.token(&[])).env("HOME", root.scratch());
    assert!(!doctor(&site).ok().contains("found no kubeconfig"), "-k none looks for none");
    site.variables.remove("CLUSTERCONTROLLER_KUBE_CONFIG");
    // A mount hides the kubeconfig of any k3s on this machine.
    let hide = r#"[ ! -d /etc/rancher ] || mount -t tmpfs none /etc/rancher; exec "$@""#;
    site.wrapper = ["unshare", "--mount", "sh", "-c", hide, "sh"].map(String::from).into();
    let site = root.admit(site);
    let home = format!("{}/.kube/config", root.scratch().display());
    for said in [site.wait_for_log("found no kubeconfig"), doctor(&site).ok()] {
        for place in ["$KUBECONFIG", "service account", &home, "/etc/rancher/k3s/k3s.yaml", "-k none"] {
            assert!(said.contains(place), "{place} is not in {said}");
        }
    }
}

#[test]
fn the_trial_of_a_pod_needs_one_parent_and_waits_a_while_for_it() {
    let (root, down) = (Controller::root(&[]), Port::claim());
    let link = Tap::start(&root.tunnel);
    let site = root.admit(Controller::site("site", &down, &root.token(&[])).with(&["-p", &link.to_string()]));
    let trial = |options: &[&str], other_parent: Option<&Port>| {
        let mut command = site.command(&[&["doctor"], options].concat());
        command.envs(other_parent.map(|port| ("CLUSTERCONTROLLER_TRIAL_PARENT", port.to_string())));
        Process::spawn(command.env("CLUSTERCONTROLLER_TRIAL", "true"))
    };
    assert_fails(&site, "tcp", &down.to_string());
    assert!(!trial(&[], None).finish().ok().contains("FAILED"));

    link.refuse();
    assert!(trial(&[], Some(&root.tunnel)).finish().ok().contains(&format!("parent {}", root.tunnel)));
    let lost = trial(&["--failover", "configured"], Some(&root.tunnel)).finish();
    assert!(lost.code == 1 && lost.stdout.matches("FAILED").count() == 2, "{lost:?}");

    site.kill();
    link.resume();
    link.refuse_next();
    trial(&[], None).finish().ok();

    let mut no_parent = binary();
    no_parent.args(["doctor", "-k", "none"]).env("CLUSTERCONTROLLER_TRIAL", "true");
    run(&mut no_parent).fails(2, "would become a root");
}
