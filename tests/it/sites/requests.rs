//! Requests through a relay to real API servers.

use serde_json::{Value, json};

use super::tools::*;
use crate::support::*;

fn body(result: &Value) -> Value {
    serde_json::from_str(result["body"].as_str().unwrap()).unwrap()
}

#[test]
fn a_request_changes_only_the_site_that_it_names() {
    let (one, ten) = (Lab::shared(0), Lab::shared(1));
    let root = Controller::root(&[]);
    let relay = root.join_relay("relay", &root, &[]);
    let _c1 = root.join("c1", &relay, &["-k", one.kubeconfig()]);
    let _c10 = root.join("c10", &relay, &["-k", ten.kubeconfig()]);

    let (all, it) = ("/api/v1/namespaces/default/configmaps", "/api/v1/namespaces/default/configmaps/only-c1");
    let send = |method: &str, uri: &str, text: &str, code: u16| {
        let results = root.request(&["-c", "c1", "-X", method, "--body", &write(root.scratch(), "body", text), uri]);
        assert_eq!(results.len(), 1, "{results:?}");
        assert_eq!((&results[0]["cluster"], &results[0]["code"]), (&json!("c1"), &json!(code)), "{results:?}");
        body(&results[0])
    };
    let data =
        |lab: &Lab| lab.kubectl(&["get", "configmap", "only-c1", "--ignore-not-found", "-o=jsonpath={.data}"]).ok();
    let only_c1_has = |expected: &str| assert_eq!((data(one).as_str(), data(ten).as_str()), (expected, ""));

    send("POST", all, r#"{"metadata": {"name": "only-c1"}, "data": {"a": "1"}}"#, 201);
    only_c1_has(r#"{"a":"1"}"#);
    assert_eq!(send("GET", it, "", 200)["data"], json!({"a": "1"}));
    send("PATCH", it, r#"{"data": {"b": "2"}}"#, 200);
    send("PATCH", it, "\n [{\"op\": \"remove\", \"path\": \"/data/a\"}]", 200);
    only_c1_has(r#"{"b":"2"}"#);

    // A content type that is given wins, and a body that Windows saved reads like any other.
    let yaml = write(root.scratch(), "apply", "apiVersion: v1\nkind: ConfigMap\ndata: {c: '3'}\n");
    let apply = ["-X", "PATCH", "-H", "Content-Type: application/apply-patch+yaml", "--body", &yaml];
    root.cli(&[&["request", "-c", "c1"], &apply[..], &[&format!("{it}?fieldManager=test")]].concat()).ok();
    send("PATCH", it, "\u{feff}[{\"op\": \"remove\", \"path\": \"/data/b\"}]\r\n", 200);
    only_c1_has(r#"{"c":"3"}"#);

    let codes: Vec<_> = root.request(&["-c", "c1,c10", it]).iter().map(|result| result["code"].clone()).collect();
    assert_eq!(codes, [200, 404]);
    let results = root.request(&["-c", "c*", "/api/v1/namespaces/kube-system"]);
    let uid = |lab: &Lab| lab.kubectl(&["get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}"]).ok();
    let uids: Vec<_> = results.iter().map(|result| body(result)["metadata"]["uid"].clone()).collect();
    assert_eq!(uids, [uid(one), uid(ten)]);

    // Larger than one message, both ways.
    let large = "x".repeat(900_000);
    assert_eq!(send("PATCH", it, &json!({"data": {"large": large}}).to_string(), 200)["data"]["large"], large);
    send("DELETE", it, "", 200);
    only_c1_has("");
}

#[test]
fn a_site_starts_without_its_api_server_and_says_what_it_waits_for() {
    let lab = Lab::shared(0);
    let tap = Tap::start(lab.address());
    tap.refuse();
    let tree = Tree::start(&["-k", &lab.kubeconfig_via(&tap)]);
    let status = || body(&tree.request(&["-d", "status", "/"]));
    let state_is =
        |state: &str| eventually(state, || Some(status()).filter(|status| status["kubernetes"]["state"] == state));

    assert_holds(tree.site.wait_for_log("waiting for the Kubernetes API"), &tap.to_string());
    assert_holds(&state_is("waiting")["kubernetes"]["error"], "cannot reach the Kubernetes API");
    let refused = tree.request(&["-X", "DELETE", "/api/v1/namespaces/default/configmaps/absent"]);
    assert_eq!((&refused["outcome"], &refused["code"]), (&json!("not-sent"), &json!(502)), "{refused}");

    tap.resume();
    let ready = state_is("ready");
    assert_holds(&ready["kubernetes"]["version"], "v1.");
    assert_eq!((&ready["name"], &ready["path"]), (&json!(SITE), &json!(["root", "relay", SITE])));
    assert_eq!((&ready["version"], ready["uptimeSeconds"].is_u64()), (&json!(env!("CARGO_PKG_VERSION")), true));

    tap.pause();
    let hung = tree.request(&["--timeout", "300ms", "/version"]);
    assert_eq!((&hung["outcome"], &hung["code"]), (&json!("unknown"), &json!(504)), "{hung}");
    assert_eq!(status()["name"], SITE);
}
