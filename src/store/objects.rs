//! Calls to the API server that holds this process's own state: each has a deadline, and an error fit for a log.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::api::ObjectMeta;

use super::StoreError;
use crate::text;

/// Where the lock, the root's store and the custom resources are. It is fixed, so that roots which share the lock
/// cannot fail to share the store.
pub const NAMESPACE: &str = "kube-system";
pub(super) const PART_LABEL: &str = "ote.baidu.com/clustercontroller";
const CALL_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct CallError {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    cause: String,
}

impl CallError {
    pub(super) fn at(self, place: String) -> StoreError {
        StoreError::Unavailable { place, cause: self.cause }
    }
}

impl From<kube::Error> for CallError {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            // This is our own transport's error, which names the server and the phase.
            kube::Error::Service(error) => return Self { code: None, cause: text::causes(&*error) },
            error => {
                return Self { code: None, cause: format!("the call to Kubernetes failed: {}", text::causes(&error)) };
            }
        };
        let remedy = if status.code == 403 { "; grant this account the permission" } else { "" };
        let cause = format!("the API server answered {}: {}{remedy}", status.code, text::line(&status.message));
        Self { code: Some(status.code), cause }
    }
}

pub async fn call<T>(call: impl Future<Output = Result<T, kube::Error>>) -> Result<T, CallError> {
    within(CALL_DEADLINE, call).await
}

pub async fn within<T>(limit: Duration, call: impl Future<Output = Result<T, kube::Error>>) -> Result<T, CallError> {
    let late = |_| CallError { code: None, cause: format!("the API server gave no answer in {limit:?}") };
    Ok(tokio::time::timeout(limit, Box::pin(call)).await.map_err(late)??)
}

/// A Secret of ours, with one value. `part` is its label.
pub(super) fn secret(name: &str, part: &str, key: &str, value: Vec<u8>) -> Secret {
    let labels = Some(BTreeMap::from([(PART_LABEL.to_owned(), part.to_owned())]));
    Secret {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels, ..ObjectMeta::default() },
        data: Some(BTreeMap::from([(key.to_owned(), ByteString(value))])),
        ..Secret::default()
    }
}

pub(super) fn value_of(secret: &mut Secret, key: &str) -> Option<Vec<u8>> {
    secret.data.as_mut()?.remove(key).map(|value| value.0)
}
