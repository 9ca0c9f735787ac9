//! Whose an object is, and what pruning deletes.

use super::*;

fn owner(shop: &Shop, object: &str) -> Value {
    shop.uid(object);
    shop.get(object)["metadata"]["labels"]["clustercontroller/app"].clone()
}

#[test]
fn an_object_has_one_app_but_a_namespace_is_shared() {
    let shop = Shop::new(Lab::shared(0), "owners");
    let namespace = |label: &str| object("v1", "Namespace", "owners", json!({"metadata": {"labels": {label: "yes"}}}));
    shop.apply("first", &[config("a", "1")]);
    shop.apply("first", &[config("a", "1"), namespace("first")]);
    shop.apply("second", &[config("b", "1"), namespace("second")]);
    let labels = shop.get("namespace/owners")["metadata"]["labels"].take();
    assert!(labels["first"] == "yes" && labels["second"] == "yes", "{labels}");
    assert_failed(&shop.apply_with("second", &[config("a", "2")], "--adopt"), &["belongs to the app first"]);

    shop.lab
        .apply(&with(config("c", "0"), json!({"metadata": {"namespace": "owners"}, "data": {"old": ""}})).to_string());
    let adopted = shop.uid("configmap/c");
    shop.refuses("third", &[config("c", "1")], &["ConfigMap owners/c", "--adopt"]);
    shop.delete("third", &[]);
    assert_eq!(shop.get("configmap/c")["data"]["key"], "0");
    shop.apply_with("third", &[config("c", "1")], "--adopt").ok();
    assert_eq!((shop.uid("configmap/c"), &shop.get("configmap/c")["data"]), (adopted, &json!({"key": "1"})));

    shop.delete("third", &["--keep-objects"]);
    assert_eq!(owner(&shop, "configmap/c"), Value::Null);
    // The live object decides, and not the site's record.
    shop.kubectl("label configmap/b --overwrite clustercontroller/app=first").ok();
    shop.delete("second", &[]);
    assert_eq!(owner(&shop, "configmap/b"), "first");
    shop.delete("first", &[]);
    assert!(shop.get("configmap/a").is_null());
    assert_eq!(shop.get("namespace/owners")["status"]["phase"], "Active");
}

#[test]
fn pruning_spares_data_and_objects_that_have_only_moved() {
    let shop = Shop::new(Lab::shared_node(), "pruning");
    let schema = json!({"properties": {"size": {"type": "integer"}}});
    let crd = |versions| definition("pruning.test", versions, schema.clone());
    let widget = |version, name| object(&format!("pruning.test/{version}"), "Widget", name, json!({}));
    let class = json!({"provisioner": "pruning.test/none", "volumeBindingMode": "WaitForFirstConsumer"});
    let class = object("storage.k8s.io/v1", "StorageClass", "pruning", class);
    let claim = |name| {
        let resources = json!({"requests": {"storage": "1Mi"}});
        let spec = json!({"storageClassName": "pruning", "accessModes": ["ReadWriteOnce"], "resources": resources});
        object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
    };
    let secret = |keys| object("v1", "Secret", "keys", json!({"stringData": keys}));
    // Events are the one kind that today's servers have in two groups.
    let about = json!({"kind": "Pod", "name": "a", "namespace": "pruning"});
    let time = "2020-01-01T00:00:00.000000Z";
    let event = json!({"eventTime": time, "reportingInstance": "a", "action": "a", "reason": "a", "type": "Normal"});
    let old_event = with(event.clone(), json!({"involvedObject": about, "reportingComponent": "a.test/b"}));
    let new_event = with(event, json!({"regarding": about, "reportingController": "a.test/b"}));

    let first = [
        widget("v1", "moved"),
        widget("v1", "dropped"),
        crd(&["v1"]),
        class.clone(),
        claim("data"),
        annotated(claim("scratch"), json!({"clustercontroller/keep": "false"})),
        annotated(config("kept", ""), json!({"clustercontroller/keep": "true"})),
        annotated(config("kept-by-helm", ""), json!({"helm.sh/resource-policy": "keep"})),
        config("dropped", ""),
        secret(json!({"a": "1", "b": "2"})),
        object("v1", "Event", "moved", old_event),
    ];
    // The claims are healthy, although nothing has used them yet.
    shop.apply("till", &first);
    let staying = ["widgets.pruning.test/moved", "event/moved", "pvc/data", "configmap/kept", "configmap/kept-by-helm"];
    let uids = || staying.map(|it| shop.uid(it));
    let before = uids();

    let mut only_v2 = crd(&["v1", "v2"]);
    only_v2["spec"]["versions"][0]["served"] = false.into();
    let new_event = object("events.k8s.io/v1", "Event", "moved", new_event);
    shop.apply("till", &[widget("v2", "moved"), only_v2, class.clone(), secret(json!({"a": "1"})), new_event]);
    assert_eq!(shop.get("secret/keys")["data"], json!({"a": "MQ=="}));
    assert!(shop.get("configmap/dropped").is_null() && shop.get("widgets.v2.pruning.test/dropped").is_null());
    eventually("the scratch claim to go", || shop.get("pvc/scratch").is_null());
    shop.kubectl("api-resources").ok();
    assert_eq!(uids(), before);

    shop.delete("till", &[]);
    assert!(shop.get("widgets.v2.pruning.test/moved").is_null() && shop.get("storageclass/pruning").is_null());
    assert_eq!(owner(&shop, "crd/widgets.pruning.test"), Value::Null);
    // What an app has left behind is its own again without --adopt.
    shop.apply("till", &[class, claim("data")]);
    assert_eq!((shop.uid("pvc/data"), owner(&shop, "pvc/data")), (before[2].clone(), "till".into()));
}
