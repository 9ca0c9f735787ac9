//! A revision that cannot be applied changes nothing, and says why.

use super::*;

#[test]
fn a_refused_revision_changes_nothing_and_only_an_immutable_field_leads_to_a_deletion() {
    let shop = Shop::new(Lab::shared(0), "refusals");
    let frozen = |value| with(config("frozen", value), json!({"immutable": true}));
    let renewable = |value| annotated(frozen(value), json!({"clustercontroller/recreate": "true"}));
    let odd = "\u{7f}\u{85}\u{2028}\u{1f600}";
    shop.apply("till", &[config("first", odd), frozen("1")]);
    assert_eq!(shop.get("configmap/first")["data"]["key"], odd);
    let before = shop.get("configmaps");

    let quantity = json!({"spec": {"hard": {"pods": "many"}}});
    for (bad, texts) in [
        (object("v1", "ConfigMap", "typo", json!({"dta": {}})), &["ConfigMap refusals/typo", ".dta"][..]),
        (object("v1", "ResourceQuota", "quota", quantity), &["ResourceQuota refusals/quota", "quantities"]),
        (object("v1", "Service", "portless", json!({})), &["Service refusals/portless", "spec.ports"]),
        (object("example.com/v1", "Gadget", "g", json!({})), &["no kind Gadget in example.com/v1"]),
        (config("first${vars.none:-}", "again"), &["the same object as ConfigMap first"]),
        (frozen("2"), &["data cannot be changed", "clustercontroller/recreate"]),
        (with(renewable("2"), json!({"data": {"bad key": ""}})), &["ConfigMap refusals/frozen", "bad key"]),
    ] {
        shop.refuses("till", &[config("first", "2"), config("new", ""), bad], texts);
        shop.wait_status("till", "the first revision", |row| row["revision"] == 1);
        assert_eq!(shop.get("configmaps"), before, "{texts:?}");
    }

    let old = shop.uid("configmap/frozen");
    shop.apply("till", &[renewable("2")]);
    assert_ne!(shop.uid("configmap/frozen"), old);
    assert_eq!(shop.get("configmap/frozen")["data"]["key"], "2");
}

#[test]
fn an_operators_app_has_the_operators_rights() {
    let shop = Shop::new(Lab::shared(0), "operated");
    let credentials = shop.root.scratch().join("ada");
    std::fs::write(&credentials, shop.root.cli(&["user", "add", "ada", "--role", "operator"]).ok()).unwrap();
    let as_ada = format!("--credentials {}", credentials.display());
    shop.kubectl("create namespace operated").ok();
    let refused = shop.apply_with("till", &[config("a", "1")], &as_ada);
    assert_failed(&refused, &["clustercontroller:ada", "configmaps", "config/rbac.yaml"]);

    shop.kubectl("create role ada --verb=* --resource=configmaps,namespaces,roles,rolebindings").ok();
    shop.kubectl("create rolebinding ada --role=ada --user=clustercontroller:ada").ok();
    eventually("the right", || shop.kubectl("auth can-i --as=clustercontroller:ada patch configmaps").success());
    // The binding comes first in the source, and its role does not exist during the dry run.
    const RBAC: &str = "rbac.authorization.k8s.io/v1";
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]});
    let binding = json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"}});
    let objects = [object(RBAC, "RoleBinding", "reader", binding), object(RBAC, "Role", "reader", role)];
    shop.apply_with("till", &objects, &as_ada).ok();
    assert_eq!(shop.get("rolebinding/reader")["metadata"]["labels"]["clustercontroller/app"], "till");
}

#[test]
fn an_old_api_server_takes_apps() {
    let lab = Lab::version("1.17.5");
    let shop = Shop::new(&lab, "old");
    shop.apply("till", &[with(config("a", "1"), json!({"data": {"gone": ""}})), config("b", "1")]);
    shop.refuses("till", &[object("v1", "ConfigMap", "a", json!({"dta": {}}))], &["dta"]);
    shop.apply("till", &[config("a", "2")]);
    assert_eq!((&shop.get("configmap/a")["data"], shop.get("configmap/b")), (&json!({"key": "2"}), Value::Null));
    shop.kubectl(r#"patch configmap/a -p {"data":{"key":"3","added":""}}"#).ok();
    eventually("the repair", || shop.get("configmap/a")["data"] == json!({"key": "2"}));
}
