//! Whom a site counts a request or a stream against.

use std::sync::LazyLock;

use crate::{admission::Owner, message::payload::Impersonation};

/// Every release of the root has operators and viewers act as `clustercontroller:NAME`, and nobody else. An admin acts
/// as the site itself or as whom `--as` names, so a site cannot tell admins apart and counts them as one.
pub fn owner(user: Option<&Impersonation>) -> Owner {
    static ADMIN: LazyLock<Owner> = LazyLock::new(|| Owner::admin("admin"));
    user.and_then(|user| user.user.strip_prefix("clustercontroller:")).map_or_else(|| ADMIN.clone(), Owner::user)
}
