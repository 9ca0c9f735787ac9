//! Why a step failed, sorted by what can be done about it.

use serde_json::Value;

use super::json::{items, text};
use crate::{message::payload::Impersonation, reconciler::deployer::Fault};

/// The ways in which Kubernetes' validation says that a field cannot be changed. It has no code for that.
const IMMUTABLE: [&str; 6] = [
    "is immutable",
    "may not change",
    "cannot change roleRef",
    "updates to statefulset spec",
    "are forbidden",
    "may not be changed",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// No answer, or a state of the cluster that passes.
    Unavailable,
    /// An admission or conversion webhook gave no answer.
    WebhookDown,
    /// The object has changed since it was read, or exists already.
    Conflict,
    NotFound,
    UnknownKind,
    /// RBAC does not allow the call.
    Forbidden,
    Invalid,
    /// Invalid, at least in part because a field cannot be changed.
    Immutable,
    Other,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub cause: Cause,
    /// Names the object. It is never cut short, as half of a secret value would escape the redaction.
    pub text: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(cause: Cause, subject: &str, text: impl std::fmt::Display) -> Self {
        Self { cause, text: format!("{subject}: {text}") }
    }

    /// From the `Status` that the API server answered with.
    pub fn of_status(subject: &str, code: u16, status: &Value, user: Option<&Impersonation>) -> Self {
        let message = status["message"].as_str().map_or_else(|| format!("the API server answered {code}"), Into::into);
        let says = |words: &str| message.contains(words);
        let causes = items(&status["details"]["causes"]);
        let immutable = causes.filter(|it| IMMUTABLE.iter().any(|words| text(&it["message"]).contains(words)));
        let immutable = Vec::from_iter(immutable.map(|it| text(&it["field"])));
        let cause = match code {
            _ if says("denied the request") => Cause::Other,
            _ if says("failed calling webhook") || says("conversion webhook for") => Cause::WebhookDown,
            // Server-side apply answers an unknown field or a wrong type with 500, as etcd does an object too large.
            500 if says("failed to create typed") || says("failed to convert new") || says("too large") => {
                Cause::Invalid
            }
            403 if says("being terminated") || says("error looking up service account") => Cause::Unavailable,
            403 if says("cannot ") && says(" resource ") || says("attempting to grant") => Cause::Forbidden,
            405 if says("terminating") => Cause::Unavailable,
            404 => Cause::NotFound,
            409 => Cause::Conflict,
            422 if !immutable.is_empty() => Cause::Immutable,
            400 | 422 => Cause::Invalid,
            401 | 408 | 410 | 429 | 500.. => Cause::Unavailable,
            _ => Cause::Other,
        };
        let message = match cause {
            // The server's own words hold a dump of the whole field.
            Cause::Immutable => format!(
                "{} cannot be changed; to have the object deleted and made anew, annotate it with \
                 clustercontroller/recreate: \"true\"",
                immutable.join(", ")
            ),
            Cause::Forbidden if user.is_some() => format!(
                "{message}; grant that at the site (config/rbac.yaml has the usual rights), or have an admin make the object"
            ),
            Cause::Forbidden => format!(
                "{message}; an admin's app has the rights of the site's own account, so grant it that (in the chart, \
                 with site.adminRole); config/rbac.yaml is for other users"
            ),
            _ => message,
        };
        Self::new(cause, subject, message)
    }

    pub fn says(&self, words: &str) -> bool {
        self.text.contains(words)
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Unavailable | Cause::WebhookDown | Cause::Conflict)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        if failure.is_transient() { Self::Transient(failure.text) } else { Self::Final(failure.text) }
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Transient(text) => Self { cause: Cause::Unavailable, text },
            Fault::Final(text) => Self { cause: Cause::Other, text },
        }
    }
}

/// For what is only nice to know: `None` if the user may not see it, or the server does not have it.
pub fn if_visible<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if matches!(failure.cause, Cause::Forbidden | Cause::NotFound) => Ok(None),
        other => other.map(Some),
    }
}
