//! Who is calling, which clusters they see, and what their role lets them send there.

use std::{str::FromStr, sync::Arc};

use super::{types::Role, viewer};
use crate::{
    admission::Owner,
    fleet::{Refusal, Refused},
    message::payload::{Impersonation, Request},
    selector::{LabelSelector, Labels},
};

/// The user of `admin.kubeconfig`, who has no record.
pub(in crate::fleet) const ADMIN: &str = "admin";

/// The clusters that match any of some label selectors: a user's one, or those of a person's groups.
#[derive(Debug, PartialEq)]
pub(in crate::fleet) struct Scope(Vec<LabelSelector>);

impl Scope {
    pub const SEPARATOR: &str = "; ";

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().any(|selector| selector.matches(labels))
    }
}

impl FromStr for Scope {
    type Err = <LabelSelector as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(Self::SEPARATOR).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub name: String,
    /// The highest that they have at any cluster. [`Caller::at`] gives the one at a cluster.
    pub role: Role,
    /// What they see. `None` is everything.
    pub(super) scope: Option<Arc<Scope>>,
    /// For an operator who is also in a group of viewers: where they are an operator.
    pub(super) role_scope: Option<Arc<Scope>>,
    /// Whether this call needs their role, and so reaches no further than `role_scope`.
    pub(in crate::fleet) needs_role: bool,
    /// The exposed services that a viewer may GET.
    pub(super) allowed: Arc<[String]>,
}

/// What a stream is for.
#[derive(Clone, Copy)]
pub enum StreamPurpose<'a> {
    Api { method: &'a str, uri: &'a str, upgrade: bool },
    Forward,
}

fn within(scope: &Option<Arc<Scope>>, labels: &Labels) -> bool {
    scope.as_ref().is_none_or(|scope| scope.matches(labels))
}

impl Caller {
    /// With that role at every cluster.
    pub(in crate::fleet) fn new(name: &str, role: Role) -> Self {
        Self { name: name.to_owned(), role, scope: None, role_scope: None, needs_role: false, allowed: Arc::default() }
    }

    pub fn admin() -> Self {
        Self::new(ADMIN, Role::Admin)
    }

    /// The caller of a route that needs no credentials, who sees no cluster.
    pub fn anonymous() -> Self {
        Self { scope: Some(Arc::new(Scope(Vec::new()))), ..Self::new("(anonymous)", Role::Viewer) }
    }

    pub fn owner(&self) -> Owner {
        if self.role == Role::Admin { Owner::admin(&self.name) } else { Owner::user(&self.name) }
    }

    /// The same caller, kept to the clusters at which they have at least `role`.
    pub fn needing(self, role: Role) -> Self {
        Self { needs_role: role > Role::Viewer, ..self }
    }

    fn reach(&self) -> &Option<Arc<Scope>> {
        if self.needs_role && self.role_scope.is_some() { &self.role_scope } else { &self.scope }
    }

    pub(in crate::fleet) fn sees_all(&self) -> bool {
        self.reach().is_none()
    }

    /// Whether this call may reach a cluster with these labels.
    pub(in crate::fleet) fn covers(&self, labels: &Labels) -> bool {
        within(self.reach(), labels)
    }

    /// `None` at a cluster that they do not see.
    pub(in crate::fleet) fn role_at(&self, labels: &Labels) -> Option<Role> {
        within(&self.scope, labels).then(|| self.role_for(labels))
    }

    fn role_for(&self, labels: &Labels) -> Role {
        if within(&self.role_scope, labels) { self.role } else { Role::Viewer }
    }

    pub fn has_one_role(&self) -> bool {
        self.role_scope.is_none()
    }

    /// The same caller, with the role that they have at a cluster with these labels.
    pub(in crate::fleet) fn at(&self, labels: &Labels) -> Self {
        Self { role: self.role_for(labels), ..self.clone() }
    }

    /// Who the caller is at a site's Kubernetes API. An admin acts with the site's own credentials.
    pub fn impersonation(&self) -> Option<Impersonation> {
        (self.role != Role::Admin).then(|| Impersonation {
            user: format!("clustercontroller:{}", self.name),
            groups: vec![format!("clustercontroller:{}s", self.role)],
        })
    }

    /// Whom these headers ask to act as, as `kubectl --as` does. Only an admin may.
    pub fn asks_to_be<'a>(
        &self,
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Option<Impersonation>, Refusal> {
        match Impersonation::from_headers(headers) {
            asked if self.role == Role::Admin => asked.map_err(Refusal::invalid),
            Ok(None) => Ok(None),
            _ => Err(Refused::Forbidden.because(format!(
                "{} has the {} role, and only an admin may act as another user; leave out --as and the \
                 Impersonate-* headers",
                self.name, self.role
            ))),
        }
    }

    /// Checks that the caller may send the request, and sets whom it acts as. Gives the least role that may.
    pub fn authorise(&self, request: &mut Request) -> Result<Role, Refusal> {
        let asked = self.asks_to_be(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))?;
        if asked.is_some() && request.destination != "api" {
            return Err(Refusal::invalid(
                "only the destination api can act as another user; leave out the Impersonate-* headers",
            ));
        }
        request.user = asked.or_else(|| self.impersonation());
        let upgrade = request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("upgrade"));
        self.unless_viewer(match request.destination.as_str() {
            "status" => None,
            "api" => viewer::forbidden(&request.method, &request.uri, upgrade),
            _ if self.allowed.contains(&request.destination) => {
                (request.method != "GET" || upgrade).then_some("do more than GET at an exposed service")
            }
            // Only an admin can say that a GET is harmless at an exposed service, as no RBAC stands behind it.
            _ => Some("use destinations other than api, status and those of `user set --allow`"),
        })
    }

    pub(in crate::fleet) fn permit_access(&self, access: StreamPurpose<'_>) -> Result<Role, Refusal> {
        self.unless_viewer(match access {
            StreamPurpose::Forward => Some("forward ports"),
            StreamPurpose::Api { method, uri, upgrade } => viewer::forbidden(method, uri, upgrade),
        })
    }

    fn unless_viewer(&self, forbidden: Option<&str>) -> Result<Role, Refusal> {
        let name = &self.name;
        match forbidden {
            None => Ok(Role::Viewer),
            Some(_) if self.role > Role::Viewer => Ok(Role::Operator),
            Some(forbidden) => Err(Refused::Forbidden
                .because(format!("{name} is a viewer, and may not {forbidden}; ask an admin for the operator role"))),
        }
    }
}
