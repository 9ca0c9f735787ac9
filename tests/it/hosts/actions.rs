//! `action run`, against real commands at real sites.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::*;

const CONFIG: &str = r#"
action-timeout = "10m"
[action]
echo = "cat"
env = "env"
fail = ["sh", "-c", 'printf "a,\033[2Jb"; echo why >&2; exit 3']
flood = "sh -c 'echo first; yes | head -c 5000000; echo last'"
missing = "./nowhere"
# Each leaves a child, whose pid it writes to the file that its input names.
hang = ["sh", "-c", 'read -r file; echo begun; sleep 200 & echo $! >"$file"; wait']
deaf = ["sh", "-c", 'read -r file; (trap "" TERM; exec sleep 200) & echo $! >"$file"; wait']
count = ["sh", "-c", 'read -r file; echo ran >>"$file"; echo counted']
"#;

fn site(root: &Controller, name: &str) -> Controller {
    let site = Controller::site(name, &root.tunnel, &root.token(&[])).env("CLOUD_KEY", "hunter2");
    let config = site.scratch().join("site.toml");
    fs::write(&config, CONFIG).unwrap();
    root.admit(site.with(&["--config", config.to_str().unwrap()]))
}

fn act(root: &Controller, args: &[&str], body: &str) -> Run {
    run_with_input(&mut root.operator(&[&["action", "run", "--body", "-"], args].concat()), body.as_bytes())
}

fn result(root: &Controller, name: &str, body: &str) -> Value {
    act(root, &[name, "-c", "a", "-o", "json"], body).json()
}

fn child_in(file: &Path) -> u32 {
    eventually("the action to start its child", || fs::read_to_string(file).ok()?.trim().parse().ok())
}

fn wait_ended(pid: u32) {
    // Where no init reaps orphans, a zombie stays.
    let has_ended = || fs::read_to_string(format!("/proc/{pid}/stat")).ok().is_none_or(|stat| stat.contains(") Z "));
    eventually("the action's child to end", has_ended);
}

#[test]
fn an_action_gets_its_body_as_input_and_gives_its_code_and_output() {
    let root = Controller::root(&[]);
    let (a, mut b) = (site(&root, "a"), site(&root, "b"));

    let trap = a.scratch().join("trap");
    let body = format!("$(touch {0}); `touch {0}` '\"\n", trap.display());
    let echoed = act(&root, &["echo", "--all", "-o", "json"], &body);
    echoed.fails(0, "2 succeeded");
    for line in echoed.json_lines() {
        assert_eq!((&line["exitCode"], &line["stdout"], &line["truncated"]), (&json!(0), &json!(body), &json!(false)));
    }
    assert!(!trap.exists());

    // It reads none of an input that is larger than a pipe.
    let failed = result(&root, "fail", &"x".repeat(1 << 20));
    assert_eq!((&failed["code"], &failed["exitCode"], &failed["stderr"]), (&json!(500), &json!(3), &json!("why\n")));
    let shown = act(&root, &["fail", "-c", "a"], "");
    shown.fails(1, "1 failed");
    assert!(shown.stdout.contains("exit 3") && shown.stdout.ends_with("  a,\\u{1b}[2Jb\n  why\n"), "{shown:?}");

    let env = result(&root, "env", "");
    let mut names: Vec<_> = env["stdout"].as_str().unwrap().lines().filter_map(|line| line.split('=').next()).collect();
    names.sort_unstable();
    assert_eq!(names, ["ACTION_CLUSTER", "ACTION_NAME", "ACTION_USER", "HOME", "PATH"]);

    let flood = result(&root, "flood", "");
    let kept = flood["stdout"].as_str().unwrap();
    assert!(kept.starts_with("first\n") && kept.ends_with("last\n") && kept.contains("[4918091 bytes left out]"));
    assert_eq!((&flood["truncated"], &flood["exitCode"]), (&json!(true), &json!(0)));

    let missing = result(&root, "missing", "");
    assert_eq!(missing["exitCode"], 127);
    assert!(missing["stderr"].as_str().unwrap().contains(a.scratch().join("nowhere").to_str().unwrap()), "{missing}");
    let unknown = result(&root, "reboot", "");
    assert!(unknown["code"] == 404 && unknown["error"].as_str().unwrap().contains("it has count, deaf"), "{unknown}");
    assert_eq!(root.request(&["-c", "a", "-d", "action", "/echo"])[0]["code"], 405);
    act(&root, &["../echo", "-c", "a"], "").fails(2, "cannot name an action");

    let credentials = |role: &str| {
        let file = root.scratch().join(role);
        fs::write(&file, root.cli(&["user", "add", &format!("an-{role}"), "--role", role]).ok()).unwrap();
        file.to_str().unwrap().to_owned()
    };
    let (viewer, operator) = (credentials("viewer"), credentials("operator"));
    act(&root, &["echo", "-c", "a", "--credentials", &viewer], "").fails(1, "is a viewer");
    act(&root, &["echo", "-c", "a", "--credentials", &viewer, "--queue"], "").fails(1, "is a viewer");
    assert!(act(&root, &["env", "-c", "a", "--credentials", &operator], "").ok().contains("ACTION_USER=an-operator"));
    let admin = credentials("admin");
    assert!(act(&root, &["env", "-c", "a", "--credentials", &admin], "").ok().contains("ACTION_USER=admin"));

    b.terminate();
    root.wait_offline("b");
    let count = b.scratch().join("count");
    let id = act(&root, &["count", "-c", "b", "--queue"], &format!("{}\n", count.display())).ok();
    b.start();
    assert!(root.cli(&["task", "wait", &id]).ok().ends_with("exit 0  counted"));
    assert_eq!(fs::read_to_string(count).unwrap(), "ran\n");
}

#[test]
fn a_timeout_a_cancel_or_a_stop_ends_the_whole_process_group() {
    let root = Controller::root(&[]);
    let site = site(&root, "a");
    let start = |action: &str, label: &str, options: &[&str]| {
        let (file, body) = (site.scratch().join(label), site.scratch().join(format!("{label}.body")));
        fs::write(&body, format!("{}\n", file.display())).unwrap();
        let args = ["action", "run", action, "-c", "a", "-o", "json", "--body", body.to_str().unwrap()];
        (Process::spawn(&mut root.operator(&[&args, options].concat())), child_in(&file))
    };

    let (timed, timed_child) = start("hang", "timed", &["--timeout", "5s"]);
    let (cancelled, cancelled_child) = start("deaf", "cancelled", &[]);
    let (_stopped, stopped_child) = start("deaf", "stopped", &[]);
    let (queued, queued_child) = start("hang", "queued", &["--queue"]);
    root.cli(&["task", "cancel", queued.finish().json()["id"].as_str().unwrap()]).ok();
    wait_ended(queued_child);
    cancelled.kill();
    wait_ended(cancelled_child);

    let line = timed.finish().fails(1, "1 failed").json();
    assert_eq!((&line["code"], &line["timedOut"], &line["stdout"]), (&json!(504), &json!(true), &json!("begun\n")));
    wait_ended(timed_child);

    assert!(fs::read_to_string(format!("/proc/{stopped_child}/stat")).unwrap().contains(") S "));
    site.terminate();
    wait_ended(stopped_child);
}

#[test]
fn a_cancel_that_the_root_cannot_save_still_ends_the_action() {
    let root = Controller::root(&[]);
    let site = site(&root, "a");
    let file = site.scratch().join("child");
    let id = act(&root, &["hang", "-c", "a", "--queue"], &format!("{}\n", file.display())).ok();
    let child = child_in(&file);

    let _full = fail_store_writes(&root);
    root.cli(&["task", "cancel", &id]).fails(1, "may not be saved");
    wait_ended(child);
}
