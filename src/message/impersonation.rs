//! An [`Impersonation`] as the `Impersonate-*` headers of Kubernetes, in both directions.
//!
//! The wire has only a user and groups. Any other header, such as a UID or an extra, travels among the groups as its
//! name, a line break and its value. No header can hold a line break, so a site of release 0.1.0 refuses the call. An
//! extension after the last field would be skipped there, and the call would run as somebody else than was asked.

use std::fmt;

use crate::{message::payload::Impersonation, text};

const PREFIX: &str = "impersonate-";
const USER: &str = "impersonate-user";
const GROUP: &str = "impersonate-group";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadImpersonation {
    #[error("the Impersonate-* headers name no user; give Impersonate-User too, which is kubectl's --as")]
    NoUser,
    #[error("the header \"{0}\" is not UTF-8; correct it")]
    NotText(String),
}

impl Impersonation {
    pub fn is_header(name: &str) -> bool {
        name.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
    }

    /// Whom a request's headers ask to act as, if anyone.
    pub fn from_headers<'a>(
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Option<Self>, BadImpersonation> {
        let (mut user, mut groups) = (None, Vec::new());
        for (name, value) in headers.filter(|(name, _)| Self::is_header(name)) {
            let value = str::from_utf8(value).map_err(|_| BadImpersonation::NotText(text::line(name)))?.trim_ascii();
            match name.to_ascii_lowercase().as_str() {
                // The API server too reads only the first.
                USER => user = user.or(Some(value)),
                GROUP => groups.push(value.to_owned()),
                name => groups.push(format!("{name}\n{value}")),
            }
        }
        match user {
            None if groups.is_empty() => Ok(None),
            None | Some("") => Err(BadImpersonation::NoUser),
            Some(user) => Ok(Some(Self { user: user.to_owned(), groups })),
        }
    }

    /// The name and value of each header that asks the API server for it.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let others = self.groups.iter().map(|group| {
            group.split_once('\n').filter(|(name, _)| Self::is_header(name)).unwrap_or((GROUP, group.as_str()))
        });
        std::iter::once((USER, self.user.as_str())).chain(others)
    }
}

/// As the audit trail shows it, such as `joe group=dev uid=7`.
impl fmt::Display for Impersonation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.user)?;
        self.headers().skip(1).try_for_each(|(name, value)| write!(f, " {}={value}", &name[PREFIX.len()..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[(&str, &str)]) -> Result<Option<Impersonation>, BadImpersonation> {
        Impersonation::from_headers(headers.iter().map(|(name, value)| (*name, value.as_bytes())))
    }

    #[test]
    fn a_uid_and_extras_keep_their_form_on_the_wire() {
        let asked = [(USER, "joe"), (GROUP, "dev"), ("impersonate-uid", "7"), ("impersonate-extra-a%2fb", "c")];
        let user = read(&asked).unwrap().unwrap();
        assert_eq!(user.groups, ["dev", "impersonate-uid\n7", "impersonate-extra-a%2fb\nc"]);
        assert_eq!(user.headers().collect::<Vec<_>>(), asked);
    }

    #[test]
    fn a_group_sets_no_header_of_another_kind() {
        let user = Impersonation { user: "joe".into(), groups: vec!["host\nother".into()] };
        assert_eq!(user.headers().last(), Some((GROUP, "host\nother")));
    }

    #[test]
    fn headers_that_name_no_user_are_refused() {
        assert_eq!(read(&[("accept", "*/*")]), Ok(None));
        for header in [("Impersonate-User", " "), ("Impersonate-Group", "dev"), ("IMPERSONATE-UID", "7")] {
            assert_eq!(read(&[header]), Err(BadImpersonation::NoUser));
        }
    }
}
