//! A site under real systemd, in the sandbox of the real unit.

use std::fs;

use super::*;
use crate::apps::{config_map, config_maps, deploy, wait_row};

const INSTALLED: &str = "/usr/local/bin/clustercontroller";
const DATA: &str = "/var/lib/clustercontroller";

const CONFIG: &str = r#"
cluster-name = "shop"
data-dir = "/var/lib/clustercontroller"
token-file = "token"
kube-config = "kubeconfig"
tunnel-listen = "none"
inventory = ["none"]
accept-upgrades = true
[action]
shell = "sh"
"#;

fn install(machine: &Machine, parent: &Port, token: &str, lab: &Lab) {
    let kubeconfig = lab.kubectl(&["config", "view", "--flatten"]).ok();
    let unit = fs::read(source("config/clustercontroller.service")).unwrap();
    machine.write(INSTALLED, 0o755, fs::read(BINARY).unwrap());
    machine.write("/etc/systemd/system/clustercontroller.service", 0o644, unit);
    machine.write("/etc/clustercontroller/site.toml", 0o600, format!("parent-cluster = ['{parent}']{CONFIG}"));
    machine.write("/etc/clustercontroller/token", 0o600, token);
    machine.write("/etc/clustercontroller/kubeconfig", 0o600, kubeconfig);
    machine.run(&format!("mkdir -p {DATA} && systemctl enable --now clustercontroller")).ok();
}

fn property(machine: &Machine, name: &str) -> String {
    machine.run(&format!("systemctl show --value --property {name} clustercontroller")).ok()
}

/// The files that the machine's processes run, but for systemd's own and the one that looks.
fn programs(machine: &Machine) -> Vec<String> {
    let list = r#"for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || readlink $p/exe || true; done"#;
    let mut programs = Vec::from_iter(machine.run(list).ok().lines().map(str::to_owned));
    programs.retain(|program| !program.contains("/systemd"));
    programs.sort();
    programs
}

/// Runs a script as an action, and so as a child of whichever binary is the controller now.
#[track_caller]
fn shell(root: &Controller, script: &str, options: &[&str]) -> Run {
    let mut command = root.operator(&[&["action", "run", "shell", "-c", "shop", "--body", "-"], options].concat());
    run_with_input(&mut command, script.as_bytes())
}

#[track_caller]
fn assert_sandboxed(root: &Controller, machine: &Machine) {
    let script = "cat /proc/$PPID/status; for folder in /usr/local/bin /etc; do touch $folder/probe 2>&1; done; true";
    let seen = eventually("shop to answer", || shell(root, script, &["-o", "json"]).success()).json();
    let seen = seen["stdout"].as_str().unwrap();
    // The capabilities are CAP_DAC_READ_SEARCH and CAP_NET_BIND_SERVICE.
    for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapBnd:\t0000000000000404", "Umask:\t0077"] {
        assert!(seen.contains(line), "no {line:?} in {seen}");
    }
    assert_eq!(seen.matches("Read-only file system").count(), 2, "{seen}");
    // The container has a filter of system calls too, and must not be what makes these folders read-only.
    let filters = |status: &str| status.split_once("Seccomp_filters:\t")?.1.lines().next()?.parse::<u32>().ok();
    let outside = machine.run("touch /usr/local/bin/probe /etc/probe && cat /proc/1/status").ok();
    assert!(filters(seen) > filters(&outside), "{seen}\n{outside}");
}

#[test]
fn a_site_two_hops_down_is_upgraded_in_its_sandbox_keeps_what_it_had_and_runs_the_release_after_a_reboot() {
    let (root, lab, machine) = (Controller::root(&[]), Lab::shared(0), Machine::boot());
    let relay = root.join_relay("relay", &root, &[]);
    // The root itself is out of the machine's reach.
    let _ways_out = [relay.tunnel.to_string(), lab.address()].map(|address| machine.network.reach(address));
    install(&machine, &relay.tunnel, &root.token(&[]), lab);
    let before = root.wait_below("shop", "relay");
    machine.run("rm /etc/clustercontroller/token").ok();
    assert_sandboxed(&root, &machine);
    let deploy = |value| deploy(&root, "till", &config_map("till", value), &["-c", "shop", "-n", "systemd"]).ok();
    let uid = || lab.kubectl(&["-n", "systemd", "get", "configmap", "shop-till", "-o=jsonpath={.metadata.uid}"]).ok();
    deploy("1");
    let (first_uid, main_pid) = (uid(), property(&machine, "MainPID"));
    let assert_no_restart = || assert_eq!(["MainPID", "NRestarts"].map(|it| property(&machine, it)), [&main_pid, "0"]);

    let crash = format!(r#"if (trial) abort(); return execv("{INSTALLED}", argv);"#);
    start(&root, &add(&root, &bad_release(root.scratch(), "crash", &crash)), "-c shop").ok();
    let status = wait_state(&root, "rolled-back");
    assert!(at(&status, "shop")["error"].as_str().is_some_and(|it| it.contains("the old one is back")), "{status}");
    wait_runs(&root, "shop", before["binary"].as_str().unwrap());
    assert_no_restart();
    assert_eq!(programs(&machine), [INSTALLED]);

    // Tasks run in turn. The site lets the first end before it restarts, so the second is left to the release.
    let record = format!("readlink /proc/$PPID/exe >>{DATA}/ran");
    let tasks = [format!("{record}; until [ -e {DATA}/go ]; do sleep 0.1; done"), record]
        .map(|script| shell(&root, &script, &["--queue"]).ok());
    eventually("the first task to run", || machine.run(&format!("test -s {DATA}/ran")).success());
    let release = good_release(root.scratch(), "good");
    let digest = sha256(&release);
    start(&root, &add(&root, &release), "-c shop").ok();
    wait_status(&root, "held by the task", |it| at(it, "shop")["note"].as_str().is_some_and(|it| it.contains("task")));
    machine.write(&format!("{DATA}/go"), 0o600, "");
    wait_state(&root, "complete");
    wait_runs(&root, "shop", &digest);
    let kept = format!("{DATA}/upgrade/{digest}");
    tasks.iter().for_each(|id| drop(root.cli(&["task", "wait", id]).ok()));
    assert_eq!(programs(&machine), [INSTALLED, &kept]);
    assert_no_restart();
    assert_sandboxed(&root, &machine);
    wait_row(&root, "till", "shop", "healthy", 1);

    // systemd signals only the supervisor, and would kill a child that was left, which then logs no clean stop.
    let stops = || machine.journal().matches("INFO stopped").count();
    let stops_before = stops();
    machine.run("systemctl stop clustercontroller").ok();
    assert_eq!((programs(&machine), property(&machine, "Result")), (vec![], "success".to_owned()));
    eventually("the release to log a clean stop", || stops() > stops_before);
    root.wait_offline("shop");

    machine.reboot();
    let after = wait_runs(&root, "shop", &digest);
    assert_eq!(programs(&machine), [kept.as_str()]);
    assert_eq!(after["parent"], "relay");
    assert_eq!((&after["key"], &after["enrolled"]), (&before["key"], &before["enrolled"]));
    assert_sandboxed(&root, &machine);
    assert_eq!(machine.run(&format!("cat {DATA}/ran")).ok(), format!("{INSTALLED}\n{kept}"));
    // The site still knows its app: the next revision changes the same object.
    wait_row(&root, "till", "shop", "healthy", 1);
    deploy("2");
    assert_eq!((config_maps(lab, "systemd"), uid()), ("shop-till=2".to_owned(), first_uid));
}
