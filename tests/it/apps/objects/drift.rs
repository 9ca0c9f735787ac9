//! Hand edits are found and undone, and what controllers do is not.

use super::*;

const CONTAINER: &str = ".spec.template.spec.containers[name=main]";

fn till() -> Value {
    let mut till = workload("Deployment", "till", "sleep 9999");
    let container = &mut till["spec"]["template"]["spec"]["containers"][0];
    // The server writes both quantities in another way.
    container["resources"] = json!({"requests": {"cpu": 0.001, "memory": "1024Ki"}});
    container["env"] = json!([{"name": "MODE", "value": "real"}, {"name": "EMPTY", "value": ""}]);
    with(till, json!({"spec": {"replicas": 1}}))
}

fn autoscaler(target: &str) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": target});
    let name = target["name"].as_str().unwrap();
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3});
    object("autoscaling/v2", "HorizontalPodAutoscaler", name, json!({"spec": spec}))
}

/// Each as `OBJECT FIELD MANAGER`, in order.
fn found(row: &Value, repaired: bool) -> Vec<String> {
    let drift = row["drift"].as_array().unwrap().iter().filter(|it| it["repaired"] == repaired);
    let mut found = Vec::from_iter(
        drift.map(|it| ["object", "field", "manager"].map(|key| it[key].as_str().unwrap_or("-")).join(" ")),
    );
    found.sort();
    found
}

#[test]
fn hand_edits_are_repaired_with_the_root_down_and_controllers_are_left_alone() {
    let shop = Shop::new(Lab::shared_node(), "drift");
    let scaled = with(workload("Deployment", "scaled", "sleep 9999"), json!({"spec": {"replicas": 1}}));
    let service = object("v1", "Service", "till", json!({"spec": {"ports": [{"port": 80}]}}));
    let tunable = annotated(config("tunable", "1"), json!({"clustercontroller/ignore": "/data/key, /data/more"}));
    let mut objects = vec![till(), scaled, autoscaler("scaled"), service, tunable];
    // As KEDA does, something scales this one to zero through an autoscaler that it has made.
    objects.push(with(workload("Deployment", "idle", "sleep 9999"), json!({"spec": {"replicas": 1}})));
    objects.extend(["deleted", "emptied", "operated", "unlabelled"].map(|name| config(name, "1")));
    shop.apply("till", &objects);
    eventually("the autoscaler", || shop.get("deployment/scaled")["spec"]["replicas"] == 2);
    let spec = shop.get("deployment/till")["spec"].take();

    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "till", "uid": shop.uid("service/till")});
    let made = json!({"metadata": {"namespace": "drift", "ownerReferences": [owner]}, "spec": {"minReplicas": 1}});
    shop.lab.apply(&with(autoscaler("idle"), made).to_string());

    shop.root.kill();
    for edit in [
        "set image deployment/till main=localhost/pause:lab",
        "set env deployment/till DEBUG=1",
        "scale deployment/till --replicas=0",
        "scale deployment/idle --replicas=0",
        "label deployment/till by=hand",
        "annotate deployment/till --field-manager=some-operator seen=yes",
        "rollout restart deployment/scaled",
        r#"patch service/till --type=json -p [{"op":"replace","path":"/spec/ports/0/port","value":81}]"#,
        r#"patch configmap/tunable -p {"data":{"key":"2","more":"2"}}"#,
        r#"patch configmap/emptied -p {"data":null}"#,
        r#"patch configmap/operated --field-manager=some-operator -p {"data":{"key":"2"}}"#,
        "label configmap/unlabelled clustercontroller/app-",
        "delete configmap/deleted",
    ] {
        shop.kubectl(edit).ok();
    }
    let restarted = shop.get("deployment/scaled")["spec"].take();
    eventually("the repairs", || {
        let (till, configs) = (shop.get("deployment/till"), shop.get("configmaps -l clustercontroller/app=till"));
        let values = Vec::from_iter(configs["items"].as_array().unwrap().iter().map(|it| it["data"]["key"].as_str()));
        let is_repaired = till["spec"] == spec
            && till["metadata"]["labels"]["by"].is_null()
            && values == ["1", "1", "2", "2", "1"].map(Some)
            && shop.kubectl("get service/till -o jsonpath={.spec.ports[*].port}").ok() == "80";
        is_repaired.then_some(()).ok_or(format!("{values:?} {till}"))
    });
    assert_eq!(shop.get("deployment/till")["metadata"]["annotations"]["seen"], "yes");

    // Another repair shows that a whole inspection has passed, in which nothing else was written.
    let written = "get deployments,services,configmaps --show-managed-fields -o \
                   jsonpath={.items[?(@.metadata.name!=\"deleted\")]\
                   .metadata.managedFields[?(@.operation==\"Apply\")]}";
    let (before, repairs) = (shop.kubectl(written).ok(), || shop.site.log().matches("repaired drift").count());
    shop.kubectl("delete configmap/deleted").ok();
    eventually("the second repair", || !shop.get("configmap/deleted").is_null());
    eventually("its log line", || shop.site.log().matches("ConfigMap drift/deleted").count() == 2);
    assert_eq!(shop.kubectl(written).ok(), before);
    assert_eq!(repairs(), 9, "{}", shop.site.log());
    assert_eq!(shop.get("deployment/scaled")["spec"], restarted);
    assert_eq!(shop.get("deployment/idle")["spec"]["replicas"], 0);
    assert_eq!(shop.get("configmap/tunable")["data"], json!({"key": "2", "more": "2"}));
}

#[test]
fn drift_is_reported_with_its_field_and_manager() {
    let shop = Shop::new(Lab::shared_node(), "reported");
    let objects = [till(), config("deleted", "1"), config("operated", "1")];
    shop.apply_with("till", &objects, "--drift report").ok();
    // A variable from elsewhere clashes with the app's value, so the server cannot even say what an apply would do.
    let clash = json!({"name": "MODE", "value": null, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    shop.apply_with("clash", &[with(till(), json!({"metadata": {"name": "clash"}, "spec": {"replicas": 0}}))], "").ok();
    let clash = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "env": [clash]}]}}}});
    for edit in [
        &format!("patch deployment/clash -p {clash}"),
        "set env deployment/till DEBUG=1 MODE=test",
        "scale deployment/till --replicas=2",
        r#"patch configmap/operated --field-manager=some-operator -p {"data":{"key":"2"}}"#,
        "delete configmap/deleted",
    ] {
        shop.kubectl(edit).ok();
    }
    let expected = [
        "ConfigMap reported/deleted - -".to_owned(),
        "ConfigMap reported/operated .data.key some-operator".to_owned(),
        "Deployment reported/till .spec.replicas kubectl".to_owned(),
        format!("Deployment reported/till {CONTAINER}.env[name=DEBUG] kubectl-set"),
        format!("Deployment reported/till {CONTAINER}.env[name=MODE].value kubectl-set"),
    ];
    shop.wait_status("till", "the drift", |row| row["state"] == "drifted" && found(row, false) == expected);
    assert!(shop.get("configmap/deleted").is_null() && shop.get("deployment/till")["spec"]["replicas"] == 2);

    let row = shop.wait_status("clash", "the repair", |row| !found(row, true).is_empty());
    assert!(found(&row, true)[0].contains(".env[name=MODE].valueFrom"), "{row}");
    let env = shop.get("deployment/clash")["spec"]["template"]["spec"]["containers"][0]["env"].take();
    assert_eq!(env[0], json!({"name": "MODE", "value": "real"}));
}

#[test]
fn a_new_revision_keeps_an_autoscalers_replicas_and_ignored_fields() {
    let shop = Shop::new(Lab::shared_node(), "scaling");
    let sized = |name, replicas: Value| {
        with(workload("Deployment", name, "sleep 9999"), json!({"spec": {"replicas": replicas}}))
    };
    let replicas =
        || ["scaled", "handed-over"].map(|it| shop.get(&format!("deployment/{it}"))["spec"]["replicas"].take());
    let tunable = |value| annotated(config("tunable", value), json!({"clustercontroller/ignore": "/data/key"}));
    shop.apply(
        "till",
        &[sized("scaled", 1.into()), autoscaler("scaled"), sized("handed-over", 2.into()), tunable("1")],
    );
    eventually("the autoscaler", || replicas() == [2, 2]);
    let generations = || shop.kubectl("get deployments -o jsonpath={.items[*].metadata.generation}").ok();
    let before = generations();

    // Only the app has ever set the replicas that it now leaves out.
    let handed_over = sized("handed-over", Value::Null);
    shop.apply(
        "till",
        &[sized("scaled", 1.into()), autoscaler("scaled"), handed_over, autoscaler("handed-over"), tunable("2")],
    );
    assert_eq!(generations(), before);
    assert_eq!(shop.get("configmap/tunable")["data"]["key"], "1");

    shop.apply("till", &[sized("scaled", 0.into()), autoscaler("scaled"), sized("handed-over", 1.into())]);
    assert_eq!(replicas()[0], 0);
    eventually("the replicas of the app", || replicas() == [0, 1]);
}
