//! Registries, repositories, tags and digests. Each is checked when it is made, so it is safe in a URL or a header.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{message::content::Digest, text};

pub const DOCKER_HUB: &str = "docker.io";
const MAX_NAME_BYTES: usize = 255;
const MAX_TAG_BYTES: usize = 128;

text::stored_as_text!(ImageDigest, Reference, Prefix, Repository, ImageRef);

/// Docker's rule for telling a registry from the first part of a name on Docker Hub.
fn looks_like_host(part: &str) -> bool {
    part.contains(['.', ':']) || part == "localhost"
}

fn host(written: &str) -> Result<String, String> {
    let host = written.to_ascii_lowercase();
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unzip();
    let name = name.unwrap_or(&host);
    let is_label = |it: &str| !it.is_empty() && it.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let is_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => name.split('.').all(is_label),
    };
    let is_port = |port: &str| port.parse::<u16>().is_ok_and(|number| number > 0 && number.to_string() == port);
    match &*host {
        "index.docker.io" | "registry-1.docker.io" => Ok(DOCKER_HUB.to_owned()),
        _ if is_name && port.is_none_or(is_port) && looks_like_host(&host) && host.len() <= MAX_NAME_BYTES => Ok(host),
        _ => Err(format!(
            "\"{}\" is not a registry's host; write one with a dot or a port, such as ghcr.io or registry:5000",
            text::line(written)
        )),
    }
}

fn check_path(path: &str) -> Result<(), String> {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |it: &str| matches!(it, "." | "_" | "__") || it.bytes().all(|b| b == b'-');
    let is_part = |part: &str| {
        part.starts_with(is_letter) && part.ends_with(is_letter) && part.split(is_letter).all(is_separator)
    };
    match path.len() <= MAX_NAME_BYTES && path.split('/').all(is_part) {
        true => Ok(()),
        false => Err(format!(
            "\"{}\" is not a repository's name, which has small letters and digits, joined by . _ - and /",
            text::line(path)
        )),
    }
}

/// `sha256:` and 64 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageDigest(pub Digest);

impl FromStr for ImageDigest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("\"{}\" is not a digest; write sha256: and 64 hexadecimal digits", text::line(text));
        text.strip_prefix("sha256:").and_then(Digest::from_hex).map(Self).ok_or_else(wrong)
    }
}

impl fmt::Display for ImageDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

/// Names a manifest within a repository.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Reference {
    Tag(String),
    Digest(ImageDigest),
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_tag = (1..=MAX_TAG_BYTES).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
            && !text.starts_with(['.', '-']);
        match is_tag {
            true => Ok(Self::Tag(text.to_owned())),
            false if text.contains(':') => text.parse().map(Self::Digest),
            false => {
                Err(format!("\"{}\" is not a tag, which has up to 128 letters, digits and _ . -", text::line(text)))
            }
        }
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => f.write_str(tag),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

/// A registry, or the part of one that is below a path: `HOST[/PREFIX]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Prefix(String);

impl Prefix {
    pub fn host(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    /// By whole parts of the path, so `team` does not cover `team-b`.
    pub fn covers(&self, repository: &Repository) -> bool {
        repository.0.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.starts_with("http://") {
            return Err("a registry is named without http://; leave that out, and add --plain-http".to_owned());
        }
        let text = text.trim().trim_start_matches("https://").trim_end_matches('/');
        match text.split_once('/') {
            Some((registry, path)) => Ok(Self(format!("{}/{}", host(registry)?, check_path(path).map(|()| path)?))),
            None => host(text).map(Self),
        }
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `HOST/PATH`, in full: `nginx` is `docker.io/library/nginx`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Repository(String);

impl Repository {
    pub fn new(registry: &str, path: &str) -> Result<Self, String> {
        let registry = host(registry)?;
        let library = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let path = format!("{library}{path}");
        check_path(&path).map(|()| Self(format!("{registry}/{path}")))
    }

    /// `None` if the name does not start with a registry.
    fn with_host(name: &str) -> Option<Result<Self, String>> {
        name.split_once('/').filter(|(first, _)| looks_like_host(first)).map(|(host, path)| Self::new(host, path))
    }

    /// The same for a name at a mirror. Clients allow no colon there, so a port follows an underscore.
    pub fn at_mirror(name: &str) -> Option<Result<Self, String>> {
        let (first, path) = name.split_once('/')?;
        match first.rsplit_once('_').filter(|(host, port)| looks_like_host(host) && port.parse::<u16>().is_ok()) {
            Some((host, port)) => Some(Self::new(&format!("{host}:{port}"), path)),
            None => Self::with_host(name),
        }
    }

    pub fn host(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    pub fn path(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().1
    }
}

impl FromStr for Repository {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::with_host(name).unwrap_or_else(|| Self::new(DOCKER_HUB, name))
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An image, as a pod names it. Given both a tag and a digest, the digest decides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageRef {
    pub repository: Repository,
    pub reference: Reference,
}

impl FromStr for ImageRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err("an image is named without a scheme; write it as in a pod, such as ghcr.io/team/app:1".into());
        }
        let (tagged, digest) = text.split_once('@').unzip();
        let tagged = tagged.unwrap_or(text);
        let (name, tag) = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((tagged, "latest"));
        let (repository, tag) = (name.parse()?, tag.parse()?);
        Ok(Self { repository, reference: digest.map(str::parse).transpose()?.map_or(tag, Reference::Digest) })
    }
}

impl fmt::Display for ImageRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if matches!(self.reference, Reference::Tag(_)) { ':' } else { '@' };
        write!(f, "{}{separator}{}", self.repository, self.reference)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_named_as_docker_names_it() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (written, full) in [
            ("nginx", "docker.io/library/nginx:latest".to_owned()),
            ("team/app:1.2_RC-3", "docker.io/team/app:1.2_RC-3".into()),
            ("index.docker.io/nginx:1", "docker.io/library/nginx:1".into()),
            ("Registry.Example:5000/a/b__c--d", "registry.example:5000/a/b__c--d:latest".into()),
            ("localhost/a", "localhost/a:latest".into()),
            ("[::1]:5000/a:b", "[::1]:5000/a:b".into()),
            (&format!("ghcr.io/a:1@{digest}"), format!("ghcr.io/a@{digest}")),
        ] {
            assert_eq!(written.parse::<ImageRef>().unwrap().to_string(), full);
            assert_eq!(full.parse::<ImageRef>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn no_name_can_leave_its_path_or_its_host() {
        for written in [
            "",
            "A",
            "a/../b",
            "a//b",
            "a/./b",
            "a/%2e%2e/b",
            "a?b",
            "a#b",
            "a b",
            "a..b",
            "a___b",
            "-a",
            "a:",
            "a:..",
            "a:b/c",
            "a.b@c.d/e",
            "u:p@a.b/c",
            "a.b:0/c",
            "a.b:080/c",
            "a.b\\c.d/e",
            "a@sha256:ab",
            "a@md5:00",
            "a.b/",
        ] {
            assert!(written.parse::<ImageRef>().is_err(), "{written}");
        }
    }

    #[test]
    fn a_prefix_covers_whole_parts_of_a_path() {
        let covers = |prefix: &str, name: &str| prefix.parse::<Prefix>().unwrap().covers(&name.parse().unwrap());
        assert!(covers("https://a.b/", "a.b/c") && covers("a.b/c", "a.b/c") && covers("a.b/c", "a.b/c/d"));
        assert!(covers("docker.io/library", "nginx"));
        assert!(!covers("a.b/c", "a.b/c-d") && !covers("a.b", "a.b.c/d") && !covers("a.b", "a.b:1/c"));
    }
}
