//! Every command that calls the root gives up when the root is frozen, and none when it is only waiting for a site.

use std::{collections::BTreeSet, fs};

use super::releases::X86_64;
use crate::support::*;

/// Those with `--timeout 1s` must keep it. The rest have none, or one that is the task's and not the command's.
const COMMANDS: &[&str] = &[
    "action list",
    "action run work --all --timeout 1s",
    "action run work --all --queue",
    "app apply till --all -f app.yaml",
    "app delete till --yes",
    "app diff till --all -f app.yaml",
    "app history till",
    "app list",
    "app pause till",
    "app promote till",
    "app render till -c shop",
    "app resume till",
    "app rollback till",
    "app status till",
    "audit",
    "backup -",
    "ca rotate",
    "ca status",
    "cluster get shop",
    "cluster import shop -k kubeconfig",
    "cluster label shop a=b",
    "cluster list",
    "cluster remove shop",
    "cluster set shop --relay true",
    "forward shop ssh --listen 127.0.0.1:0",
    "get pods",
    "group add dev --role viewer",
    "group list",
    "group remove dev",
    "image cancel app --all",
    "image list",
    "image pull app --all --wait",
    "install --hosts hosts --timeout 1s",
    "kubeconfig",
    "kubectl --all -- version",
    "logs --all",
    "registry add 127.0.0.1:1",
    "registry list",
    "registry remove 127.0.0.1:1",
    "release add build",
    "release list",
    "release remove 0.2.0",
    "request --all / --timeout 1s",
    "request --all / --queue",
    "task cancel id",
    "task get id",
    "task list",
    "task retry id",
    "task wait id",
    "task wait id --timeout 1s",
    "token create",
    "token delete 0123456789ab",
    "token list",
    "tree",
    "ui --no-open",
    "upgrade pause",
    "upgrade promote",
    "upgrade resume",
    "upgrade rollback",
    "upgrade start 0.2.0 --all",
    "upgrade status",
    "user add ann --role viewer",
    "user list",
    "user remove ann",
    "user set ann --role viewer",
    "webhook add ops http://127.0.0.1:1",
    "webhook list",
    "webhook remove ops",
    "webhook test ops",
];

/// The commands at or below `command` that take `--credentials`, by their own help.
fn calling_the_root(command: &str) -> BTreeSet<String> {
    let help = run(binary().args(command.split_whitespace()).arg("-h")).ok();
    let Some((_, list)) = help.split_once("Commands:\n") else {
        return BTreeSet::from_iter(help.contains("--credentials <").then(|| command.trim().to_owned()));
    };
    let rows = list.lines().map_while(|line| line.strip_prefix("  ")).filter(|row| !row.starts_with(' '));
    let names = rows.filter_map(|row| row.split(' ').next()).filter(|name| *name != "help");
    names.flat_map(|name| calling_the_root(&format!("{command} {name}"))).collect()
}

/// Runs the command as an admin whose connections pass `tap`.
fn through(tap: &Tap, root: &Controller, line: &str) -> Process {
    let admin = fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    let file = tempfile::NamedTempFile::new_in(root.scratch()).unwrap().keep().unwrap().1;
    fs::write(&file, admin.replace(&root.api.to_string(), &tap.to_string())).unwrap();
    Process::spawn(
        binary().current_dir(root.scratch()).args(line.split(' ')).env("CLUSTERCONTROLLER_CREDENTIALS", file),
    )
}

#[test]
fn every_command_gives_up_on_a_frozen_root_at_any_point_of_its_call() {
    let commands = calling_the_root("");
    assert!(commands.contains("task wait"), "{commands:?}");
    // These take no kubeconfig. The last two call the root as any other does.
    for command in commands.into_iter().filter(|it| !["login", "logout", "credential"].contains(&it.as_str())) {
        assert!(COMMANDS.iter().any(|line| line.starts_with(&command)), "the table lacks {command}");
    }

    let large = Service::start(|_, stream| respond(stream, 200, &[b'x'; 900_000]));
    let root = Controller::root(&["--expose", &format!("large={large}")]);
    let nowhere = Port::claim();
    drop(root.join("offline", &root, &[]));
    fs::write(root.scratch().join("hosts"), nowhere.to_string()).unwrap();
    fs::write(root.scratch().join("app.yaml"), crate::apps::config_map("till", "1")).unwrap();
    fs::write(root.scratch().join("build"), super::releases::build(X86_64, "0.2.0")).unwrap();
    fs::copy(root.data_dir().join("admin.kubeconfig"), root.scratch().join("kubeconfig")).unwrap();
    let done = root.cli(&["request", "--queue", "-c", "root", "-d", "large", "/"]).ok();
    root.cli(&["task", "wait", &done]).ok();
    let pending = root.cli(&["request", "--queue", "-c", "offline", "/"]).ok();

    // A client sends its call once it has the root's last message of the handshake. That message has about 1,400
    // bytes, and about 800 follow it in the smallest call, so this count is reached in the middle of it.
    let meter = Tap::start(&root.api);
    through(&meter, &root, "user list").finish().ok();
    let handshake = meter.bytes() - 1500;

    // A tap holds each call at its point, so that the root can then be frozen there for all of them at once.
    let held = |line: &str, bytes, cause| {
        let tap = Tap::start(&root.api);
        tap.discard_after(bytes);
        let command = through(&tap, &root, line);
        eventually(&format!("`{line}` to be held"), || {
            assert!(command.is_running(), "{line}: {}", command.log());
            tap.half_open() > 0
        });
        (command, tap, cause)
    };
    let mut calls = Vec::from_iter(COMMANDS.iter().map(|line| held(line, handshake, "no reply came")));
    for line in ["backup -", "request -c root -d large / --timeout 20s", &format!("task get {done}")] {
        calls.push(held(line, 100_000, "the reply is incomplete"));
    }
    calls.push(held(&format!("task wait {done} --timeout 1s"), 100_000, "the task goes on"));
    calls.push(held(&format!("task wait {pending} --timeout 20s"), 3 * handshake, "the task goes on"));
    root.pause();

    let direct = Tap::start(&root.api);
    let started: Vec<_> = COMMANDS.iter().map(|line| (line, through(&direct, &root, line))).collect();
    for (line, command) in started {
        command.finish().fails(1, if line.ends_with("1s") { "did not answer within 5s" } else { "within 25s" });
    }
    for (command, _tap, cause) in calls {
        let run = command.finish();
        assert!(run.fails(1, cause).stderr.contains("stopped answering") || cause.contains("goes on"), "{run:?}");
    }
}

#[test]
fn a_root_that_waits_for_a_site_is_not_given_up_though_a_check_on_it_is_refused() {
    let root = Controller::root(&[]);
    let site = root.join("site", &root, &["--action", "work=true", "--heartbeat", "5m"]);
    let tap = Tap::start(&root.api);
    site.pause();
    let command = through(&tap, &root, "action run work --all --timeout 2s");
    eventually("the command to call", || tap.accepted() > 0);
    tap.refuse_next();
    let before = tap.accepted();
    // It checks at most once a second, so its timeout has passed by then.
    eventually("the command to check on the root three times", || !command.is_running() || tap.accepted() > before + 2);
    site.resume();
    command.finish().ok();
}
