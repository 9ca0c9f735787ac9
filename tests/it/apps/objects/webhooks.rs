//! Apps that bring their own admission webhooks.

use std::{
    io::{BufReader, Write},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use super::*;

/// A webhook that sets a widget's `size`, rewrites its `colour`, and stamps it anew each time. Also its `clientConfig`.
fn mutating_webhook() -> (Server, Value) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key);
    let tls = Arc::new(tls.unwrap());
    let server = Server::start(move |socket| {
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket));
        let review: Value = serde_json::from_slice(&read_request(&mut stream)?.body)?;
        let set = |name, value: Value| json!({"op": "add", "path": format!("/spec/{name}"), "value": value});
        let patch = json!([set("size", 1.into()), set("colour", "RED".into()), set("stamp", fastrand::u16(..).into())]);
        let patch = BASE64_STANDARD.encode(patch.to_string());
        let response =
            json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        let body =
            json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}).to_string();
        let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json";
        write!(stream.get_mut(), "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    });
    let client = json!({"url": format!("https://{server}/"), "caBundle": BASE64_STANDARD.encode(issued.cert.pem())});
    (server, client)
}

fn configuration(kind: &str, client: Value, group: &str, resource: &str) -> Value {
    let operations = ["CREATE", "UPDATE"];
    let webhook = json!({
        "name": "a.webhooks.test", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "webhooks"}},
        "rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": operations}],
    });
    object("admissionregistration.k8s.io/v1", kind, "webhooks-test", json!({"webhooks": [webhook]}))
}

#[test]
fn an_apps_own_webhooks_neither_block_it_nor_look_like_drift() {
    let shop = Shop::new(Lab::shared(0), "webhooks");
    let (_server, client) = mutating_webhook();
    let fields = json!({"size": {"type": "integer"}, "stamp": {"type": "integer"}, "colour": {"type": "string"}});
    let objects = |value| {
        vec![
            configuration("MutatingWebhookConfiguration", client.clone(), "webhooks.test", "widgets"),
            object("webhooks.test/v1", "Widget", "w", json!({"spec": {"colour": "red"}})),
            definition("webhooks.test", &["v1"], json!({"required": ["size"], "properties": fields})),
            config("a", value),
        ]
    };
    shop.apply("till", &objects("1"));
    let widget = shop.get("widgets.webhooks.test/w");
    assert_eq!(widget["spec"]["colour"], "RED");
    shop.kubectl("delete configmap/a").ok();
    let row = shop.wait_status("till", "a repair", |row| row["drift"] != json!([]));
    assert_eq!(
        row["drift"],
        json!([{"object": "ConfigMap webhooks/a", "field": null, "manager": null, "repaired": true}])
    );
    assert_eq!(shop.get("widgets.webhooks.test/w"), widget);

    // This revision never becomes healthy, and its dead webhook refuses every ConfigMap, also those of the way back.
    let nobody = Port::claim();
    let dead = json!({"url": format!("https://{nobody}/")});
    let dead = configuration("ValidatingWebhookConfiguration", dead, "", "configmaps");
    let broken = [objects("2"), vec![dead, workload("Deployment", "server", "")]].concat();
    assert_failed(&shop.apply_with("till", &broken, "--deadline 8s"), &["Deployment webhooks/server"]);
    eventually("the way back", || shop.get("configmap/a")["data"]["key"] == "1");
    assert!(shop.get("validatingwebhookconfiguration/webhooks-test").is_null());
}
