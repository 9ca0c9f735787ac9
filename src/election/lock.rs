//! The lock as Kubernetes objects, in the record format of client-go's `resourcelock`.

use std::time::Duration;

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Endpoints},
    apimachinery::pkg::apis::meta::v1::{MicroTime, Time},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
};
use serde_json::{Value, json};

use super::elector::{Holder, LockCall, LockReply, Record, Version};
use crate::store::objects::NAMESPACE;

pub const LOCK_NAME: &str = "ote-root-cluster-controller";
const RECORD: &str = "control-plane.alpha.kubernetes.io/leader";
const API_ADDRESS: &str = "ote.baidu.com/leader-api-address";
/// `INSTANCE/NONCE`. The record's times have whole seconds, and the API server gives no new version to a write that
/// changes nothing, so without the nonce rivals could miss a renewal.
const RENEWAL: &str = "ote.baidu.com/leader-renewal";
/// client-go's name for the holder of two objects that disagree.
const UNKNOWN_HOLDER: &str = "leaderelection.k8s.io/unknown";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockObject {
    Endpoints,
    Lease,
}

/// With several objects, the lock is held only once all of them have been written.
pub struct Lock(Vec<Part>);

struct Part {
    kind: LockObject,
    resource: ApiResource,
    api: Api<DynamicObject>,
    /// As last read or written, so that a write keeps the fields that others have set.
    last: Option<DynamicObject>,
}

impl Lock {
    pub fn new(client: &Client, objects: &[LockObject]) -> Self {
        let part = |&kind| {
            let resource = match kind {
                LockObject::Endpoints => ApiResource::erase::<Endpoints>(&()),
                LockObject::Lease => ApiResource::erase::<Lease>(&()),
            };
            Part { kind, api: Api::namespaced_with(client.clone(), NAMESPACE, &resource), resource, last: None }
        };
        Self(objects.iter().map(part).collect())
    }

    pub(super) async fn call(&mut self, call: LockCall) -> Result<LockReply, kube::Error> {
        match call {
            LockCall::Read => {
                for part in &mut self.0 {
                    part.last = part.api.get_opt(LOCK_NAME).await?;
                }
            }
            LockCall::Write { replaces, .. } if replaces != self.version() => return Ok(LockReply::Conflict),
            LockCall::Write { record, .. } => {
                for part in &mut self.0 {
                    if !part.write(&record).await? {
                        return Ok(LockReply::Conflict);
                    }
                }
            }
        }
        let records = self.0.iter().filter_map(|part| part.last.as_ref().map(|object| read(part.kind, object)));
        Ok(records
            .reduce(merge)
            .zip(self.version())
            .map_or(LockReply::Absent, |(record, at)| LockReply::Holds(record, at)))
    }

    fn version(&self) -> Option<Version> {
        let versions: Vec<_> = self.0.iter().filter_map(|part| part.last.as_ref()?.resource_version()).collect();
        (!versions.is_empty()).then(|| Version(versions.join(",")))
    }
}

impl Part {
    /// False if somebody else wrote first.
    async fn write(&mut self, record: &Record) -> Result<bool, kube::Error> {
        let new = || DynamicObject::new(LOCK_NAME, &self.resource).data(json!({}));
        let mut object = self.last.clone().unwrap_or_else(new);
        write(self.kind, &mut object, record, Timestamp::now());
        let written = match self.last {
            Some(_) => self.api.replace(LOCK_NAME, &PostParams::default(), &object).await,
            None => self.api.create(&PostParams::default(), &object).await,
        };
        match written {
            Ok(object) => self.last = Some(object),
            Err(kube::Error::Api(status)) if status.code == 409 || (status.code == 404 && self.last.is_some()) => {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }
}

fn unknown_holder() -> Option<Holder> {
    Some(Holder { identity: UNKNOWN_HOLDER.into(), ..Holder::default() })
}

fn merge(first: Record, second: Record) -> Record {
    let holder = match (first.holder, second.holder) {
        (Some(first), Some(second)) if first != second => unknown_holder(),
        (first, second) => first.or(second),
    };
    Record { holder, lease: first.lease.max(second.lease), transitions: first.transitions.max(second.transitions) }
}

/// The record's JSON, or `None` if it cannot be read.
fn fields(kind: LockObject, object: &DynamicObject) -> Option<Value> {
    match kind {
        LockObject::Lease => Some(object.data["spec"].clone()),
        LockObject::Endpoints => {
            object.annotations().get(RECORD).map_or(Some(Value::Null), |text| serde_json::from_str(text).ok())
        }
    }
}

fn read(kind: LockObject, object: &DynamicObject) -> Record {
    // Whoever wrote a record that cannot be read may be leading, so it is waited out like any other.
    let Some(fields) = fields(kind, object) else { return Record { holder: unknown_holder(), ..Record::default() } };
    let annotation = |name| object.annotations().get(name).map_or("", String::as_str);
    let number = |name: &str| fields[name].as_u64().and_then(|number| u32::try_from(number).ok());
    let holder = fields["holderIdentity"].as_str().filter(|identity| !identity.is_empty()).map(|identity| Holder {
        identity: identity.to_owned(),
        instance: annotation(RENEWAL).split('/').next().unwrap_or_default().to_owned(),
        api_address: annotation(API_ADDRESS).to_owned(),
    });
    Record {
        holder,
        lease: Duration::from_secs(number("leaseDurationSeconds").unwrap_or(0).into()),
        transitions: number("leaderTransitions").or(number("leaseTransitions")).unwrap_or(0),
    }
}

fn write(kind: LockObject, object: &mut DynamicObject, record: &Record, now: Timestamp) {
    let (now, transitions) = match kind {
        LockObject::Endpoints => (json!(Time(now)), "leaderTransitions"),
        LockObject::Lease => (json!(MicroTime(now)), "leaseTransitions"),
    };
    let renewed = fields(kind, object).filter(|_| read(kind, object).holder == record.holder);
    let acquired = renewed.map(|mut old| old["acquireTime"].take()).filter(Value::is_string);
    let fields = json!({
        "holderIdentity": record.holder.as_ref().map_or("", |holder| &holder.identity),
        "leaseDurationSeconds": record.lease.as_secs(),
        "acquireTime": acquired.as_ref().unwrap_or(&now),
        "renewTime": now,
        transitions: record.transitions.min(i32::MAX.unsigned_abs()),
    });
    match kind {
        // The annotation stays on release: Kubernetes deletes an Endpoints object that has neither it nor a Service.
        LockObject::Endpoints => drop(object.annotations_mut().insert(RECORD.into(), fields.to_string())),
        LockObject::Lease => object.data["spec"] = fields,
    }
    let annotations = object.annotations_mut();
    annotations.retain(|name, _| name != API_ADDRESS && name != RENEWAL);
    if let Some(holder) = &record.holder {
        annotations.insert(API_ADDRESS.into(), holder.api_address.clone());
        annotations.insert(RENEWAL.into(), format!("{}/{:x}", holder.instance, fastrand::u64(..)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints(record: &str) -> DynamicObject {
        let mut object = DynamicObject::new(LOCK_NAME, &ApiResource::erase::<Endpoints>(&()));
        object.annotations_mut().insert(RECORD.into(), record.into());
        object
    }

    fn held_by(identity: &str) -> Record {
        let holder = Some(Holder { identity: identity.into(), instance: "7".into(), api_address: "a:8289".into() });
        Record { holder, lease: Duration::from_secs(15), transitions: 3 }
    }

    #[test]
    fn the_annotation_has_the_fields_of_client_go_and_a_renewal_keeps_the_acquire_time() {
        let (mut object, record) = (endpoints("{}"), held_by("host_a:8287"));
        for seconds in [60, 62] {
            write(LockObject::Endpoints, &mut object, &record, Timestamp::from_second(seconds).unwrap());
        }
        let expected = json!({
            "holderIdentity": "host_a:8287",
            "leaseDurationSeconds": 15,
            "acquireTime": "1970-01-01T00:01:00Z",
            "renewTime": "1970-01-01T00:01:02Z",
            "leaderTransitions": 3,
        });
        assert_eq!(fields(LockObject::Endpoints, &object), Some(expected));
        assert_eq!(read(LockObject::Endpoints, &object), record);
    }

    #[test]
    fn a_record_that_is_unreadable_or_disputed_counts_as_held() {
        assert_eq!(read(LockObject::Endpoints, &endpoints("{\"holderId")).holder, unknown_holder());
        assert_eq!(merge(held_by("a"), held_by("b")).holder, unknown_holder());
        assert_eq!(merge(Record::default(), held_by("b")), held_by("b"));
    }
}
