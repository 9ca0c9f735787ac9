//! Why the root will not do what an operator asks.

use crate::{admission::Exhausted, store::StoreError, text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refused {
    Invalid,
    Unauthenticated,
    Forbidden,
    NotFound,
    WrongMethod,
    Conflict,
    /// It would remove or downgrade something, and the call did not say yes.
    Unconfirmed,
    /// A person has yet to confirm a sign-in.
    Pending,
    TooLarge,
    Overloaded,
    NotLeader,
    Storage,
    Unavailable,
}

impl Refused {
    /// `text` names the cause and the remedy.
    pub fn because(self, text: impl AsRef<str>) -> Refusal {
        Refusal { kind: self, text: text::line(text.as_ref()) }
    }

    pub fn status(self) -> u16 {
        self.describe().0
    }

    pub fn label(self) -> &'static str {
        self.describe().1
    }

    fn describe(self) -> (u16, &'static str) {
        match self {
            Self::Invalid => (400, "invalid"),
            Self::Unauthenticated => (401, "unauthenticated"),
            Self::Forbidden => (403, "forbidden"),
            Self::NotFound => (404, "not_found"),
            Self::WrongMethod => (405, "wrong_method"),
            Self::Conflict => (409, "conflict"),
            Self::Unconfirmed => (409, "unconfirmed"),
            Self::Pending => (428, "pending"),
            Self::TooLarge => (413, "too_large"),
            Self::Overloaded => (429, "overloaded"),
            Self::NotLeader => (503, "not_leader"),
            Self::Storage => (503, "storage"),
            Self::Unavailable => (503, "unavailable"),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub kind: Refused,
    pub text: String,
}

impl Refusal {
    pub fn invalid(error: impl ToString) -> Self {
        Refused::Invalid.because(error.to_string())
    }

    pub fn not_leader() -> Self {
        Refused::NotLeader.because("this root no longer leads; try again in a few seconds")
    }
}

impl From<Exhausted> for Refusal {
    fn from(error: Exhausted) -> Self {
        Refused::Overloaded.because(error.to_string())
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        let kind = if matches!(error, StoreError::Fenced { .. }) { Refused::NotLeader } else { Refused::Storage };
        kind.because(error.to_string())
    }
}
