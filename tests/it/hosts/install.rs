//! `install`, over real ssh to a real sshd.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use super::farm::Farm;
use crate::support::*;

const SITE_CONFIG: &str = "tunnel-listen = '127.0.0.1:0'\nkube-config = 'none'\n";

/// systemd cannot be a test's init, so this records its orders, and runs and stops the unit's own command.
const SYSTEMCTL: &str = r#"
case $1 in
  show) if kill -0 "$(cat ~/pid)" 2>/dev/null; then echo active; else echo inactive; fi; exit ;;
  enable) ln -sf "$2" ~/unit ;;
  start) $(sed -n 's/^ExecStart=//p' ~/unit) </dev/null >~/journal 2>&1 & echo $! >~/pid ;;
  stop) kill "$(cat ~/pid)" ;;
esac
echo "$1" >>~/orders"#;

pub fn command(root: &Controller, farm: &Farm, hosts: &str, options: &[&str]) -> Command {
    let (hosts, ssh_config) = (farm.file("hosts.csv", hosts), farm.ssh_config());
    let mut command = root.operator(&["install", "--hosts", &hosts, "-F", &ssh_config, "-o", "json"]);
    command.args(options);
    if !options.contains(&"--site-config") {
        command.args(["--site-config", &farm.file("site.toml", SITE_CONFIG)]);
    }
    command
}

/// The exit code, and each host's line by its cluster.
fn install(root: &Controller, farm: &Farm, hosts: &str, options: &[&str]) -> (i32, BTreeMap<String, Value>) {
    let run = run(&mut command(root, farm, hosts, options));
    assert!(!run.stdout.contains("cc1.") && !run.stderr.contains("cc1.") && !run.stdout.is_empty(), "{run:?}");
    (run.code, run.json_lines().into_iter().map(|line| (line["cluster"].as_str().unwrap().to_owned(), line)).collect())
}

#[track_caller]
fn expect(lines: &BTreeMap<String, Value>, expected: &[(&str, &str, &str)]) {
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (name, state, cause) in expected {
        let line = &lines[*name];
        assert!(line["state"] == *state && line["error"].as_str().unwrap_or_default().contains(cause), "{line}");
    }
}

#[test]
fn hosts_that_fail_stop_no_other_and_a_second_run_changes_only_what_it_must() {
    let root = Controller::root(&[]);
    let farm = Farm::start(&["hub", "shop", "down", "stranger", "changed", "other-cpu"]);
    farm.stand_in("other-cpu", "uname", "case $1 in -s) echo Linux ;; *) echo s390x ;; esac");
    farm.file("shop/.bashrc", "printf 'Welcome, with no line end'");
    let hello = farm.file("hello.sh", "#!/bin/sh\r\necho hello from $ACTION_CLUSTER\r\n");
    let options = ["--prefix", "~/cc", "--action", &hello];
    let good = format!(
        "\u{feff}Our shops;;;\r\nHost;Name;Parent;Labels\r\nroot@{};shop-1;hub;city=oslo, tier=shop\r\n;;;\r\nhub\r\n",
        farm.port("shop")
    );

    let all = format!("{good}down\r\nstranger\r\nchanged;;down\r\nother-cpu\r\n");
    let (code, lines) = install(&root, &farm, &all, &options);
    expect(
        &lines,
        &[
            ("hub", "installed", ""),
            ("shop-1", "installed", ""),
            ("down", "failed", "Connection refused"),
            ("stranger", "failed", "host key is not known"),
            ("changed", "failed", "its parent down has not joined"),
            ("other-cpu", "failed", "it is s390x"),
        ],
    );
    assert_eq!((code, &lines["hub"]["service"]), (1, &json!("detached")));
    assert!(["stranger", "other-cpu"].iter().all(|host| !farm.home(host).join("cc").exists()));
    let shop = root.json(&["cluster", "get", "shop-1"]);
    assert_eq!((&shop["online"], &shop["path"]), (&json!(true), &json!(["root", "hub", "shop-1"])));
    assert!(shop["acceptsUpgrades"] == true && lines["shop-1"]["acceptsUpgrades"] == true, "{shop}");
    assert_eq!(shop["labels"], json!({"city": "oslo", "tier": "shop"}));
    assert!(root.cli(&["action", "run", "hello", "-c", "shop-1"]).ok().ends_with("hello from shop-1"));
    let tokens = root.json(&["token", "list"]);
    let named = Vec::from_iter(tokens.as_array().unwrap().iter().map(|it| json!([it["name"], it["uses"], it["used"]])));
    assert_eq!(named, [json!(["hub", 1, 1]), json!(["shop-1", 1, 1])]);
    let config = farm.home("shop").join("cc/etc/clustercontroller/site.toml");
    assert_eq!(fs::metadata(&config).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!config.with_file_name("token").exists());
    let processes = || farm.shell("hub", "grep -la 'bin/clustercontroller.--confi[g]' /proc/[0-9]*/cmdline");
    let before = processes();
    assert_eq!(farm.shell("hub", "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ | grep -ac 'cc[1][.]' || true"), "0");

    let (code, lines) = install(&root, &farm, &good, &options);
    expect(&lines, &[("hub", "unchanged", ""), ("shop-1", "unchanged", "")]);
    assert_eq!((code, root.json(&["token", "list"])), (0, tokens));

    // None of these may stop a controller that works.
    let bad_value = farm.file("bad.toml", "heartbeat = 'soon'");
    let (_, lines) = install(&root, &farm, "hub\nchanged", &["--prefix", "~/cc", "--site-config", &bad_value]);
    expect(&lines, &[("hub", "failed", "\"soon\" is not a duration"), ("changed", "failed", "host key has changed")]);
    let accepting = ["--prefix", "~/cc", "--accept-new-host-keys"];
    let (_, lines) = install(&root, &farm, "host,name\nhub,new\nstranger,shop-1\nchanged", &accepting);
    let taken = ("shop-1", "failed", "belongs to another cluster");
    expect(&lines, &[("new", "failed", "has enrolled as hub"), taken, ("changed", "failed", "host key has changed")]);
    let (_, lines) = install(&Controller::root(&[]), &farm, "hub", &options);
    expect(&lines, &[("hub", "failed", "another fleet")]);
    assert_eq!((processes(), before.lines().count()), (before.clone(), 2));

    // A key that was added on the host stays, and a site that was removed comes back.
    fs::write(&config, format!("max-answer = '1MiB'\n{}", fs::read_to_string(&config).unwrap())).unwrap();
    root.cli(&["cluster", "remove", "shop-1"]).ok();
    let (_, lines) = install(&root, &farm, &good.replace(";hub;", ";root;"), &options);
    expect(&lines, &[("hub", "unchanged", ""), ("shop-1", "installed", "")]);
    root.wait_below("shop-1", "root");
    assert!(fs::read_to_string(&config).unwrap().contains("max-answer"));

    let nowhere = Port::claim().to_string();
    let (_, lines) = install(&root, &farm, "stranger", &["--prefix", "~/cc", "-p", &nowhere, "--wait", "3s"]);
    expect(&lines, &[("stranger", "failed", "is not online after 3s")]);
    let (_, lines) = install(&root, &farm, "host,name\nstranger,shop-1", &["--prefix=~/cc", "-p", "root", "--replace"]);
    expect(&lines, &[("shop-1", "installed", "")]);
    expect(
        &install(&root, &farm, &good, &options).1,
        &[("hub", "unchanged", ""), ("shop-1", "failed", "another cluster")],
    );
}

#[test]
fn under_systemd_it_writes_a_sound_unit_and_restarts_only_for_a_change() {
    let (root, farm) = (Controller::root(&[]), Farm::start(&["edge"]));
    farm.stand_in("edge", "systemctl", SYSTEMCTL);
    farm.shell("edge", "mkdir -p /run/systemd/system");
    let prefix = ["--prefix", "~/cc"];
    let unit = farm.home("edge").join("cc/lib/systemd/system/clustercontroller.service");
    let orders = || fs::read_to_string(farm.home("edge").join("orders")).unwrap().replace('\n', " ");
    let verify = || {
        let verified = run(tool("systemd-analyze").arg("verify").arg(&unit));
        assert!(verified.code == 0 && !verified.stderr.contains("clustercontroller.service"), "{verified:?}");
        fs::read_to_string(&unit).unwrap().contains("ProtectSystem=strict")
    };

    let (_, lines) = install(&root, &farm, "edge", &prefix);
    expect(&lines, &[("edge", "installed", "")]);
    assert_eq!((&lines["edge"]["service"], verify()), (&json!("systemd"), true));
    expect(&install(&root, &farm, "edge", &[&prefix[..], &["--unconfined"]].concat()).1, &[("edge", "updated", "")]);
    expect(&install(&root, &farm, "edge", &prefix).1, &[("edge", "unchanged", "")]);
    assert_eq!((orders().as_str(), verify()), ("enable start stop enable start ", false));

    let (mut build, upgrade) = (fs::read(BINARY).unwrap(), farm.file("upgrade", ""));
    fs::write(&upgrade, &build[..100_000]).unwrap();
    let upgrading = [&prefix[..], &["--binary", &upgrade]].concat();
    expect(&install(&root, &farm, "edge", &upgrading).1, &[("edge", "failed", "cannot put a working binary there")]);
    assert_eq!(fs::read_dir(farm.home("edge").join("cc/bin")).unwrap().count(), 1);
    build.push(0);
    fs::write(&upgrade, build).unwrap();
    expect(&install(&root, &farm, "edge", &upgrading).1, &[("edge", "updated", "")]);

    farm.shell("edge", "systemctl stop");
    root.wait_offline("edge");
    let by_hand =
        "until ~/cc/bin/clustercontroller -v 0 --config ~/cc/etc/clustercontroller/site.toml; do sleep 1; done";
    farm.shell("edge", &format!("({by_hand}) </dev/null >/dev/null 2>&1 &"));
    root.wait_online("edge");
    let (_, lines) = install(&root, &farm, "edge", &upgrading);
    assert_eq!((&lines["edge"]["state"], &lines["edge"]["service"]), (&json!("unchanged"), &json!("other")));
}

#[test]
fn over_a_forward_to_the_hosts_own_controller_it_reports_what_the_restart_came_to() {
    let (root, farm, port) = (Controller::root(&[]), Farm::start(&["edge"]), Port::claim());
    let config =
        |more: &str| farm.file("ssh.toml", &format!("{SITE_CONFIG}expose = ['ssh={}']\n{more}", farm.port("edge")));
    let with = |host: &str, more: &str, wait: &str| {
        let options = ["--prefix=~/cc", "--accept-new-host-keys", "--site-config", &config(more), "--wait", wait];
        install(&root, &farm, &format!("host,name\n{host},edge"), &options).1
    };
    expect(&with("edge", "", "100s"), &[("edge", "installed", "")]);
    let forward = Process::spawn(&mut root.operator(&["forward", "edge", "ssh", "--listen", &port.to_string()]));
    forward.wait_for_log("forwarding");
    let forwarded = format!("root@{port}");

    expect(&with(&forwarded, "action = ['new=true']", "100s"), &[("edge", "updated", "")]);
    root.cli(&["action", "run", "new", "-c", "edge"]).ok();
    expect(&with(&forwarded, "", "100s"), &[("edge", "unchanged", "")]);

    // These settings pass the check, but the controller cannot start with them.
    let taken = format!("metrics-listen = '{}'", root.metrics);
    expect(&with(&forwarded, &taken, "3s"), &[("edge", "failed", "could not connect again in 3s; it is not online")]);
}

#[test]
fn a_wrong_call_touches_no_host() {
    let folder = tempfile::tempdir().unwrap();
    let call = |hosts: &str, options: &[&str]| {
        fs::write(folder.path().join("hosts"), hosts).unwrap();
        run(binary().current_dir(&folder).args(["install", "--dry-run", "--hosts", "hosts"]).args(options))
    };
    fs::write(folder.path().join("named.toml"), "cluster-name = 'a'").unwrap();
    fs::write(folder.path().join("misspelt.toml"), "hartbeat = '1s'").unwrap();
    assert_eq!(call("pi@a", &["-p", "hub"]).ok(), "HOST  NAME  PARENT  LABELS\npi@a  a     hub     -");
    call("a\n-v", &[]).fails(2, "hosts: line 2: \"-v\" is not a host");
    call("a", &["--prefix", "/opt/a b"]).fails(2, "cannot be the prefix");
    call("a", &["--site-config", "named.toml"]).fails(2, "sets \"cluster-name\" for each host");
    call("a", &["--site-config", "misspelt.toml"]).fails(2, "did you mean \"heartbeat\"");
    call("a", &["--action", "hosts"]).fails(2, "starts with #!");
    call("a", &["-F", "absent"]).fails(2, "cannot read absent");
}
