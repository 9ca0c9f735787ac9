//! Emulates the calls of kubectl that a plain link cannot carry, with calls that it can.
//!
//! OTE-Stack takes every patch for a JSON patch. So for a merge patch, strategic or not, the object is read and patched
//! here, and the result is sent as a JSON patch that holds only if the object has not changed meanwhile.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    openapi::{self, Document},
    strategic,
};
use crate::{
    admission::Permit,
    message::{
        payload::{Answer, NoAnswer, Request},
        stream::Declined,
    },
    ote::translate::unsupported_or,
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

/// `accept` is the client's header, which `request` lacks. JSON that is parsed here is counted against `memory`.
pub async fn call<F: Future<Output = Result<Answer, NoAnswer>>>(
    request: Request,
    accept: &str,
    memory: &mut Permit,
    send: &impl Fn(Request) -> F,
) -> Result<Answer, Declined> {
    let content_type = request.headers.iter().find(|(name, _)| name == "content-type");
    let content_type = content_type.and_then(|(_, value)| value.split(';').next()).unwrap_or_default().trim();
    match (request.method.as_str(), content_type) {
        ("GET", _) if path(&request) == openapi::PATH && accept.contains("proto-openapi.spec.v2") => {
            let headers = vec![("content-type".into(), "application/octet-stream".into())];
            Ok(Answer { code: 200, headers, body: document(&request, memory, send).await?.to_protobuf().into() })
        }
        ("PATCH", MERGE_PATCH | STRATEGIC_PATCH) => {
            patch(&request, content_type == STRATEGIC_PATCH, memory, send).await
        }
        ("PATCH", "application/apply-patch+yaml") => {
            Err(unsupported_or("server-side apply", "apply without --server-side").into())
        }
        (_, "application/vnd.kubernetes.protobuf") if !request.body.is_empty() => {
            let remedy = "use an older kubectl, or `kubectl create ... --dry-run=client -o json | kubectl create -f -`";
            Err(unsupported_or("protobuf", remedy).into())
        }
        _ => Ok(send(request).await?),
    }
}

fn path(request: &Request) -> &str {
    request.uri.split('?').next().unwrap_or_default()
}

fn get(uri: &str, like: &Request) -> Request {
    Request { method: "GET".into(), uri: uri.into(), headers: Vec::new(), body: Default::default(), ..like.clone() }
}

/// Counts what `json` will take once it is parsed, which can be many times its length. It is an estimate: each object
/// allocates a map, and each further value a place in one.
fn reserve_parsed(json: &[u8], memory: &mut Permit) -> Result<(), Declined> {
    let cost = |byte: &u8| match byte {
        b'{' => 512,
        b'[' | b',' => 64,
        _ => 1,
    };
    memory
        .try_grow(json.iter().map(cost).fold(0, usize::saturating_add))
        .map_err(|it| Declined::new(503, it.to_string()))
}

/// Consumes the answer. Its body holds some of the link's budget, which the next answer may need.
fn parse<T: DeserializeOwned>(answer: Answer, what: &str, memory: &mut Permit) -> Result<T, Declined> {
    reserve_parsed(&answer.body, memory)?;
    let unreadable = |error| Declined::new(502, text::line(&format!("the cluster's {what} cannot be read: {error}")));
    serde_json::from_slice(&answer.body).map_err(unreadable)
}

async fn document<F: Future<Output = Result<Answer, NoAnswer>>>(
    like: &Request,
    memory: &mut Permit,
    send: &impl Fn(Request) -> F,
) -> Result<Document, Declined> {
    match send(get(openapi::PATH, like)).await? {
        answer @ Answer { code: 200, .. } => parse(answer, "OpenAPI document", memory),
        Answer { code, .. } => {
            let text = format!("the cluster answered {code} to GET {}; its controller needs that path", openapi::PATH);
            Err(Declined::new(if code >= 400 { code } else { 502 }, text))
        }
    }
}

async fn patch<F: Future<Output = Result<Answer, NoAnswer>>>(
    request: &Request,
    is_strategic: bool,
    memory: &mut Permit,
    send: &impl Fn(Request) -> F,
) -> Result<Answer, Declined> {
    let bad = |fault: String| Declined::new(400, text::line(&format!("the patch cannot be applied: {fault}")));
    reserve_parsed(&request.body, memory)?;
    let patch = Value::Object(serde_json::from_slice(&request.body).map_err(|error| bad(error.to_string()))?);
    let document = if is_strategic { Some(document(request, memory, send).await?) } else { None };
    // A patch that names a resourceVersion must fail on a conflict, and not be tried again.
    let mut tries = if patch["metadata"]["resourceVersion"].is_null() { PATCH_TRIES } else { 1 };
    let without_object = memory.amount();
    loop {
        let answer = send(get(path(request), request)).await?;
        if answer.code != 200 {
            return Ok(answer);
        }
        // Gives back what an earlier try took for its object.
        memory.shrink(memory.amount() - without_object);
        let old: Value = parse(answer, "object", memory)?;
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
        let answer = send(Request { headers, body, ..request.clone() }).await?;
        tries -= 1;
        if answer.code != 409 || tries == 0 {
            return Ok(answer);
        }
    }
}

/// A JSON patch that sets whole top-level fields, and then the resourceVersion that was read. It applies to the object
/// however that has changed since, so the API server answers a change with a conflict and with no other error.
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
    use crate::admission::{Budget, Owner};

    #[tokio::test]
    async fn a_patch_leaves_the_numbers_beside_it_as_they_are_and_its_json_is_counted() {
        let object = r#"{"metadata": {"resourceVersion": "1"}, "spec": {"longitude": 93.50901549855263}}"#;
        let send = async |Request { method, body, .. }| {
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
        let memory = || Budget::bytes("JSON", 20_000).empty_permit(&Owner::peer("a"));
        let sent = call(request.clone(), "", &mut memory(), &send).await.unwrap().body;
        assert!(str::from_utf8(&sent).unwrap().contains("93.50901549855263"), "{sent:?}");

        let dense = Request { body: json!({"spec": vec![json!({}); 100]}).to_string().into(), ..request };
        let refusal = call(dense, "", &mut memory(), &send).await.unwrap_err();
        assert!(refusal.text.contains("limit"), "{}", refusal.text);
    }
}
