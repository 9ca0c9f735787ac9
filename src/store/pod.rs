//! The Secret in which a site that runs in a pod keeps its identity, one key for each document.

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};

use super::{StoreError, objects};

const NAME: &str = "clustercontroller-identity";

#[derive(Clone)]
pub struct PodSecret {
    api: Api<Secret>,
    place: String,
}

impl PodSecret {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self { api: Api::namespaced(client, namespace), place: format!("the Secret {namespace}/{NAME}") }
    }

    async fn get(&self) -> Result<Option<Secret>, StoreError> {
        objects::call(self.api.get_opt(NAME)).await.map_err(|error| error.at(self.place.clone()))
    }

    /// Whether the API server says that the pod's account may not read it.
    pub async fn is_forbidden(&self) -> bool {
        objects::call(self.api.get_opt(NAME)).await.is_err_and(|error| error.code == Some(403))
    }

    pub async fn read(&self, document: &str) -> Result<Option<Found>, StoreError> {
        let key = file_name(document);
        let value = self.get().await?.and_then(|mut secret| objects::value_of(&mut secret, &key));
        Ok(value.map(|value| (format!("{key} in {}", self.place), value)))
    }

    pub async fn write(&self, document: &str, bytes: Vec<u8>) -> Result<(), StoreError> {
        let (key, params) = (file_name(document), PostParams::default());
        let written = match self.get().await? {
            Some(mut secret) => {
                secret.data.get_or_insert_default().insert(key, ByteString(bytes));
                objects::call(self.api.replace(NAME, &params, &secret)).await
            }
            None => objects::call(self.api.create(&params, &objects::secret(NAME, "identity", &key, bytes))).await,
        };
        written.map(drop).map_err(|error| error.at(self.place.clone()))
    }
}

/// Where a document was found, and its bytes.
pub(super) type Found = (String, Vec<u8>);

pub(super) fn file_name(name: &str) -> String {
    format!("{name}.json")
}
