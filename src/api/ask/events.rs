//! Kubernetes events, by an ordinary request to each cluster, so that a site of any release gives them.

use axum::response::Response;
use futures::{StreamExt, stream};
use serde::Deserialize;

use super::{
    check_name, json_lines, notice,
    types::{Event, EventsQuery, Finding, NoticeKind},
    with_kubernetes,
};
use crate::{
    api::{
        extract::{ApiCall, LongQuery},
        types::Timestamp,
    },
    fleet::{Caller, Fleet, Pace, Refusal, dispatch::Outcome},
    limits::MIB,
    message::{ClusterName, codec, payload::Request},
    services::SendRequest,
};

const MAX_EVENTS: usize = 1000;
const MAX_ANSWER_BYTES: usize = 16 * MIB;

/// Or the `Status` of a refusal.
#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    metadata: Metadata,
    items: Option<Vec<Item>>,
    message: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    creation_timestamp: Option<Timestamp>,
    r#continue: String,
}

/// Older reporters set `count` and `lastTimestamp`, and newer ones `eventTime` and `series`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    metadata: Metadata,
    involved_object: Object,
    r#type: String,
    reason: String,
    message: String,
    count: Option<i64>,
    last_timestamp: Option<String>,
    event_time: Option<String>,
    series: Option<Series>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    count: Option<i64>,
    last_observed_time: Option<String>,
}

impl Item {
    fn at(self, cluster: &ClusterName) -> Event {
        let Self { metadata, involved_object: Object { kind, name }, r#type, reason, message, .. } = self;
        let series = self.series.unwrap_or_default();
        let time = series.last_observed_time.or(self.last_timestamp).or(self.event_time);
        Event {
            cluster: cluster.clone(),
            namespace: metadata.namespace,
            object: format!("{kind}/{name}"),
            r#type,
            reason,
            message,
            count: series.count.or(self.count).unwrap_or(1).clamp(1, u32::MAX.into()) as u32,
            time: time.and_then(|time| time.try_into().ok()).or(metadata.creation_timestamp),
        }
    }
}

pub async fn list(call: ApiCall, LongQuery(long, query): LongQuery<EventsQuery>) -> Result<Response, Refusal> {
    let EventsQuery { clusters, labels, all, namespace, pod } = query;
    check_name("namespace", namespace.as_ref()).and(check_name("pod", pod.as_ref()))?;
    let within = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    let fields =
        pod.map_or("type%3DWarning".into(), |pod| format!("involvedObject.kind%3DPod,involvedObject.name%3D{pod}"));
    let uri = format!("/api/v1{within}/events?limit={MAX_EVENTS}&fieldSelector={fields}");
    call.audit.detail(format!("api GET {uri}"));
    let (names, passed_over) = with_kubernetes(&call, long.or(clusters, labels, all))?;

    let ApiCall { fleet, caller, audit } = call;
    let permit = fleet.budgets.requests.try_acquire(&caller.owner(), 1)?;
    let ask = |(there, names): (Caller, _)| {
        let request = codec::encode(&Request::get("api", &uri, there.impersonation()));
        let outcomes = fleet.dispatch.fan_out::<SendRequest>(caller.owner(), request.into(), names, Pace::default());
        stream::unfold(outcomes, |mut outcomes| async { Some((outcomes.next().await?, outcomes)) })
    };
    let outcomes = stream::iter(Vec::from_iter(fleet.registry.by_role(&caller, names).into_iter().map(ask))).flatten();
    let found = outcomes.then(move |outcome| read(fleet.clone(), caller.clone(), outcome)).flat_map(stream::iter);
    Ok(json_lines(stream::iter(passed_over).chain(found), (permit, audit)))
}

/// Oldest first.
async fn read(fleet: Fleet, caller: Caller, Outcome { cluster, result, .. }: Outcome) -> Vec<Finding<Event>> {
    let failed = |text: &str| vec![notice(&cluster, NoticeKind::Failed, text)];
    let answer = async {
        let answer = result.map_err(|failure| failure.reason)?;
        Ok((answer.code, answer.body.into_bytes(MAX_ANSWER_BYTES).await?))
    };
    let (code, body) = match answer.await {
        Ok(answer) => answer,
        Err(reason) => return failed(&fleet.registry.explain(&caller, &cluster, &reason)),
    };
    let List { metadata, items, .. } = match serde_json::from_slice::<List>(&body) {
        Ok(list) if code == 200 => list,
        Ok(List { message: Some(message), .. }) => return failed(&message),
        _ => return failed(&format!("it answers {code}: {}", String::from_utf8_lossy(&body[..body.len().min(512)]))),
    };
    let mut events = Vec::from_iter(items.into_iter().flatten().take(MAX_EVENTS).map(|item| item.at(&cluster)));
    events.sort_by_key(|event| event.time);
    let text = format!("it has more than {MAX_EVENTS} such events, and the others are left out; narrow them with -n");
    let cut = (!metadata.r#continue.is_empty()).then(|| notice(&cluster, NoticeKind::Cut, text));
    events.into_iter().map(Finding::Found).chain(cut).collect()
}
