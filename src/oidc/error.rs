//! Why a sign-in or a renewal fails. No message quotes a token.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}; users with a certificate of their own are not affected")]
    Unreachable(String),
    #[error("the identity provider cannot be used: {0}; check the root's --oidc-issuer")]
    Unusable(String),
    #[error("the identity provider has no {0}; sign in another way, or turn that flow on there")]
    NoEndpoint(&'static str),
    /// An error of OAuth, such as `invalid_grant`.
    #[error("the identity provider refuses: {code}{description}; {}", remedy(code))]
    Denied { code: String, description: String },

    #[error("that is not an ID token, which has three parts in base64 with dots between; give the token alone")]
    Malformed,
    #[error("the token's issuer is \"{found}\", and the root trusts \"{wanted}\"; get one from there")]
    Issuer { found: String, wanted: String },
    #[error("the token's audience is {found}, and not \"{wanted}\"; ask for a token with that audience")]
    Audience { found: String, wanted: String },
    #[error("the token's algorithm is \"{0}\"; have the provider sign with RS256, PS256, ES256, EdDSA or the like")]
    Algorithm(String),
    #[error("the token's signature fits none of the keys that its issuer publishes; get a new token")]
    Signature,
    #[error("the token's nonce is not that of this sign-in; begin again")]
    Nonce,
    #[error("the token expired {0} s ago; get a new one, or correct the root's clock")]
    Expired(u64),
    #[error("the token is not valid for another {0} s; correct the clock of the root or of the provider")]
    NotYetValid(u64),
    #[error("the token has no claim \"{0}\"; give an ID token")]
    MissingClaim(&'static str),
    #[error("the identity provider now speaks of another person; sign in again")]
    OtherPerson,
    #[error("the identity provider has not verified the address {0}; verify it there")]
    UnverifiedEmail(String),
    #[error("\"{0}\" cannot name a user; give the root an --oidc-username-claim that holds up to 255 bytes of text")]
    Name(String),
}

const CLIENT_FAULTS: [&str; 2] = ["invalid_client", "unauthorized_client"];

fn remedy(code: &str) -> &'static str {
    match code {
        _ if CLIENT_FAULTS.contains(&code) => "check the root's --oidc-client-id, its secret, and the client's grants",
        "invalid_scope" => "give the root an --oidc-scope that the client may ask for",
        _ => "sign in again, or ask whoever runs the provider",
    }
}

impl Error {
    pub fn code(&self) -> Option<&str> {
        if let Self::Denied { code, .. } = self { Some(code) } else { None }
    }

    /// Whether the fault lies with the provider or the root's settings, and says nothing about the person.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Unusable(_) | Self::NoEndpoint(_))
            || self.code().is_some_and(|code| CLIENT_FAULTS.contains(&code))
    }
}
