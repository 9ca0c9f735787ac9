//! `cluster set --time-zone` and `--maintenance`.

use serde_json::{Value, json};

use crate::support::*;

fn set(root: &Controller, arguments: &str) -> Run {
    root.cli(&Vec::from_iter(["cluster", "set"].into_iter().chain(arguments.split(' '))))
}

#[test]
fn any_cluster_has_a_time_zone_and_maintenance_which_silences_it_until_it_ends() {
    let mut root = Controller::root(&[]);
    root.json(&["cluster", "import", "cloud", "--kube-config", Lab::shared(0).kubeconfig()]);
    root.join("shop", &root, &[]).kill();
    root.wait_offline("shop");
    let is_down = |root: &Controller| root.metric("cluster_down{cluster=\"shop\"") == 1.0;
    assert!(is_down(&root));
    for (arguments, text) in [
        ("shop --time-zone Mars/Olympus", "give an IANA name"),
        ("shop --time-zone +02:00", "give an IANA name"),
        ("shop --time-zone Etc/Unknown", "give an IANA name"),
        ("shop --time-zone UTC --unset time-zone", "both set and unset"),
        ("shop --maintenance soon", "is not a duration"),
        ("shop --maintenance 0s", "end it with off"),
        ("shop --maintenance 2y", "at most 366d"),
        ("shop --time-zone UTC --reason why", "--maintenance"),
        ("shop --maintenance off --reason why", "give its duration"),
        (&format!("shop --maintenance 1h --reason {}", "x".repeat(201)), "shorten it"),
    ] {
        set(&root, arguments).fails(2, text);
    }

    set(&root, "-c shop,cloud,root --time-zone europe/berlin").ok();
    root.cli(&["cluster", "set", "--all", "--maintenance", "2h", "--reason", "new\u{1b}[2J tills"]).ok();
    assert!(root.cli(&["audit"]).ok().contains("--maintenance 2h --reason new"));
    root.restart();
    root.wait_ready();
    for name in ["shop", "cloud"] {
        let cluster = root.json(&["cluster", "get", name]);
        let zone = json!({"value": "Europe/Berlin", "taken": true, "error": null});
        assert_eq!(cluster["settings"], json!({"time-zone": zone}));
        let until = humantime::parse_rfc3339(cluster["maintenance"]["until"].as_str().unwrap()).unwrap();
        assert!((7000..=7200).contains(&until.duration_since(std::time::SystemTime::now()).unwrap().as_secs()));
        for shown in [root.cli(&["cluster", "get", name]).ok(), root.cli(&["cluster", "list", "-c", name]).ok()] {
            assert!(shown.contains("in maintenance until") && shown.contains("tills") && !shown.contains('\u{1b}'));
        }
    }
    assert!(!is_down(&root));
    assert_eq!(
        ["maintenance", "offline"].map(|it| root.metric(&format!("cluster_states{{state=\"{it}\""))),
        [2.0, 0.0]
    );

    let cloud = root.json(&["cluster", "set", "cloud", "--maintenance", "off", "--unset", "time-zone"]);
    assert_eq!([cloud.get("maintenance"), cloud.get("settings")], [Some(&Value::Null), Some(&json!({}))]);
    set(&root, "shop --maintenance 1s").ok();
    root.wait_cluster("shop", "out of maintenance", |shop| shop["maintenance"].is_null());
    assert!(is_down(&root));
}
