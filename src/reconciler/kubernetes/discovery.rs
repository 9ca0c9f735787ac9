//! Finds the path of a kind. Each group and version is read when it is first needed, and again when it lacks a kind.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::{
    api::{Address, Api},
    failure::{Cause, Failure, Result},
    json::{items, text},
    object::group,
};
use crate::reconciler::deployer::ObjectRef;

struct Resource {
    plural: String,
    is_namespaced: bool,
}

/// By API version, and then by kind.
#[derive(Default)]
pub struct Discovery(Mutex<HashMap<String, HashMap<String, Resource>>>);

impl Discovery {
    pub async fn locate(&self, api: Api<'_>, id: &ObjectRef) -> Result<Address> {
        let title = format!("{} {}", id.kind, id.name);
        if !is_segment(&id.name) || !is_segment(&id.namespace) {
            let text = "a name or namespace cannot be empty, \".\" or \"..\", or hold / or %; correct it";
            return Err(Failure::new(Cause::Invalid, &title, text));
        }
        if let Some(address) = self.cached(id) {
            return Ok(address);
        }
        if is_api_version(&id.api_version) {
            let list = api.get_path(&title, &base(&id.api_version)).await?.unwrap_or_default();
            let resources = items(&list["resources"]).filter(|it| !text(&it["name"]).contains('/')).map(|it| {
                let resource = Resource { plural: text(&it["name"]).into(), is_namespaced: it["namespaced"] == true };
                (text(&it["kind"]).to_owned(), resource)
            });
            self.0.lock().insert(id.api_version.clone(), resources.collect());
        }
        self.cached(id).ok_or_else(|| {
            let text = format!(
                "this cluster has no kind {} in {}; correct the apiVersion or the kind, or install its \
                 CustomResourceDefinition",
                id.kind, id.api_version
            );
            Failure::new(Cause::UnknownKind, &title, text)
        })
    }

    /// As `locate`, but in any version of the group that is still served. `None` if no such object can exist.
    pub async fn locate_in_group(&self, api: Api<'_>, id: &ObjectRef) -> Result<Option<Address>> {
        match self.locate(api, id).await {
            Err(failure) if failure.cause == Cause::UnknownKind && is_api_version(&id.api_version) => {}
            Err(failure) if !failure.is_transient() && failure.cause != Cause::Forbidden => return Ok(None),
            other => return other.map(Some),
        }
        let served = api.get_path(&id.kind, &format!("/apis/{}", group(&id.api_version))).await?.unwrap_or_default();
        for version in items(&served["versions"]) {
            let id = ObjectRef { api_version: text(&version["groupVersion"]).into(), ..id.clone() };
            match self.locate(api, &id).await {
                Err(failure) if failure.cause == Cause::UnknownKind => {}
                other => return other.map(Some),
            }
        }
        Ok(None)
    }

    pub fn forget(&self, api_version: &str) {
        self.0.lock().remove(api_version);
    }

    fn cached(&self, id: &ObjectRef) -> Option<Address> {
        let known = self.0.lock();
        let resource = known.get(&id.api_version)?.get(&id.kind)?;
        let namespace = resource.is_namespaced.then_some(id.namespace.as_str());
        Some(Address::new(&base(&id.api_version), &resource.plural, &id.kind, namespace, &id.name))
    }
}

fn base(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

fn is_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%'])
}

fn is_api_version(text: &str) -> bool {
    let is_plain = |part: &str| part.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'.' || b == b'-');
    text.splitn(2, '/').all(|part| is_segment(part) && is_plain(part))
}
