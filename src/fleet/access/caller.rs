//! Who is calling, and what their role lets them send to a cluster.
//!
//! The site's RBAC has the last word on its Kubernetes API. A viewer is held back here as well, so that a site which
//! binds the group too widely still gives a viewer no writes, Secrets or shells.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

use crate::{
    admission::Owner,
    fleet::{Refusal, Refused, types::Role},
    message::payload::{Impersonation, Request},
    selector::{LabelSelector, Labels},
};

/// The user of `admin.kubeconfig`, who has no record.
pub(in crate::fleet) const ADMIN: &str = "admin";
/// Where `kubectl auth whoami` and `auth can-i` post their questions. Nothing is stored.
const SELF_REVIEWS: [&str; 3] = [
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
];

#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub(in crate::fleet) scope: Option<Arc<LabelSelector>>,
}

/// What a stream is for.
#[derive(Clone, Copy)]
pub enum StreamPurpose<'a> {
    Api { method: &'a str, uri: &'a str, upgrade: bool },
    Forward,
}

impl Caller {
    pub fn admin() -> Self {
        Self { name: ADMIN.to_owned(), role: Role::Admin, scope: None }
    }

    pub fn owner(&self) -> Owner {
        if self.role == Role::Admin { Owner::admin(&self.name) } else { Owner::user(&self.name) }
    }

    pub(in crate::fleet) fn sees_all(&self) -> bool {
        self.scope.is_none()
    }

    pub(in crate::fleet) fn covers(&self, labels: &Labels) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.matches(labels))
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

    /// Checks that the caller may send the request, and sets whom it acts as.
    pub fn authorise(&self, request: &mut Request) -> Result<(), Refusal> {
        let asked = self.asks_to_be(request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())))?;
        if asked.is_some() && request.destination != "api" {
            return Err(Refusal::invalid(
                "only the destination api can act as another user; leave out the Impersonate-* headers",
            ));
        }
        request.user = asked.or_else(|| self.impersonation());
        match request.destination.as_str() {
            "status" => Ok(()),
            "api" => {
                let upgrade = request.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("upgrade"));
                self.permit_access(StreamPurpose::Api { method: &request.method, uri: &request.uri, upgrade })
            }
            // Nothing says that a GET is harmless at an exposed service, and no RBAC stands behind it.
            _ => self.unless_viewer(Some("use destinations other than api and status")),
        }
    }

    pub(in crate::fleet) fn permit_access(&self, access: StreamPurpose<'_>) -> Result<(), Refusal> {
        self.unless_viewer(match access {
            StreamPurpose::Forward => Some("forward ports"),
            StreamPurpose::Api { upgrade: true, .. } => Some("open exec, attach or port-forward sessions"),
            StreamPurpose::Api { method: "GET" | "HEAD", uri, .. } => forbidden_read(uri),
            StreamPurpose::Api { method: "POST", uri, .. }
                if SELF_REVIEWS.iter().any(|it| uri.split('?').next() == Some(it)) =>
            {
                None
            }
            StreamPurpose::Api { .. } => Some("change anything"),
        })
    }

    fn unless_viewer(&self, forbidden: Option<&str>) -> Result<(), Refusal> {
        let Some(forbidden) = forbidden.filter(|_| self.role == Role::Viewer) else { return Ok(()) };
        let name = &self.name;
        Err(Refused::Forbidden
            .because(format!("{name} is a viewer, and may not {forbidden}; ask an admin for the operator role")))
    }
}

/// What a GET of `uri` would do that a viewer may not. Reads the path as the API server does, after decoding it.
fn forbidden_read(uri: &str) -> Option<&'static str> {
    let path = percent_decode_str(uri.split(['?', '#']).next().unwrap_or_default()).decode_utf8_lossy();
    // To the API server a backslash is part of a name, but a proxy in front of it may turn it into a slash.
    forbidden_path(&path).or_else(|| forbidden_path(&path.replace('\\', "/")))
}

fn forbidden_path(path: &str) -> Option<&'static str> {
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    if segments.iter().any(|segment| matches!(*segment, "." | "..")) {
        return Some("use a path with . or .. in it");
    }
    let (is_core, rest) = match &segments[..] {
        ["api", _, rest @ ..] => (true, rest),
        ["apis", _, _, rest @ ..] => (false, rest),
        ["logs" | "debug", ..] => return Some("read the API server's own logs or profiles"),
        _ => return None,
    };
    let rest = rest.strip_prefix(&["watch"]).unwrap_or(rest);
    let resource = match rest {
        ["namespaces", _, resource @ ..] => resource,
        resource => resource,
    };
    match resource {
        ["secrets", ..] if is_core => Some("read Secrets"),
        ["proxy", ..] | [_, _, "exec" | "attach" | "portforward" | "proxy", ..] => {
            Some("open exec, attach, port-forward or proxy sessions")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_viewer_reads_no_secret_however_the_path_is_written() {
        for uri in [
            "/api/v1/secrets",
            "api/v1/secrets/",
            "/api/v1/namespaces/a/secrets?watch=1",
            "/api/v1/namespaces/a/secrets/b",
            "/api/v1/watch/namespaces/a/secrets",
            "/api/v1/watch/secrets",
            "/api/v1/namespaces/a/%73ecrets",
            "/api/v1/namespaces/a%2fsecrets",
            "/api/v1/namespaces/a%5csecrets",
            "/api/v1/namespaces/a%5cb/secrets",
            "//api//v1//secrets",
            "/api/v1/namespaces/a/pods/../secrets",
            "/version/%2e%2e/api/v1/secrets",
            "/api/v1/namespaces/a/pods/b/exec?command=id",
            "/api/v1/namespaces/a/services/b:80/proxy/admin",
            "/api/v1/nodes/a/proxy/pods",
            "/logs/",
        ] {
            assert!(forbidden_read(uri).is_some(), "{uri}");
        }
        for uri in [
            "/version",
            "/api/v1/namespaces/secrets",
            "/api/v1/namespaces/secrets/pods/exec",
            "/api/v1/namespaces/a/configmaps/secrets",
            "/api/v1/namespaces/a/pods/b/log?container=secrets",
            "/apis/apps/v1/namespaces/a/deployments/proxy",
        ] {
            assert_eq!(forbidden_read(uri), None, "{uri}");
        }
    }
}
