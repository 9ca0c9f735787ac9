//! Reads and merges kubeconfig files as kubectl does, and picks the cluster and the user of one context.
//!
//! Kube's own types are not used, as they refuse a whole file for an entry that is incomplete, though nothing uses it.
//! Here, as in Go, every field may be missing, null or empty, and all three mean the same.

use std::{
    collections::BTreeMap,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

pub const REMEDY: &str = "name a kubeconfig with -k, or run without Kubernetes with -k none";

/// A field that null leaves at its default.
fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Declares structs whose fields may all be missing or null.
macro_rules! sections {
    ($($(#[$outer:meta])* $shown:vis struct $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Default, PartialEq, Deserialize)]
        $(#[$outer])*
        #[serde(default)]
        $shown struct $name {
            $($(#[$inner])* #[serde(deserialize_with = "nullable")] $shown $field: $type,)*
        }
    )*};
}

sections! {
    #[serde(rename_all = "camelCase")]
    struct Document {
        api_version: String,
        kind: String,
        #[serde(rename = "current-context")]
        current_context: String,
        clusters: Vec<Option<NamedCluster>>,
        users: Vec<Option<NamedUser>>,
        contexts: Vec<Option<NamedContext>>,
    }

    struct NamedCluster {
        name: String,
        cluster: Cluster,
    }

    struct NamedUser {
        name: String,
        user: User,
    }

    struct NamedContext {
        name: String,
        context: Context,
    }

    struct Context {
        cluster: String,
        user: String,
        namespace: String,
    }

    #[serde(rename_all = "kebab-case")]
    pub struct Cluster {
        server: String,
        certificate_authority: String,
        certificate_authority_data: String,
        insecure_skip_tls_verify: bool,
        tls_server_name: String,
        proxy_url: String,
        extensions: Vec<Extension>,
    }

    pub struct Extension {
        name: String,
        extension: Value,
    }

    #[serde(rename_all = "kebab-case")]
    pub struct User {
        client_certificate: String,
        client_certificate_data: String,
        client_key: String,
        client_key_data: String,
        token: String,
        #[serde(rename = "tokenFile")]
        token_file: String,
        username: String,
        password: String,
        exec: Option<Exec>,
        auth_provider: Option<AuthProvider>,
        #[serde(rename = "as")]
        as_user: String,
        as_uid: String,
        as_groups: Vec<String>,
        as_user_extra: BTreeMap<String, Vec<String>>,
    }

    #[serde(rename_all = "camelCase")]
    pub struct Exec {
        api_version: String,
        command: String,
        args: Vec<String>,
        env: Vec<Variable>,
        install_hint: String,
        interactive_mode: String,
        provide_cluster_info: bool,
    }

    pub struct Variable {
        name: String,
        value: String,
    }

    pub struct AuthProvider {
        name: String,
        config: BTreeMap<String, Option<String>>,
    }
}

/// The documents of one or more files. The first to set the current context, or to have an entry of a name, wins.
pub struct Kubeconfig(Vec<Document>);

/// What one context names.
pub struct Selection {
    pub cluster: Cluster,
    pub user: User,
    pub namespace: String,
    /// An entry that its file has twice, in words. The first was taken.
    repeated: Option<String>,
}

impl Kubeconfig {
    /// A missing file is skipped, unless all are.
    pub fn read(files: &[PathBuf]) -> Result<Self, String> {
        let mut found = Vec::new();
        for file in files {
            let it = if files.len() == 1 { "it".into() } else { file.display().to_string() };
            let bytes = match std::fs::read(file) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(|error| format!("{it} is unreadable: {error}; {REMEDY}"))?,
            };
            let mut documents = parse(&bytes).map_err(|fault| format!("{it} {fault}; correct it, or {REMEDY}"))?;
            documents.iter_mut().for_each(|document| document.resolve_paths(file.parent().unwrap_or(file)));
            found.push(documents);
        }
        if found.is_empty() { Err(format!("there is no such file; {REMEDY}")) } else { Ok(Self(found.concat())) }
    }

    pub fn from_value(document: Value) -> Option<Self> {
        serde_json::from_value(document).ok().map(|document| Self(vec![document]))
    }

    pub fn has_clusters(&self) -> bool {
        self.0.iter().any(|document| !document.clusters.is_empty())
    }

    pub fn current_context(&self) -> Option<&str> {
        self.0.iter().map(|document| document.current_context.as_str()).find(|name| !name.is_empty())
    }

    /// The name of its context, if it has just one.
    pub fn only_context(&self) -> Option<&str> {
        let mut contexts = self.0.iter().flat_map(|document| &document.contexts).flatten();
        contexts.next().filter(|_| contexts.next().is_none()).map(|named| named.name.as_str())
    }

    /// The entries of this name in the first document that has any.
    fn named<T>(&self, list: fn(&Document) -> &[Option<T>], is_it: impl Fn(&T) -> bool) -> Vec<&T> {
        let mut found = self.0.iter().map(|document| list(document).iter().flatten().filter(|it| is_it(it)).collect());
        found.find(|entries: &Vec<_>| !entries.is_empty()).unwrap_or_default()
    }

    pub fn select(&self, context: Option<&str>) -> Result<Selection, String> {
        if self.0.iter().all(|document| *document == Document::default()) {
            return Err("it is empty, or has none of a kubeconfig's fields; copy it again".into());
        }
        let name = context.ok_or("it has no current-context; choose one with `kubectl config use-context`")?;
        let lacks = |what: &str, name: &str| format!("it has no {what} \"{name}\"; add it, or choose another context");
        let contexts = self.named(|document| &document.contexts, |named| named.name == name);
        let context = &contexts.first().ok_or_else(|| lacks("context", name))?.context;
        let clusters = self.named(|document| &document.clusters, |named| named.name == context.cluster);
        let cluster = match clusters.first() {
            Some(named) => named.cluster.clone(),
            None if context.cluster.is_empty() => {
                return Err(format!("its context \"{name}\" names no cluster; add one"));
            }
            None => return Err(lacks("cluster", &context.cluster)),
        };
        let users = self.named(|document| &document.users, |named| named.name == context.user);
        let user = match users.first() {
            Some(named) => named.user.clone(),
            // Kubectl looks for no credentials for a plain server, such as `kubectl proxy`.
            None if context.user.is_empty() || !cluster.server.starts_with("https://") => User::default(),
            None => return Err(lacks("user", &context.user)),
        };
        let counts = [
            ("context", name, contexts.len()),
            ("cluster", &context.cluster, clusters.len()),
            ("user", &context.user, users.len()),
        ];
        let repeated = counts.iter().find(|(.., count)| *count > 1).map(|(what, name, _)| format!("{what} \"{name}\""));
        let namespace = if context.namespace.is_empty() { "default" } else { &context.namespace }.to_owned();
        Ok(Selection { cluster, user, namespace, repeated })
    }
}

/// Kubectl reads only a file's first document. Those after it are merged here, as far as they can be read.
fn parse(bytes: &[u8]) -> Result<Vec<Document>, String> {
    let mut reader = bytes;
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let mut documents = serde_saphyr::read_with_options::<_, Document>(&mut reader, options);
    // The parser's own message quotes the lines around the fault, which may hold a key.
    let first = documents.next().transpose().map_err(|error| {
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        format!("is not a valid kubeconfig{}{}", place.unwrap_or_default(), slip(&String::from_utf8_lossy(bytes)))
    })?;
    let first = first.unwrap_or_default();
    if !matches!((first.kind.as_str(), first.api_version.as_str()), ("" | "Config", "" | "v1")) {
        return Err("is not a kubeconfig, which has the kind Config and the apiVersion v1".into());
    }
    Ok(std::iter::once(first).chain(documents.map_while(Result::ok)).collect())
}

/// What pasting often adds to YAML.
fn slip(text: &str) -> &'static str {
    let slips = [
        ("\u{a0}", " (it has a no-break space)"),
        ("\n\t", " (it indents with a tab)"),
        ("```", " (it has a ``` fence)"),
    ];
    slips.into_iter().find(|(mark, _)| text.contains(mark)).unwrap_or_default().1
}

impl Document {
    fn resolve_paths(&mut self, folder: &Path) {
        let mut paths: Vec<_> =
            self.clusters.iter_mut().flatten().map(|named| &mut named.cluster.certificate_authority).collect();
        for NamedUser { user, .. } in self.users.iter_mut().flatten() {
            paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file]);
            // A bare name is looked for on the PATH.
            paths.extend(user.exec.as_mut().map(|exec| &mut exec.command).filter(|command| command.contains('/')));
        }
        for path in paths.into_iter().filter(|path| !path.is_empty()) {
            *path = folder.join(&*path).to_string_lossy().into_owned();
        }
    }
}

impl Selection {
    /// Refuses, as kubectl does, where the file says two things and only its writer knows which is meant.
    pub fn unambiguous(self) -> Result<Self, String> {
        let Self { cluster, user, repeated, .. } = &self;
        if let Some(entry) = repeated {
            return Err(format!("it has the {entry} twice; remove or rename one"));
        }
        let set = |value: &String| !value.is_empty();
        let has_authority = set(&cluster.certificate_authority) || set(&cluster.certificate_authority_data);
        let has_certificate = set(&user.client_certificate) || set(&user.client_certificate_data);
        let is_plain = cluster.server.starts_with("http://");
        let pairs = [
            (
                "certificate-authority and certificate-authority-data",
                set(&cluster.certificate_authority) && set(&cluster.certificate_authority_data),
            ),
            (
                "client-certificate and client-certificate-data",
                set(&user.client_certificate) && set(&user.client_certificate_data),
            ),
            ("client-key and client-key-data", has_certificate && set(&user.client_key) && set(&user.client_key_data)),
            (
                "a certificate-authority and insecure-skip-tls-verify",
                has_authority && cluster.insecure_skip_tls_verify && !is_plain,
            ),
            ("a token and a username or password", set(&user.token) && (set(&user.username) || set(&user.password))),
            ("exec and auth-provider", user.exec.is_some() && user.auth_provider.is_some()),
        ];
        if let Some((pair, _)) = pairs.into_iter().find(|(_, has_both)| *has_both) {
            return Err(format!("it has both {pair}; remove one"));
        }
        if !set(&user.as_user) && (set(&user.as_uid) || !user.as_groups.is_empty() || !user.as_user_extra.is_empty()) {
            return Err("its user has as-uid, as-groups or as-user-extra, but no `as`; name the user to act as".into());
        }
        Ok(self)
    }
}
