//! `--wait`, and the options that an app keeps.

use serde_json::json;

use super::{Shop, config_map};
use crate::support::*;

#[test]
fn waiting_outlasts_a_pause_and_a_restart_and_ends_for_a_successor_or_an_offline_site() {
    let mut shop = Shop::start();
    let apply = |shop: &Shop, data: &str, options: &str| {
        shop.write("app.yaml", config_map("m", data));
        Process::spawn(&mut shop.command(&format!("apply waited -f app.yaml --wait -o json {options}")))
    };
    let first = apply(&shop, "{a: one}", "-c shop -n waited --soak 1h --manual --window 00:00-24:00");
    first.wait_for_log("wave 1 of 1: 1 healthy");
    shop.app("status waited --wait --timeout 100ms").fails(1, "stopped waiting");
    let second = apply(&shop, "{a: two}", "--manual=false --window always");
    first.finish().fails(1, "revision 2 by admin has taken over");

    second.wait_for_log("wave 1 of 1: 1 healthy");
    shop.app("pause waited").ok();
    second.wait_for_log("admin has paused it");
    shop.root.kill();
    second.wait_for_log("waiting for the root");
    shop.root.start();
    shop.root.wait_ready();
    shop.root.wait_online("shop");
    shop.app("resume waited").ok();
    shop.app("promote waited").ok();
    let ended = second.finish();
    assert_eq!((ended.code, ended.stderr.matches("has paused it").count()), (0, 1), "{ended:?}");
    let status = ended.json();
    assert_eq!((&status["state"], &status["clusters"][0]["revision"]), (&json!("complete"), &json!(2)));
    assert_eq!((&status["rollout"]["manual"], &status["rollout"]["windows"]), (&json!(false), &json!([])));

    assert!(shop.app("rollback waited --to 1 --wait").ok().starts_with("waited: revision 1, complete"));
    assert_eq!(shop.object("waited", "configmap/m")["data"]["a"], "one");

    shop.app("delete waited").fails(1, "at shop; add --yes");
    shop.site.kill();
    shop.root.wait_offline("shop");
    shop.app("delete waited --yes --wait").fails(0, "on their return");
    shop.site.start();
    eventually("the app to be gone", || shop.app("list -o json").json() == json!([]));
}

#[test]
fn a_root_of_the_first_release_is_said_to_have_no_apps() {
    let root = Controller::new("root").released().started();
    root.wait_ready();
    for words in ["list", "status a", "apply a --all -f -"] {
        let mut command = binary();
        command.arg("app").args(words.split(' ')).arg("--data-dir").arg(root.data_dir());
        run(&mut command).fails(1, "a root of release 0.1 does not have this command");
    }
}
