//! Health, as real controllers and pods give it.

use super::*;

fn script_of(shop: &Shop, object: &str) -> Value {
    shop.get(object)["spec"]["template"]["spec"]["containers"][0]["command"][2].take()
}

#[test]
fn a_crash_loop_stops_at_the_canary_which_goes_back_even_when_cut_off() {
    let shop = Shop::new(Lab::shared_node(), "canary");
    shop.root.cli(&["cluster", "label", "shop", "ring=canary"]).ok();
    let _other = shop.root.join("other", &shop.root, &["-k", shop.lab.kubeconfig()]);
    // The two sites share a lab, so each has a Deployment of its own name. There is no readiness probe.
    let apply = |script| {
        let file = shop.root.scratch().join("till.json");
        std::fs::write(&file, workload("Deployment", "till-${cluster.name}", script).to_string()).unwrap();
        let mut command = shop.root.operator(&["app", "apply", "till", "--all", "-n", "canary", "--wait", "-f"]);
        command.arg(file).args(["--wave", "ring=canary", "--soak", "0s", "--deadline"]);
        Process::spawn(command.arg(if script == "sleep 9999" { "2m" } else { "25s" }))
    };
    apply("sleep 9999").finish().ok();

    let cause = ["Deployment canary/till-shop: pod till-shop-", "exit code 3"];
    assert_failed(&apply("sleep 1; exit 3").finish(), &cause);
    shop.wait_status("till", "the way back", |row| row["revision"] == 1);
    assert_eq!(shop.root.json(&["app", "status", "till"])["state"], "rolled-back");
    eventually("the old template", || script_of(&shop, "deployment/till-shop") == "sleep 9999");

    let waiting = apply("exit 4");
    eventually("the apply", || script_of(&shop, "deployment/till-shop") == "exit 4");
    shop.link.refuse();
    eventually("the site's own way back", || script_of(&shop, "deployment/till-shop") == "sleep 9999");
    drop(waiting);
    shop.link.resume();
    eventually("the rollout's end", || shop.root.json(&["app", "status", "till"])["state"] == "rolled-back");
    assert_eq!(shop.get("deployment/till-other")["metadata"]["generation"], 1);
}

#[test]
fn each_kind_names_what_holds_it_up() {
    let shop = Shop::new(Lab::shared_node(), "causes");
    let in_pod = |spec| json!({"spec": {"template": {"spec": spec}}});
    let mut unpullable = workload("DaemonSet", "unpullable", "");
    // A port of this test's own, on which nothing listens.
    let registry = Port::claim();
    unpullable["spec"]["template"]["spec"]["containers"][0]["image"] = format!("{registry}/none:1").into();
    let homeless = with(workload("Deployment", "homeless", ""), in_pod(json!({"nodeSelector": {"no": "node"}})));
    let pod =
        object("v1", "Pod", "failed", json!({"spec": with(pod_spec("exit 5"), json!({"restartPolicy": "Never"}))}));
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": "NoLicence"}]}});
    let widget = object("causes.test/v1", "Widget", "w", json!({}));
    let cases = [
        ("unpullable", vec![unpullable], &["DaemonSet causes/unpullable: pod", "ImagePullBackOff"][..]),
        ("homeless", vec![homeless], &["Unschedulable", "node affinity/selector"]),
        ("running", vec![job("running", "sleep 9999")], &["Job causes/running: has not finished"]),
        ("job", vec![job("failed", "exit 6")], &["Job causes/failed", "BackoffLimitExceeded", "exit code 6"]),
        ("pod", vec![pod], &["Pod causes/failed", "exit code 5"]),
    ];
    let crd = definition("causes.test", &["v1"], json!({}));
    shop.apply_with("widget", &[crd, widget], "--drift off").ok();
    shop.kubectl(&format!("patch widgets.causes.test/w --type=merge -p {ready}")).ok();
    std::thread::scope(|scope| {
        for (app, objects, texts) in &cases {
            let shop = &shop;
            scope.spawn(move || assert_failed(&shop.apply_with(app, objects, "--deadline 25s"), texts));
        }
    });
    let row = shop.wait_status("widget", "the widget's condition", |row| row["state"] == "degraded");
    assert_eq!(row["error"], "Widget causes/w: is not ready: NoLicence");
}

#[test]
fn a_stuck_stateful_set_fails_and_its_broken_pod_does_not_block_the_way_back() {
    let shop = Shop::new(Lab::shared_node(), "stateful");
    let good = workload("StatefulSet", "db", "sleep 9999");
    shop.apply("db", std::slice::from_ref(&good));
    let stuck = with(good, json!({"spec": {"template": {"spec": {"nodeSelector": {"no": "node"}}}}}));
    let failed = shop.apply_with("db", &[stuck], "--deadline 15s");
    assert_failed(&failed, &["StatefulSet stateful/db: pod db-0: Unschedulable"]);
    eventually("the old pod", || shop.get("pod/db-0")["status"]["phase"] == "Running");
}

#[test]
fn a_job_runs_once_for_each_spec_even_if_its_ttl_removes_it() {
    let shop = Shop::new(Lab::shared_node(), "jobs");
    let runs = Service::echo();
    let report = |name| job(name, &format!("wget -qO- http://{runs}/{name}"));
    let brief = with(report("brief"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let seen = || {
        let mut seen = Vec::from_iter(runs.requests().into_iter().map(|request| request.uri));
        seen.sort();
        seen
    };
    shop.apply("till", &[brief.clone(), report("lasting"), config("a", "1")]);
    eventually("the TTL", || shop.get("job/brief").is_null());
    shop.kubectl("delete configmap/a").ok();
    eventually("a repair", || !shop.get("configmap/a").is_null());

    let changed = with(report("changed"), json!({"metadata": {"name": "lasting"}}));
    shop.apply("till", &[brief, changed]);
    assert_eq!(seen(), ["/brief", "/changed", "/lasting"]);
    assert!(shop.get("job/brief").is_null());
}
