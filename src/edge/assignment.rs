//! What a site stores of the parent that the root has assigned to it.

use serde::{Deserialize, Serialize};

use crate::{
    message::{ClusterName, Reason},
    services::settings::ParentOrder,
    tunnel::transport::ParentAddress,
};

/// An order whose trial has ended, and why the site is not at that parent, if it is not.
pub type ParentOutcome = (ParentOrder, Result<(), String>);

/// A parent that has passed its trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptParent {
    pub order: ParentOrder,
    /// Who answered, and where. A named parent may have been reached at another address than the order's.
    pub name: ClusterName,
    pub address: ParentAddress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub latest: Option<ParentOrder>,
    /// Why the latest order failed. It is stored so that a restart does not try the order again.
    pub refusal: Option<Reason>,
    /// The site's home. It is of an earlier order while the latest is on trial, or has failed.
    pub kept: Option<KeptParent>,
    /// An earlier home, until the site has attached at a `-p` address. Those may all be dead by now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former: Option<KeptParent>,
}

impl Assignment {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The latest order, unless it is the one that was kept.
    pub fn unmet(&self) -> Option<&ParentOrder> {
        self.latest.as_ref().filter(|order| self.kept.as_ref().is_none_or(|kept| kept.order != **order))
    }

    pub fn on_trial(&self) -> Option<&ParentOrder> {
        self.unmet().filter(|_| self.refusal.is_none())
    }
}
