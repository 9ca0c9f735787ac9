//! The pages of apps, with a real root, sites and API servers behind them. Each step starts where the last one ended.

use std::fs;

use serde_json::json;

use super::browser::Browser;
use crate::{fleet::curl::Credentials, support::*};

const APP: &str = "page-till";
const MARKUP: &str = "<img src=x>";
const BUTTONS: &str = ".title button";
const ROWS: &str = "#clusters tbody tr";
const PAUSE_RESUME: &str = "[data-key=pause-resume]";

/// `shop-1` and `shop-2` each have an API server. `shop-3` is offline.
struct Shops {
    page: Browser,
    root: Controller,
    sites: [Controller; 2],
}

impl Shops {
    fn start() -> Self {
        let root = Controller::root(&[]);
        let join = |name, lab| root.join(name, &root, &["-k", Lab::shared(lab).kubeconfig(), "--inventory", "none"]);
        let sites = [join("shop-1", 0), join("shop-2", 1)];
        join("shop-3", 1).kill();
        root.wait_offline("shop-3");
        let page = Browser::start();
        page.open(&root.cli(&["ui"]).ok());
        page.sees("#account", "Live");
        Self { page, root, sites }
    }

    /// The API server refuses a `key` that is not a file's name, and quotes it.
    fn apply(&self, key: &str, options: &str) {
        let object =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": APP }, "data": { key: "1" } });
        let file = self.root.scratch().join("till.json");
        fs::write(&file, object.to_string()).unwrap();
        let command = ["app", "apply", APP, "-c", "shop-*", "-f", file.to_str().unwrap()];
        self.root.cli(&Vec::from_iter(command.into_iter().chain(options.split_whitespace()))).ok();
    }

    fn focused(&self) -> String {
        self.page.texts(":focus").concat()
    }
}

#[test]
fn an_operator_follows_and_steers_rollouts_and_a_viewer_only_looks() {
    let mut shops = Shops::start();
    a_rollout_is_followed_paused_and_promoted(&shops);
    a_failure_comes_first_with_its_cause(&shops);
    an_outdated_dialog_changes_nothing(&shops);
    the_history_rolls_back(&shops);
    drift_names_its_field_and_manager(&shops);
    resuming_after_a_restore_asks_twice(&mut shops);
    a_viewer_has_no_buttons_and_polling_leaves_no_audit_entries(&shops);
}

fn a_rollout_is_followed_paused_and_promoted(shops: &Shops) {
    let page = &shops.page;
    page.go("apps");
    page.sees("main", "No apps yet");
    shops.apply("first", "--wave 1 --soak 1h --drift report");
    page.sees("tbody tr", "page-till Progressing revision 1, wave 1 of 2");
    page.click("tbody a");
    page.sees(".waves [aria-current]", "Wave 1 1 cluster Progressing 1 healthy It must stay healthy for 1h.");
    page.sees(".waves li", "Wave 2 2 clusters Not started 1 deferred 1 waiting");
    page.lists(BUTTONS, &["Pause", "Promote"]);
    page.review_widths("app-progressing");

    page.click("[data-key=waiting]");
    page.lists("#clusters tbody a", &["shop-2"]);
    page.click("[data-key=all]");
    page.press("/P-3");
    page.lists("#clusters tbody a", &["shop-3"]);
    page.sees(ROWS, "Deferred none 2 Offline");

    page.go(&format!("apps/{APP}"));
    page.confirm(PAUSE_RESUME, "No further cluster starts it");
    page.lists(BUTTONS, &["Resume", "Promote"]);
    assert_eq!(shops.focused(), "Resume");
    page.sees(".notice.warn", "admin has paused it; app resume goes on");
    page.confirm(PAUSE_RESUME, "It goes on from wave 1 of 2");
    page.sees(".title", "Progressing");
    page.confirm("[data-key=promote]", "takes revision 1 to 2 more clusters");
    page.sees(".waves [aria-current]", "Wave 2 2 clusters Progressing 1 deferred 1 healthy");
    page.confirm("[data-key=promote]", "is complete at once");
    page.sees(".title", "Complete");
    page.sees("#rollout", "2 on revision 1");
    page.lists(BUTTONS, &[]);
}

fn a_failure_comes_first_with_its_cause(shops: &Shops) {
    let page = &shops.page;
    shops.root.cli(&["cluster", "set", "shop-1", "--maintenance", "1h", "--reason", MARKUP]).ok();
    shops.apply(MARKUP, "");
    page.go("");
    page.sees("#row-shop-1 .tag", "maintenance");
    page.sees(".concerns", "App page-till: revision 2 was rolled back in wave 1 of 2; 1 cluster failed.");
    page.sees(".title", "1 app needs attention");
    page.review_widths("fleet-apps");
    page.click(".concerns a");
    page.sees(&format!("{ROWS}:first-child"), "shop-2 Failed");
    page.sees(&format!("{ROWS}:first-child"), MARKUP);
    page.sees("#history tbody tr:first-child", "Revision 2 Rolled back");
    page.lacks("main img");
    page.review_widths("app-rolled-back");

    let started = || shops.root.json(&["app", "status", APP])["started"].take();
    let before = started();
    page.confirm(PAUSE_RESUME, "Try revision 2 again?");
    eventually("another try", || started() != before);
    page.go("apps");
    page.sees("tbody tr", "Rolled back revision 2, wave 1 of 2 1 failed");
    page.review_widths("apps");

    page.go("clusters/shop-1");
    page.sees(".notice", &format!("({MARKUP}). Rollouts defer it"));
    page.sees("#apps tbody tr", "page-till Healthy Revision 1 Rolled back");
    page.review_widths("cluster-apps");
    shops.root.cli(&["cluster", "set", "shop-1", "--maintenance", "off"]).ok();
    page.lacks(".stack > .notice, .title .tag");
    page.click("#apps a");
    page.lists("#clusters tbody a", &["shop-1"]);
}

fn an_outdated_dialog_changes_nothing(shops: &Shops) {
    let page = &shops.page;
    shops.apply("third", "");
    page.go(&format!("apps/{APP}"));
    page.sees(".waves [aria-current]", "Wave 1 1 cluster Progressing 1 healthy");
    page.click("[data-key=promote]");
    page.sees("dialog[open]", "Pass wave 1 of 2 now?");
    shops.root.cli(&["app", "promote", APP]).ok();
    page.sees("dialog[open]", "The rollout has changed since you opened this");
    assert_eq!(shops.focused(), "Close");
    page.review_widths("app-dialog");
    page.click("[data-key=confirm]");
    page.sees("dialog[open]", "Pass wave 1");
    page.press("<Escape>");
    eventually("the focus to return", || shops.focused() == "Promote");
    page.sees("#rollout", "2 on revision 3");
    assert_eq!(shops.root.json(&["app", "status", APP])["state"], "progressing");
}

fn the_history_rolls_back(shops: &Shops) {
    let page = &shops.page;
    page.click("[data-key=rollback]");
    page.sees("dialog[open]", "Roll page-till back to revision 1? 2 clusters go back to it at once");
    page.press("<Escape>");
    page.confirm("[data-key=rollback-to-1]", "back to revision 1?");
    page.sees("#rollout", "2 on revision 1");
    page.sees(".title", "Complete");
    for lab in [0, 1].map(Lab::shared) {
        let object = lab.kubectl(&["-n", "default", "get", "configmap", APP, "-o", "json"]).json();
        assert_eq!(object["data"], json!({ "first": "1" }));
    }
    page.review("app-history");
}

fn drift_names_its_field_and_manager(shops: &Shops) {
    let patch = r#"{"data": {"first": "2"}}"#;
    Lab::shared(0).kubectl(&["-n", "default", "patch", "configmap", APP, "-p", patch]).ok();
    shops.page.sees(ROWS, "shop-1 Drifted");
    shops.page.sees(ROWS, ".data.first was changed by kubectl-patch. Not repaired.");
    shops.page.review_widths("app-drifted");
}

fn resuming_after_a_restore_asks_twice(shops: &mut Shops) {
    let backup = shops.root.scratch().join("backup").display().to_string();
    shops.root.cli(&["backup", &backup]).ok();
    shops.apply("fourth", "--wave 100% --soak 0s --wait");
    shops.root.terminate().ok();
    run(&mut shops.root.command(&["restore", &backup, "--force"])).ok();
    shops.root.start();
    ["shop-1", "shop-2"].into_iter().for_each(|name| drop(shops.root.wait_online(name)));

    let page = &shops.page;
    page.open("about:blank");
    page.open(&shops.root.cli(&["ui"]).ok());
    page.sees(".concerns", "is paused");
    page.click(".concerns a");
    page.sees(".notice", "restore");
    page.confirm(PAUSE_RESUME, "Resume the rollout of revision 1?");
    page.sees("dialog[open]", "comes from a backup: shop-");
    assert!(!page.texts("dialog").concat().contains("--yes"));
    page.review("app-restored");
    assert_eq!(shops.root.json(&["app", "status", APP])["state"], "paused");
    page.click("[data-key=confirm]");
    page.sees(".title", "Complete");
}

fn a_viewer_has_no_buttons_and_polling_leaves_no_audit_entries(shops: &Shops) {
    let (page, root) = (&shops.page, &shops.root);
    root.cli(&["cluster", "label", "shop-1", "team=a"]).ok();
    let vera = Credentials::user(root, &["vera", "--role", "viewer", "-l", "team=a"]);
    shops.apply("fifth", "--soak 1h");
    page.open(&vera.cli(&["ui"]).ok());
    page.sees("#account", "Live vera");
    page.go(&format!("apps/{APP}"));
    page.sees(".title", "Progressing");
    page.lists("#clusters tbody a", &["shop-1"]);
    page.lacks(".title button, #history button");

    shops.sites[0].kill();
    root.cli(&["app", "delete", APP, "--yes"]).ok();
    page.sees(".title", "Deleting");
    root.cli(&["cluster", "remove", "shop-1"]).ok();
    page.sees(".notice", "It has been deleted");
    page.lacks("main .card");
    let entries = root.json(&["audit", "--user", "vera"]);
    let of_apps = entries.as_array().unwrap().iter().filter(|it| it["action"].as_str().unwrap().starts_with("app."));
    assert_eq!(Vec::from_iter(of_apps.map(|entry| &entry["code"])), [404]);
    let calls = "performance.getEntriesByType('resource').map(it => it.name).filter(it => it.includes('till?'))";
    assert_eq!(page.eval(&format!("[...new Set({calls}.map(it => new URL(it).search))]")), json!(["?limit=26"]));
}
