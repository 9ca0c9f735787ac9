//! The JSON of users, groups and sign-ins. The doc comments are the OpenAPI descriptions.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fleet::{Span, Timestamp};
pub use crate::oidc::{BrowserFlow, DeviceFlow};

/// Each role may do all that the one before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: String,
    pub role: Role,
    /// A label selector: the only clusters that a viewer or operator sees and reaches.
    pub labels: Option<String>,
    /// The exposed services that a viewer may GET.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// 30 days unless given.
    pub ttl: Option<Span>,
    /// Renews a user who exists, whose earlier credentials stop working.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct User {
    pub name: String,
    pub role: Role,
    /// Where the role holds. For someone who has signed in, any of several selectors, with semicolons between.
    pub labels: Option<String>,
    /// The exposed services that a viewer may GET.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// For someone who has signed in, those of their groups that have rights. `role` is the highest of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    pub created: Timestamp,
    pub expires: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct CreatedUser {
    /// The user's credentials, as YAML. They are never shown again.
    pub kubeconfig: String,
    #[serde(flatten)]
    pub user: User,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UserPatch {
    pub role: Option<Role>,
    /// A label selector, or an empty text for every cluster.
    pub labels: Option<String>,
    /// All the exposed services that a viewer may GET.
    pub allow: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// As the identity provider writes it. For a job of the CI issuer, `ci:` and its token's subject.
    pub name: String,
    pub role: Role,
    /// A label selector: the only clusters at which the role holds.
    pub labels: Option<String>,
    /// Changes the rights of a group that has some.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub name: String,
    pub role: Role,
    pub labels: Option<String>,
    pub created: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NewBrowserFlow {
    /// Where the provider sends the browser afterwards. It must be registered there.
    pub redirect_uri: String,
}

/// One proof of who is signing in.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum NewLogin {
    Browser {
        code: String,
        verifier: String,
        redirect_uri: String,
    },
    /// Refused with the code `pending` until the person has confirmed.
    DeviceCode(String),
    /// One whose audience is the root's client id.
    IdToken(String),
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignedIn {
    /// The private key of each of this login's certificates, in PEM. It is never shown again.
    pub key: String,
    /// Renews the login, and ends it. It is never shown again.
    pub secret: String,
    #[serde(flatten)]
    pub renewal: Renewal,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LoginSecret {
    pub secret: String,
    /// For a login that began with an ID token: the latest one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_token: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
    pub user: String,
    /// The highest that they have anywhere.
    pub role: Role,
    /// The client certificate, in PEM.
    pub certificate: String,
    /// The fleet's current CA, in PEM.
    pub ca_certificate: String,
    /// How long the certificate is good from now.
    pub lasts: Span,
    /// When the login can no longer be renewed, if the provider gave no refresh token.
    pub ends: Option<Timestamp>,
}
