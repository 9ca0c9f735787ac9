//! Turns a Kubernetes object into a row.
//!
//! Only what is named here leaves the site: no annotation, variable or message, any of which may hold a secret. No row
//! holds a time either, so a node that renews its status changes nothing. Every text and list is cut.

mod deployment;
mod pod;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::deployment::{pod_problems, with_pod_problems};
use crate::{
    limits::MAX_NAME_BYTES,
    message::inventory::{Facts, Item, NodeFacts, Resource, ServiceFacts},
};

const MAX_ENTRIES: usize = 24;
const ROLE_PREFIX: &str = "node-role.kubernetes.io/";
/// The conditions that are faults when true. Others, such as k3s's `EtcdIsVoter`, may be good news.
const PRESSURES: [&str; 4] = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].to_owned()
}

fn given(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(cut)
}

fn text(value: &Value) -> String {
    given(value).unwrap_or_default()
}

fn number(value: &Value) -> u32 {
    value.as_u64().map_or(0, |number| number.try_into().unwrap_or(u32::MAX))
}

fn each(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    each(&object["status"]["conditions"]).find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

/// As Kubernetes' own caches write it.
pub fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

pub fn key_of(object: &Value) -> String {
    key(&text(&object["metadata"]["namespace"]), &text(&object["metadata"]["name"]))
}

/// A service is not complete before [`with_endpoints`], nor an unhealthy deployment before [`with_pod_problems`].
pub fn item(resource: Resource, object: &Value) -> Item {
    let (problem, facts) = match resource {
        Resource::Nodes => node(object),
        Resource::Pods => pod::row(object),
        Resource::Services => service(object),
        Resource::Deployments => deployment::row(object),
    };
    Item { problem, namespace: text(&object["metadata"]["namespace"]), name: text(&object["metadata"]["name"]), facts }
}

fn node(object: &Value) -> (Option<String>, Facts) {
    let (status, labels) = (&object["status"], &object["metadata"]["labels"]);
    let is_true = |name: &str| condition(object, name)["status"] == "True";
    let quantities = |value| {
        let all = entries(value).filter(|(_, amount)| *amount != "0");
        all.take(MAX_ENTRIES).map(|(name, amount)| (cut(name), text(amount))).collect()
    };
    let roles = entries(labels).filter_map(|(label, _)| label.strip_prefix(ROLE_PREFIX).map(cut));
    let roles: BTreeSet<_> = roles.chain(given(&labels["kubernetes.io/role"])).collect();
    let mut addresses: Vec<_> = each(&status["addresses"]).filter(|address| address["type"] != "Hostname").collect();
    addresses.sort_by_key(|address| address["type"] != "InternalIP");
    let conditions = each(&status["conditions"]).take(MAX_ENTRIES).map(|it| (text(&it["type"]), text(&it["status"])));
    let facts = NodeFacts {
        ready: is_true("Ready"),
        schedulable: object["spec"]["unschedulable"] != true,
        conditions: conditions.collect(),
        roles: roles.into_iter().take(MAX_ENTRIES).collect(),
        addresses: addresses.iter().take(MAX_ENTRIES).map(|address| text(&address["address"])).collect(),
        kubelet_version: text(&status["nodeInfo"]["kubeletVersion"]),
        runtime_version: text(&status["nodeInfo"]["containerRuntimeVersion"]),
        kernel_version: text(&status["nodeInfo"]["kernelVersion"]),
        os_image: text(&status["nodeInfo"]["osImage"]),
        architecture: text(&status["nodeInfo"]["architecture"]),
        capacity: quantities(&status["capacity"]),
        allocatable: quantities(&status["allocatable"]),
    };
    let pressures = PRESSURES.into_iter().filter(|name| is_true(name));
    let faults: Vec<_> = (!facts.ready).then_some("NotReady").into_iter().chain(pressures).collect();
    ((!faults.is_empty()).then(|| faults.join(",")), Facts::Node(Box::new(facts)))
}

fn service(object: &Value) -> (Option<String>, Facts) {
    let spec = &object["spec"];
    let port = |port: &Value| {
        let (own, protocol) = (number(&port["port"]), given(&port["protocol"]).unwrap_or_else(|| "TCP".into()));
        match number(&port["nodePort"]) {
            0 => format!("{own}/{protocol}"),
            node_port => format!("{own}:{node_port}/{protocol}"),
        }
    };
    let needs_endpoints = spec["type"] != "ExternalName" && entries(&spec["selector"]).next().is_some();
    let facts = ServiceFacts {
        r#type: text(&spec["type"]),
        cluster_ip: given(&spec["clusterIP"]),
        ports: each(&spec["ports"]).take(MAX_ENTRIES).map(port).collect(),
        ready_endpoints: needs_endpoints.then_some(0),
    };
    (None, Facts::Service(facts))
}

/// An EndpointSlice as the key of its service, its type of address, and how many of its endpoints are ready.
pub type Slice = (String, String, u32);

pub fn slice(object: &Value) -> Slice {
    let metadata = &object["metadata"];
    let service = key(&text(&metadata["namespace"]), &text(&metadata["labels"]["kubernetes.io/service-name"]));
    // Kubernetes says to take an unknown readiness as ready.
    let ready = each(&object["endpoints"]).filter(|endpoint| endpoint["conditions"]["ready"] != false).count();
    (service, text(&object["addressType"]), ready as u32)
}

/// An Endpoints object as one slice. It has a subset for each set of ports, so it may list an address twice.
pub fn endpoints(object: &Value) -> Slice {
    let ready = each(&object["subsets"]).flat_map(|subset| each(&subset["addresses"]));
    let ready: BTreeSet<_> = ready.map(|address| address["ip"].as_str()).collect();
    (key_of(object), String::new(), ready.len() as u32)
}

/// By service. One with two IP families lists each pod in both.
pub fn ready_endpoints(slices: impl Iterator<Item = Slice>) -> BTreeMap<String, u32> {
    let mut by_family = BTreeMap::<String, BTreeMap<String, u32>>::new();
    for (service, family, ready) in slices {
        let sum = by_family.entry(service).or_default().entry(family).or_default();
        *sum = sum.saturating_add(ready);
    }
    by_family.into_iter().map(|(service, sums)| (service, sums.into_values().max().unwrap_or(0))).collect()
}

/// Completes a service. `ready` is `None` if the endpoints are not known.
pub fn with_endpoints(mut item: Item, ready: Option<&BTreeMap<String, u32>>) -> Item {
    if let Facts::Service(ServiceFacts { ready_endpoints, .. }) = &mut item.facts {
        let unless_listed = *ready_endpoints;
        let count = |ready: &BTreeMap<String, u32>| ready.get(&key(&item.namespace, &item.name)).copied();
        *ready_endpoints = ready.and_then(|ready| count(ready).or(unless_listed));
        item.problem = (*ready_endpoints == Some(0)).then(|| "NoReadyEndpoints".to_owned());
    }
    item
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_unhealthy_for_the_reason_that_kubectl_gives() {
        let waiting = |reason| json!([{"state": {"waiting": {"reason": reason, "message": "secret"}}}]);
        let ended = |reason, code| json!([{"state": {"terminated": {"reason": reason, "exitCode": code}}}]);
        let ready = |status| json!([{"type": "Ready", "status": status}]);
        let unplaced = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        let done = ended("Completed", 0);
        for (status, problem) in [
            (json!({"phase": "Running", "conditions": ready("True"), "initContainerStatuses": done}), None),
            (json!({"phase": "Running", "containerStatuses": [{"ready": true}]}), None),
            (
                json!({"phase": "Running", "conditions": ready("False"), "containerStatuses": [{"ready": true}]}),
                Some("NotReady"),
            ),
            (json!({"phase": "Running", "containerStatuses": waiting("CrashLoopBackOff")}), Some("CrashLoopBackOff")),
            (json!({"phase": "Running", "containerStatuses": ended("OOMKilled", 137)}), Some("OOMKilled")),
            (json!({"phase": "Pending", "conditions": unplaced}), Some("Unschedulable")),
            (json!({"phase": "Pending"}), Some("Pending")),
            (json!({"phase": "Running", "containerStatuses": done}), Some("NotReady")),
            (json!({"phase": "Pending", "initContainerStatuses": ended("Error", 1)}), Some("Init:Error")),
            (
                json!({"phase": "Failed", "reason": "Evicted", "containerStatuses": ended("Error", 137)}),
                Some("Evicted"),
            ),
            (json!({"phase": "Succeeded", "containerStatuses": done}), None),
        ] {
            let item = item(Resource::Pods, &json!({"spec": {"containers": [{}]}, "status": status}));
            assert_eq!(item.problem.as_deref(), problem, "{status}");
            assert_eq!(Item::is_unhealthy(&item.encode()), problem.is_some());
            assert!(!format!("{item:?}").contains("secret"));
        }
    }

    #[test]
    fn endpoints_add_up_over_slices_and_not_over_ip_families() {
        let slice_of = |family, ready: &[bool]| {
            let endpoints: Vec<_> = ready.iter().map(|ready| json!({"conditions": {"ready": ready}})).collect();
            let metadata = json!({"namespace": "a", "labels": {"kubernetes.io/service-name": "web"}});
            slice(&json!({"metadata": metadata, "addressType": family, "endpoints": endpoints}))
        };
        let slices = [slice_of("IPv4", &[true, false]), slice_of("IPv4", &[true]), slice_of("IPv6", &[true, true])];
        let ready = ready_endpoints(slices.into_iter());
        let shown = |name, spec, ready| {
            let object = json!({"metadata": {"namespace": "a", "name": name}, "spec": spec});
            let item = with_endpoints(item(Resource::Services, &object), ready);
            let Facts::Service(facts) = item.facts else { panic!() };
            (facts.ready_endpoints, item.problem.is_some())
        };
        let selects = || json!({"selector": {"app": "x"}});
        assert_eq!(shown("web", selects(), Some(&ready)), (Some(2), false));
        assert_eq!(shown("other", selects(), Some(&ready)), (Some(0), true));
        assert_eq!(shown("other", json!({"type": "ExternalName"}), Some(&ready)), (None, false));
        assert_eq!(shown("web", selects(), None), (None, false));
    }

    #[test]
    fn the_largest_object_gives_a_row_that_a_set_can_hold() {
        let long = |index: usize| format!("{index}{}", "é".repeat(500));
        let map = |prefix: &str| Value::from_iter((0..99).map(|n| (format!("{prefix}{}", long(n)), long(n))));
        let list = Value::from_iter((0..99).map(|n| json!({"type": long(n), "status": long(n), "address": long(n)})));
        let status = json!({"conditions": list, "addresses": list, "capacity": map(""), "allocatable": map("")});
        let pod = json!({"containers": Value::from_iter((0..999).map(|n| json!({"image": long(n)})))});
        let spec = json!({"containers": pod["containers"], "template": {"spec": pod}});
        let object = json!({"metadata": {"name": long(0), "labels": map(ROLE_PREFIX)}, "spec": spec, "status": status});
        for resource in Resource::ALL {
            for object in [&object, &json!(null), &json!({"metadata": 1, "spec": [], "status": "x"})] {
                let item = item(resource, object);
                assert!(item.encode().len() <= u16::MAX.into());
                assert_eq!(Item::decode(resource, &item.encode()), Ok(item));
            }
        }
    }
}
