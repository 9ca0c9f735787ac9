//! The rights of the identity provider's groups. Each change is in force on return, and not yet saved.

use super::{
    Access,
    records::check_rights,
    types::{Group, NewGroup},
};
use crate::{
    fleet::{Refusal, Refused, Timestamp},
    text,
};

const MAX_GROUPS: usize = 1000;
const MAX_NAME_BYTES: usize = 512;

impl Access {
    pub fn add_group(&self, NewGroup { name, role, labels, replace }: NewGroup) -> Result<Group, Refusal> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(text::is_unsafe) {
            return Err(Refusal::invalid(format!(
                "\"{name:.80}\" is not a group's name; give it as the provider does, in up to {MAX_NAME_BYTES} bytes"
            )));
        }
        check_rights(role, labels.as_deref())?;
        let group = Group { name: name.clone(), role, labels, created: Timestamp::now() };
        self.edit(|records| {
            match records.groups.contains_key(&name) {
                true if !replace => {
                    let text = format!("the group {name} has rights already; give --replace to change them");
                    return Err(Refused::Conflict.because(text));
                }
                false if records.groups.len() >= MAX_GROUPS => {
                    return Err(
                        Refused::TooLarge.because(format!("a fleet has at most {MAX_GROUPS} groups; remove one"))
                    );
                }
                _ => records.groups.insert(name, group.clone()),
            }
            Ok(group)
        })
    }

    pub fn groups(&self) -> Vec<Group> {
        self.state.lock().records.groups.values().cloned().collect()
    }

    pub fn remove_group(&self, name: &str) -> Result<(), Refusal> {
        let text = format!("there is no group named {name}; see `clustercontroller group list`");
        self.edit(|records| records.groups.remove(name)).map(drop).ok_or_else(|| Refused::NotFound.because(text))
    }
}
