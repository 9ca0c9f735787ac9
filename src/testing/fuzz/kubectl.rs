//! What the gateway makes of a plain cluster's objects and OpenAPI document, on behalf of kubectl.

use std::future::ready;

use bytes::Bytes;
use futures::FutureExt;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use serde_json::Value;

use super::{Parser, accepted, texts};
use crate::{
    admission::{Budget, Owner},
    message::payload::{Answer, Request},
    ote::gateway::kubectl,
};

const DOCUMENT: &str = r##"{
    "paths": {"/pods": {"patch": {"parameters": [{"name": "dryRun", "in": "query"}]}}},
    "definitions": {"io.k8s.api.Pod": {
        "x-kubernetes-group-version-kind": [{"group": "", "version": "v1", "kind": "Pod"}],
        "required": ["spec"],
        "properties": {
            "spec": {"$ref": "#/definitions/io.k8s.api.Pod"},
            "map": {"type": "object", "additionalProperties": {"additionalProperties": false}},
            "set": {"x-kubernetes-patch-strategy": "merge"},
            "list": {"x-kubernetes-patch-strategy": "merge", "x-kubernetes-patch-merge-key": "k", "items": {}}
        }
    }}
}"##;

/// Asks a cluster that has this document and this object, and that answers a patch with the patch.
fn call(method: &str, uri: &str, kind: &str, body: &[u8], document: &[u8], object: &[u8]) -> Option<Bytes> {
    let (headers, body) = (vec![("content-type".into(), kind.into())], Bytes::copy_from_slice(body));
    let request =
        Request { destination: "api".into(), method: method.into(), uri: uri.into(), headers, body, user: None };
    let ask = |request: Request| {
        let body = match (request.method.as_str(), request.uri.as_str()) {
            ("GET", "/openapi/v2") => Bytes::copy_from_slice(document),
            ("GET", _) => Bytes::copy_from_slice(object),
            _ => request.body,
        };
        ready(Ok(Answer { code: 200, headers: Vec::new(), body }))
    };
    let mut memory = Budget::bytes("JSON", 1 << 30).empty_permit(&Owner::FLEET);
    let answer = kubectl::call(request, "proto-openapi.spec.v2", &mut memory, &ask)
        .now_or_never()
        .expect("the cluster never waits");
    accepted(answer.map_err(|declined| declined.text)).map(|answer| answer.body)
}

/// An object, and on a second line a patch.
pub const PATCH: Parser = Parser {
    check: |input| {
        let Some((object, patch)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else { return };
        let patched = |kind| {
            let sent = call("PATCH", "/pod", kind, patch.as_bytes(), DOCUMENT.as_bytes(), object.as_bytes())?;
            let mut object: Value = serde_json::from_str(object).unwrap();
            json_patch::patch(&mut object, &serde_json::from_slice::<json_patch::Patch>(&sent).ok()?).ok()?;
            assert!(object["metadata"]["resourceVersion"].is_string(), "it could undo another's change");
            object["metadata"]["resourceVersion"].take();
            Some(object)
        };
        patched("application/strategic-merge-patch+json");
        if let Some(result) = patched("application/merge-patch+json") {
            let mut wanted: Value = serde_json::from_str(object).unwrap();
            json_patch::merge(&mut wanted, &serde_json::from_str(patch).unwrap());
            wanted["metadata"]["resourceVersion"].take();
            assert_eq!(result, wanted);
        }
    },
    seeds: || {
        let object = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"resourceVersion": "1"}, "a/~": 1, "spec":
            {"set": [1, 2], "list": [{"k": 1}, {"k": 2}, {"k": 3}], "map": {"a": {}}}}"#;
        let patches = [
            r#"{"a/~": null, "b": [null], "spec": {"map": {"$patch": "replace", "b": 1}, "$retainKeys": ["map"]}}"#,
            r#"{"spec": {"list": [{"k": 1, "$patch": "delete"}, {"k": 4}], "$setElementOrder/list": [{"k": 4}]}}"#,
            r#"{"metadata": {"resourceVersion": "0"}, "spec": {"set": [3], "$deleteFromPrimitiveList/set": [1]}}"#,
        ];
        patches.map(|patch| format!("{}\n{patch}", object.replace('\n', "")).into_bytes()).into()
    },
};

pub const OPENAPI: Parser = Parser {
    check: |input| {
        let mut message = call("GET", "/openapi/v2", "", b"", input, b"").unwrap_or_default();
        while !message.is_empty() {
            let (tag, kind) = decode_key(&mut message).unwrap();
            skip_field(kind, tag, &mut message, DecodeContext::default()).unwrap();
        }
    },
    seeds: || texts(&[DOCUMENT]),
};
