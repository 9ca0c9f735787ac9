//! What `forward` connects to at a site.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::text;

/// Travels as its text, so that whoever decodes one has checked it: each part is safe in a URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Target {
    /// A name from `--expose`.
    Exposed(String),
    /// A ready pod behind a Kubernetes Service. The port is the Service's, by number or by name.
    Service { namespace: String, name: String, port: String },
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("\"{0}\" is not a target; write a NAME that the site exposes, or svc/NAMESPACE/NAME:PORT")]
pub struct TargetError(String);

fn is_word(word: &str, marks: &[u8]) -> bool {
    word.len() <= 63
        && word.starts_with(|c: char| c.is_ascii_alphanumeric())
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || marks.contains(&b))
}

impl Target {
    pub fn is_exposed_name(name: &str) -> bool {
        is_word(name, b"-_.")
    }
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(target: &str) -> Result<Self, TargetError> {
        let service = || {
            let (kind, rest) = target.split_once('/')?;
            let (namespace, rest) = rest.split_once('/').filter(|_| ["svc", "service", "services"].contains(&kind))?;
            let (name, port) = rest.split_once(':')?;
            let is_port = port.parse::<u64>().map_or(true, |number| (1..=65535).contains(&number));
            (is_port && [namespace, name, port].iter().all(|word| is_word(word, b"-"))).then(|| Self::Service {
                namespace: namespace.into(),
                name: name.into(),
                port: port.into(),
            })
        };
        let exposed = Self::is_exposed_name(target).then(|| Self::Exposed(target.into()));
        exposed.or_else(service).ok_or_else(|| TargetError(text::line(target)))
    }
}

impl TryFrom<String> for Target {
    type Error = TargetError;

    fn try_from(target: String) -> Result<Self, TargetError> {
        target.parse()
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exposed(name) => f.write_str(name),
            Self::Service { namespace, name, port } => write!(f, "svc/{namespace}/{name}:{port}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_name_or_a_service_port() {
        for good in ["ssh", "web_2.a", "svc/shop/db:5432", "svc/shop/db:http-alt"] {
            assert_eq!(good.parse::<Target>().unwrap().to_string(), good);
        }
        assert_eq!("service/a/b:1".parse::<Target>().unwrap().to_string(), "svc/a/b:1");
        for bad in [
            "",
            "..",
            "db:5432",
            "10.0.0.1:22",
            "svc/db:80",
            "svc/a/b",
            "svc/a/b:0",
            "svc/a/b:65536",
            "pod/a/b:80",
            "svc/../b:80",
            "svc/a/b/c:80",
            "svc/a/b%2f:80",
            "svc/a/b?x=y:80",
        ] {
            assert!(bad.parse::<Target>().is_err(), "{bad}");
        }
    }
}
