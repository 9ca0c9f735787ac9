//! What is stored of an app, and the revisions that it holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::types::{AppName, DriftMode, Vars};
use crate::{
    fleet::{
        Caller, Refusal, Refused, Timestamp,
        access::Scope,
        types::{Role, Targets},
    },
    manifest::{Placeholders, Values},
    message::{ClusterName, codec, content::Digest},
    rollout::{Cause, Head, Placement, Policy, RolloutState, Target},
    selector::{Labels, Selector},
    services::apps::{Release, RevisionId, Uninstall},
    store::Record,
};

/// The table of objects and variables, compressed, by app and digest.
pub const DATA: &str = "app-data";

pub fn data_key(app: &AppName, digest: Digest) -> String {
    format!("{app}/{digest}")
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AppRecord {
    /// The options that the next revision keeps. A rollback's own are only in its rollout.
    pub policy: Policy,
    /// Whether an admin has made any of its revisions.
    pub is_admins: bool,
    pub revisions: BTreeMap<u32, Revision>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredApp {
    pub app: AppRecord,
    pub rollout: Head<RevisionId>,
}

impl Record for StoredApp {
    const TABLE: &str = "apps";
    const VERSION: u32 = 1;
}

/// By app and cluster.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPlacement(pub Placement<RevisionId, Uninstall>);

impl Record for StoredPlacement {
    const TABLE: &str = "app-clusters";
    const VERSION: u32 = 1;
}

/// A value in the table [`DATA`].
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Data {
    pub digest: Digest,
    pub bytes: usize,
    pub stored_bytes: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Revision {
    pub id: RevisionId,
    pub author: String,
    pub created: Timestamp,
    pub source: Option<String>,
    pub objects: Data,
    pub object_count: usize,
    pub placeholders: Placeholders,
    pub vars: Option<Data>,
    pub namespace: String,
    pub drift: DriftMode,
    pub adopt: bool,
    pub grant: Grant,
    /// How its last rollout stands or ended. `None` if another took over.
    pub state: Option<RolloutState>,
    pub cause: Option<Cause>,
    pub was_completed: bool,
    /// What `vars` names.
    #[serde(skip)]
    pub var_values: Arc<Vars>,
}

/// Where a revision may go, and with whose rights. A rollback gives it a new one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub user: String,
    pub role: Role,
    /// The user's labels, as they last were.
    pub scope: Option<String>,
    /// An admin who has ordered it after the user's rights ended. It still acts as the user, who wrote it.
    pub sponsor: Option<String>,
    pub targets: Targets,
    /// `targets` and `scope`, parsed. `None` reaches nothing.
    #[serde(skip)]
    reach: Option<Arc<(Selector, Option<Scope>)>>,
    /// Why it goes to no further cluster.
    #[serde(skip)]
    pub lapse: Option<String>,
}

/// What a user may do now.
#[derive(Clone, PartialEq)]
pub struct Rights {
    pub role: Role,
    pub scope: Option<String>,
}

impl Grant {
    pub fn new(user: &str, Rights { role, scope }: Rights, targets: Targets) -> Self {
        let mut grant = Self { user: user.to_owned(), role, scope, sponsor: None, targets, reach: None, lapse: None };
        grant.parse();
        grant
    }

    pub fn parse(&mut self) {
        let scope = self.scope.as_deref().map(str::parse).transpose().ok();
        self.reach = self.targets.selector().ok().zip(scope).map(Arc::new);
    }

    pub fn reaches(&self, cluster: &ClusterName, labels: &Labels) -> bool {
        self.reach.as_deref().is_some_and(|(targets, scope)| {
            targets.matches(cluster, labels) && scope.as_ref().is_none_or(|scope| scope.matches(labels))
        })
    }

    /// Whose rights it depends on.
    pub fn holder(&self) -> &str {
        self.sponsor.as_deref().unwrap_or(&self.user)
    }

    /// Takes the holder's present rights, and returns whether that changes anything.
    pub fn follow(&mut self, rights: Option<&Rights>) -> bool {
        let needed = if self.sponsor.is_some() { Role::Admin } else { self.role };
        let rights = rights.filter(|rights| rights.role >= needed);
        let has_new_scope = rights.filter(|rights| self.sponsor.is_none() && rights.scope != self.scope);
        if let Some(rights) = has_new_scope {
            self.scope.clone_from(&rights.scope);
            self.parse();
        }
        let was_lapsed = self.lapse.is_some();
        self.lapse = rights.is_none().then(|| {
            format!("the rights of {}, who ordered the revision, have ended; run `app apply` again", self.holder())
        });
        has_new_scope.is_some() || was_lapsed != self.lapse.is_some()
    }

    pub fn caller(&self) -> Caller {
        Caller::new(&self.user, self.role)
    }
}

impl Revision {
    pub fn data(&self) -> impl Iterator<Item = Data> {
        std::iter::once(self.objects).chain(self.vars)
    }

    /// Only those that the objects use.
    pub fn values(&self, cluster: &ClusterName, labels: &Labels) -> Values {
        let vars = self.var_values.get(cluster).map(|vars| pick(vars, &self.placeholders.vars)).unwrap_or_default();
        Values { cluster: cluster.to_string(), labels: pick(labels, &self.placeholders.labels), vars }
    }

    /// The labels and the user are all that can change within a revision.
    pub fn inputs(&self, labels: &Labels) -> u64 {
        let user = (self.grant.role != Role::Admin).then_some(&self.grant.user);
        let Digest(digest) = Digest::of(&codec::encode(&(user, pick(labels, &self.placeholders.labels))));
        u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
    }

    pub fn release(&self, target: Target<RevisionId>, cluster: &ClusterName, labels: &Labels) -> Release {
        Release {
            target,
            objects: self.objects.digest,
            namespace: self.namespace.clone(),
            user: self.grant.caller().impersonation(),
            adopt: self.adopt,
            drift: self.drift,
            values: self.values(cluster, labels),
        }
    }

    /// Whether applying `new` would change nothing. Leaving out `--adopt` does not give objects back.
    pub fn has_input_of(&self, new: &Self) -> bool {
        let input = |it: &Self| (it.objects.digest, it.vars.map(|vars| vars.digest), it.namespace.clone(), it.drift);
        input(self) == input(new) && self.grant.targets == new.grant.targets && (self.adopt || !new.adopt)
    }
}

fn pick(values: &BTreeMap<String, String>, keys: &BTreeSet<String>) -> BTreeMap<String, String> {
    keys.iter().filter_map(|key| Some((key.clone(), values.get(key)?.clone()))).collect()
}

impl AppRecord {
    pub fn revision(&self, id: &RevisionId) -> Option<&Revision> {
        self.revisions.get(&id.number).filter(|revision| revision.id == *id)
    }

    /// The one that an operator names.
    pub fn numbered(&self, name: &AppName, number: u32) -> Result<&Revision, Refusal> {
        self.revisions.get(&number).ok_or_else(|| {
            Refused::NotFound
                .because(format!("{name} has no revision {number}; see `clustercontroller app history {name}`"))
        })
    }

    pub fn data(&self) -> BTreeMap<Digest, usize> {
        self.revisions.values().flat_map(Revision::data).map(|data| (data.digest, data.stored_bytes)).collect()
    }
}
