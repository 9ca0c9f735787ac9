//! What kubectl asks for and a plain link cannot carry, done with calls that it can.
//!
//! OTE-Stack takes every patch for a JSON patch. So for a merge patch, strategic or not, the object is read and patched
//! here, and the result is sent as a JSON patch that holds only if the object has not changed meanwhile.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    openapi::{self, Document},
    strategic,
    translate::unsupported_or,
};
use crate::{
    message::{
        payload::{Answer, NoAnswer, Request},
        stream::Declined,
    },
    text,
};

const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
/// After this many conflicts with other writers, the client gets the last one.
const PATCH_TRIES: usize = 5;

impl From<NoAnswer> for Declined {
    fn from(why: NoAnswer) -> Self {
        Self::new(why.status(), why.reason.to_string())
    }
}

/// `accept` is the client's header, which the request does not have.
pub async fn call<F: Future<Output = Result<Answer, NoAnswer>>>(
    request: Request,
    accept: &str,
    ask: &impl Fn(Request) -> F,
) -> Result<Answer, Declined> {
    let content_type = request.headers.iter().find(|(name, _)| name == "content-type");
    let content_type = content_type.and_then(|(_, value)| value.split(';').next()).unwrap_or_default().trim();
    match (request.method.as_str(), content_type) {
        ("GET", _) if path(&request) == openapi::PATH && accept.contains("proto-openapi.spec.v2") => {
            let headers = vec![("content-type".into(), "application/octet-stream".into())];
            Ok(Answer { code: 200, headers, body: document(&request, ask).await?.to_protobuf().into() })
        }
        ("PATCH", MERGE_PATCH | STRATEGIC_PATCH) => patch(&request, content_type == STRATEGIC_PATCH, ask).await,
        ("PATCH", "application/apply-patch+yaml") => {
            Err(unsupported_or("server-side apply", "apply without --server-side").into())
        }
        (_, "application/vnd.kubernetes.protobuf") if !request.body.is_empty() => {
            let remedy = "use an older kubectl, or `kubectl create ... --dry-run=client -o json | kubectl create -f -`";
            Err(unsupported_or("protobuf", remedy).into())
        }
        _ => Ok(ask(request).await?),
    }
}

fn path(request: &Request) -> &str {
    request.uri.split('?').next().unwrap_or_default()
}

fn get(uri: &str, like: &Request) -> Request {
    Request { method: "GET".into(), uri: uri.into(), headers: Vec::new(), body: Default::default(), ..like.clone() }
}

fn read<T: DeserializeOwned>(answer: &Answer, what: &str) -> Result<T, Declined> {
    let unreadable = |error| Declined::new(502, text::line(&format!("the cluster's {what} cannot be read: {error}")));
    serde_json::from_slice(&answer.body).map_err(unreadable)
}

async fn document<F: Future<Output = Result<Answer, NoAnswer>>>(
    like: &Request,
    ask: &impl Fn(Request) -> F,
) -> Result<Document, Declined> {
    match ask(get(openapi::PATH, like)).await? {
        answer @ Answer { code: 200, .. } => read(&answer, "OpenAPI document"),
        Answer { code, .. } => {
            let text = format!("the cluster answered {code} to GET {}; its controller needs that path", openapi::PATH);
            Err(Declined::new(if code >= 400 { code } else { 502 }, text))
        }
    }
}

async fn patch<F: Future<Output = Result<Answer, NoAnswer>>>(
    request: &Request,
    is_strategic: bool,
    ask: &impl Fn(Request) -> F,
) -> Result<Answer, Declined> {
    let bad = |fault: String| Declined::new(400, text::line(&format!("the patch cannot be applied: {fault}")));
    let patch = Value::Object(serde_json::from_slice(&request.body).map_err(|error| bad(error.to_string()))?);
    let document = if is_strategic { Some(document(request, ask).await?) } else { None };
    // A client that names a version wants to hear of a conflict.
    let mut tries = if patch["metadata"]["resourceVersion"].is_null() { PATCH_TRIES } else { 1 };
    loop {
        let answer = ask(get(path(request), request)).await?;
        if answer.code != 200 {
            return Ok(answer);
        }
        let old: Value = read(&answer, "object")?;
        let Some(version) = old["metadata"]["resourceVersion"].as_str() else {
            return Err(unsupported_or("merge patch for what has no resourceVersion", "send a JSON patch").into());
        };
        let mut new = old.clone();
        match &document {
            None => json_patch::merge(&mut new, &patch),
            Some(document) => {
                let custom =
                    || Declined::new(415, "a custom resource takes no strategic merge patch; use --type=merge");
                let schema = document.built_in(&old).ok_or_else(custom)?;
                strategic::merge(&mut new, &patch, Some(schema), document).map_err(bad)?;
            }
        }
        let headers = vec![("content-type".into(), "application/json-patch+json".into())];
        let body = json!(operations(&old, &new, version)).to_string().into();
        let answer = ask(Request { headers, body, ..request.clone() }).await?;
        tries -= 1;
        if answer.code != 409 || tries == 0 {
            return Ok(answer);
        }
    }
}

/// A JSON patch that sets whole top-level fields, which fits the object whatever has become of it, and then the version
/// that was read. So the API server answers a change since then with a conflict, and with no other error.
fn operations(old: &Value, new: &Value, version: &str) -> Vec<Value> {
    let names = [old, new].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let changed: std::collections::BTreeSet<_> = names.filter(|name| old.get(name) != new.get(name)).collect();
    let mut operations = Vec::new();
    for name in changed {
        let path = format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        operations.push(json!({"op": "add", "path": path, "value": new.get(name).unwrap_or(&old[name])}));
        operations.extend(new.get(name).is_none().then(|| json!({"op": "remove", "path": path})));
    }
    let version = new["metadata"]["resourceVersion"].as_str().filter(|given| !given.is_empty()).unwrap_or(version);
    operations.push(json!({"op": "add", "path": "/metadata/resourceVersion", "value": version}));
    operations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_patch_leaves_the_numbers_beside_it_as_they_are() {
        let object = r#"{"metadata": {"resourceVersion": "1"}, "spec": {"longitude": 93.50901549855263}}"#;
        let ask = async |Request { method, body, .. }| {
            Ok(Answer { code: 200, headers: Vec::new(), body: if method == "GET" { object.into() } else { body } })
        };
        let request = Request {
            destination: "api".into(),
            method: "PATCH".into(),
            uri: "/apis/example.com/v1/shops/a".into(),
            headers: vec![("content-type".into(), MERGE_PATCH.into())],
            body: r#"{"spec": {"open": true}}"#.into(),
            user: None,
        };
        let sent = call(request, "", &ask).await.unwrap().body;
        assert!(str::from_utf8(&sent).unwrap().contains("93.50901549855263"), "{sent:?}");
    }
}
