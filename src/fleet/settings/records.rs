//! What each site should be set to, and what it has said of that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{Registry, Timestamp, sync::Desired, types::Maintenance, writer::Table},
    message::{ClusterName, Code, Reason},
    net::Address,
    services::settings::{ApplySettings, NotTaken, PARENT, ParentOrder, SettingValues, SettingsOrder},
    store::{Record, Store, StoreError},
    text,
};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SettingsRecord {
    /// What the site is sent. It outlasts its last setting, so that a site with a restored disk hears it has none.
    pub wanted: Option<SettingValues>,
    /// The id of the [`ParentOrder`].
    #[serde(default)]
    pub parent_order: u64,
    /// Those that the site last said were in force.
    pub taken: SettingValues,
    /// Why it refused others.
    pub refused: BTreeMap<String, String>,
    /// Why the last try to deliver them failed.
    #[serde(skip)]
    pub fault: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<Maintenance>,
}

impl SettingsRecord {
    fn parent(&self) -> Option<&str> {
        self.wanted.as_ref()?.0.get(PARENT).map(String::as_str)
    }

    /// A stored address always has a colon, which no name has.
    pub fn parent_name(&self) -> Option<ClusterName> {
        self.parent()?.parse().ok()
    }

    pub fn maintenance(&self) -> Option<&Maintenance> {
        self.maintenance.as_ref().filter(|it| it.until > Timestamp::now())
    }

    fn handle_outcome(
        &mut self,
        mut sent: SettingValues,
        is_latest: bool,
        outcome: Result<BTreeMap<String, NotTaken>, Reason>,
    ) {
        self.fault = outcome.as_ref().err().cloned();
        if outcome.as_ref().is_err_and(|reason| reason.code == Code::VERSION) {
            // It may have taken them before, and gone back since.
            let text = "it runs release 0.1.0 or is not an enrolled site, and takes no settings; upgrade or enrol it";
            self.fault = Some(Reason::new(Code::VERSION, text));
            self.taken = SettingValues::default();
        }
        let Ok(not_taken) = outcome else { return };
        if is_latest {
            let refused = sent.0.keys().filter_map(|key| match not_taken.get(key)? {
                NotTaken::OnTrial => None,
                NotTaken::Refused(why) => Some((key.clone(), text::line(why))),
            });
            self.refused = refused.collect();
        }
        sent.0.retain(|key, _| !not_taken.contains_key(key));
        self.taken = sent;
    }
}

impl Record for SettingsRecord {
    const TABLE: &str = "settings";
    const VERSION: u32 = 1;
}

/// A cluster that sites have been given by name.
#[derive(Default)]
struct NamedParent {
    /// A copy of the registry's.
    address: Option<Address>,
    sites: BTreeSet<ClusterName>,
}

pub struct State {
    /// A change of a record's parent must go through [`State::put`].
    pub table: Table<ClusterName, SettingsRecord>,
    parents: HashMap<ClusterName, NamedParent>,
}

impl State {
    /// `None` removes the record.
    pub fn put(&mut self, site: &ClusterName, record: Option<SettingsRecord>) {
        let before = self.table.get(site).and_then(SettingsRecord::parent_name);
        let after = record.as_ref().and_then(SettingsRecord::parent_name);
        if let Some(name) = before.filter(|before| Some(before) != after.as_ref())
            && self.parents.get_mut(&name).is_some_and(|parent| parent.sites.remove(site) && parent.sites.is_empty())
        {
            self.parents.remove(&name);
        }
        if let Some(name) = after {
            self.parents.entry(name).or_default().sites.insert(site.clone());
        }
        match record {
            Some(record) => self.table.insert(site.clone(), record),
            None => _ = self.table.remove(site),
        }
    }

    pub fn named_parents(&self) -> Vec<ClusterName> {
        self.parents.keys().cloned().collect()
    }

    pub fn is_named_parent(&self, name: &ClusterName) -> bool {
        self.parents.contains_key(name)
    }

    /// Returns the sites whose orders this changes.
    pub fn set_address(&mut self, parent: &ClusterName, address: Option<Address>) -> Vec<ClusterName> {
        let Some(parent) = self.parents.get_mut(parent).filter(|it| it.address != address) else { return Vec::new() };
        parent.address = address;
        parent.sites.iter().cloned().collect()
    }

    fn order(&self, site: &ClusterName) -> Option<SettingsOrder> {
        let record = self.table.get(site)?;
        let parent = record.parent().map(|value| {
            let name = record.parent_name();
            let address = match &name {
                Some(name) => self.parents.get(name).and_then(|parent| parent.address.clone()).map(Into::into),
                None => value.parse().ok(),
            };
            ParentOrder { id: record.parent_order, name, address }
        });
        Some(SettingsOrder { values: record.wanted.clone()?, parent })
    }
}

pub struct Records {
    pub(super) state: Mutex<State>,
    registry: Registry,
}

impl Records {
    pub(in crate::fleet) async fn load(store: &dyn Store, registry: &Registry) -> Result<Self, StoreError> {
        let table = Table::<ClusterName, SettingsRecord>::load(store).await?;
        let mut parents = HashMap::<_, NamedParent>::new();
        for (site, parent) in table.iter().filter_map(|(site, record)| Some((site, record.parent_name()?))) {
            parents.entry(parent).or_default().sites.insert(site.clone());
        }
        Ok(Self { state: Mutex::new(State { table, parents }), registry: registry.clone() })
    }
}

impl Desired<ApplySettings> for Records {
    fn wanted(&self, site: &ClusterName) -> Option<SettingsOrder> {
        self.state.lock().order(site)
    }

    fn handle_outcome(
        &self,
        site: &ClusterName,
        sent: SettingsOrder,
        outcome: Result<BTreeMap<String, NotTaken>, Reason>,
    ) {
        let mut state = self.state.lock();
        // Otherwise the reasons are about values that are no longer wanted, and the next order is on its way.
        let is_latest = state.order(site).as_ref() == Some(&sent);
        let Some(record) = state.table.edit_lazily(site) else { return };
        let before = record.clone();
        record.handle_outcome(sent.values, is_latest, outcome);
        let is_changed = *record != before;
        drop(state);
        if is_changed {
            self.registry.detail_subscribers().notify(std::slice::from_ref(site));
        }
    }

    fn forget(&self, site: &ClusterName) {
        self.state.lock().put(site, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_address_concerns_exactly_the_sites_that_have_that_parent_and_only_once() {
        let below = |parent: &str| {
            let wanted = Some(SettingValues([(PARENT.to_owned(), parent.to_owned())].into()));
            Some(SettingsRecord { wanted, ..SettingsRecord::default() })
        };
        let (hub, address) = ("hub".parse().unwrap(), "10.0.0.1:8287".parse::<Address>().ok());
        let sites = Vec::from_iter((0..10_000).map(|at| format!("shop-{at:04}").parse::<ClusterName>().unwrap()));
        let mut state = State { table: Table::default(), parents: HashMap::new() };
        sites.iter().for_each(|site| state.put(site, below("hub")));
        state.put(&sites[0], below("hub:8287"));
        state.put(&sites[1], None);

        assert_eq!(state.set_address(&hub, address.clone()), sites[2..]);
        assert!(state.set_address(&hub, address.clone()).is_empty());
        assert_eq!(state.order(&sites[2]).unwrap().parent.unwrap().address, address.map(Into::into));
        sites.iter().for_each(|site| state.put(site, None));
        assert!(state.named_parents().is_empty());
    }
}
