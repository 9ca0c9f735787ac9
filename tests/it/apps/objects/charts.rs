//! A chart with definitions, their objects and hooks.

use std::fs;

use super::*;

#[test]
fn a_chart_with_definitions_and_hooks_installs_and_upgrades() {
    let mut shop = Shop::new(Lab::shared_node(), "charts");
    let (runs, chart) = (Service::echo(), shop.root.scratch().join("chart"));
    let hook = |object, events, weight, policy| {
        annotated(
            object,
            json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight, "helm.sh/hook-delete-policy": policy}),
        )
    };
    let report = |name| {
        let job = job(name, &format!("wget -qO- http://{runs}/{name}-{{{{ .Values.step }}}} && {{{{ .Values.end }}}}"));
        with(job, json!({"spec": {"template": {"spec": {"serviceAccountName": "hooks"}}}}))
    };
    let (always, replace) = ("pre-install,pre-upgrade,post-install,post-upgrade", "before-hook-creation");
    let write = |fields: &[&str]| {
        let properties = Value::from_iter(fields.iter().map(|name| (*name, json!({"type": "string"}))));
        let spec = Value::from_iter(fields.iter().map(|name| (*name, "set")));
        let templates = [
            object("charts.test/v1", "Widget", "w", json!({"spec": spec})),
            config("settings", "{{ .Values.step }}"),
            hook(report("after"), "post-install,post-upgrade", "0", "hook-succeeded"),
            hook(report("migrate"), "pre-install,pre-upgrade", "10", replace),
            hook(report("prepare"), "pre-install", "9", replace),
            hook(object("v1", "ServiceAccount", "hooks", json!({})), always, "-1", "hook-succeeded"),
            hook(report("test"), "test", "0", replace),
        ];
        ["crds", "templates"].iter().for_each(|folder| fs::create_dir_all(chart.join(folder)).unwrap());
        fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: till, version: 1.0.0}").unwrap();
        let crd = definition("charts.test", &["v1"], json!({"properties": properties}));
        fs::write(chart.join("crds/widgets.yaml"), crd.to_string()).unwrap();
        for (index, template) in templates.iter().enumerate() {
            fs::write(chart.join(format!("templates/{index}.yaml")), template.to_string()).unwrap();
        }
    };
    let apply =
        |shop: &Shop, values| run(apply_chart(&shop.root, shop.lab, "shop", "charts", &chart).args(["--set", values]));
    let seen = || Vec::from_iter(runs.requests().into_iter().map(|request| request.uri)).concat();

    write(&["old"]);
    apply(&shop, "step=a,end=true").ok();
    assert_eq!(seen(), "/prepare-a/migrate-a/after-a");
    assert_eq!(shop.kubectl("get jobs -o name").ok(), "job.batch/migrate\njob.batch/prepare");
    assert!(shop.get("serviceaccount/hooks").is_null());

    // Only the new definition allows the new field.
    write(&["old", "new"]);
    apply(&shop, "step=b,end=true").ok();
    assert_eq!(seen(), "/prepare-a/migrate-a/after-a/migrate-b/after-b");
    assert_eq!(shop.get("widgets.charts.test/w")["spec"]["new"], "set");

    assert_failed(&apply(&shop, "step=c,end=false"), &["Job charts/migrate", "exit code 1"]);
    shop.wait_status("till", "the way back", |row| row["revision"] == 2 && row["note"].is_null());
    assert_eq!(shop.get("configmap/settings")["data"]["key"], "b");

    // Neither a repair nor the loss of the site's records runs a hook.
    shop.site.kill();
    fs::remove_dir_all(shop.site.data_dir().join("apps")).unwrap();
    shop.kubectl("delete job/prepare configmap/settings").ok();
    shop.site.start();
    eventually("a repair", || !shop.get("configmap/settings").is_null());
    shop.delete("till", &[]);
    assert_eq!(seen(), "/prepare-a/migrate-a/after-a/migrate-b/after-b/migrate-c");
    assert_eq!(shop.kubectl("get jobs,widgets.charts.test -o name").ok(), "");
}
