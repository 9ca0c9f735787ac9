//! A kubeconfig that stands alone: made on the operator's machine, and used on the root for an imported cluster.
//!
//! The root takes only the fields listed here, so one that Kubernetes adds later cannot make it run or read anything.

use std::path::Path;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{
    KubeError,
    kubeconfig::{Kubeconfig, REMEDY, Selection},
    profile::Profile,
};
use crate::{limits::KIB, text};

/// Room for a bundle of authorities.
const MAX_BYTES: usize = 512 * KIB;

const TOP: &[&str] = &["apiVersion", "kind", "clusters", "users", "contexts", "current-context", "preferences"];
const CLUSTER: &[&str] = &[
    "server",
    "certificate-authority-data",
    "insecure-skip-tls-verify",
    "tls-server-name",
    "proxy-url",
    "disable-compression",
];
const USER: &[&str] = &[
    "client-certificate-data",
    "client-key-data",
    "token",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];
const CONTEXT: &[&str] = &["cluster", "user", "namespace"];

/// One context of the kubeconfig in `file`, with the content of each file that it names. No plugin is run.
pub fn inline_kubeconfig(file: &Path, context: Option<&str>) -> Result<String, KubeError> {
    let wrong = |fault: String| KubeError {
        origin: format!("the kubeconfig {}", crate::text::line(&file.to_string_lossy())),
        fault: crate::text::line(&fault.replace(REMEDY, "name another")),
    };
    let config = Kubeconfig::read(&[file.into()]).map_err(wrong)?;
    let selected = config.select(context.or(config.current_context()).or(config.only_context()));
    let Selection { cluster, user, namespace, .. } = selected.and_then(Selection::unambiguous).map_err(wrong)?;
    let profile = Profile::new(cluster, user, namespace).map_err(wrong)?;

    let encoded = |pem: &String| BASE64_STANDARD.encode(pem);
    let cluster = json!({
        "server": profile.server,
        "certificate-authority-data": profile.authority.as_ref().map(encoded),
        "insecure-skip-tls-verify": profile.insecure,
        "tls-server-name": profile.server_name,
        "proxy-url": profile.proxy_url,
    });
    let mut user = Value::from(profile.acts_as.clone());
    // Where kubectl would use one of these, its name stays, for the root to refuse.
    user["exec"] = json!(profile.plugin().map(|_| json!({})));
    user["auth-provider"] = json!(profile.provider.as_ref().map(|_| json!({})));
    if let Some((certificate, key)) = &profile.identity {
        user["client-certificate-data"] = encoded(certificate).into();
        user["client-key-data"] = encoded(key).into();
    }
    let header = profile.authorization.as_deref().unwrap_or_default();
    user["token"] = header.strip_prefix("Bearer ").into();
    let basic = header.strip_prefix("Basic ").and_then(|basic| BASE64_STANDARD.decode(basic).ok()).unwrap_or_default();
    if let Some((name, password)) = String::from_utf8_lossy(&basic).split_once(':') {
        (user["username"], user["password"]) = (name.into(), password.into());
    }
    let whole = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": profile.namespace}}],
    });
    Ok(whole.to_string())
}

/// Touches no file, and never quotes a value.
pub(super) fn read(kubeconfig: &str) -> Result<Profile, String> {
    let too_large = || format!("with its files it is over {} KiB; keep only what one context needs", MAX_BYTES / KIB);
    let mut bytes = kubeconfig.len();
    if bytes > 2 * MAX_BYTES {
        return Err(too_large());
    }
    let invalid = || "it is not a valid kubeconfig; check it with `kubectl config view`".to_owned();
    let mut top: Map<String, Value> = serde_saphyr::from_str(kubeconfig).map_err(|_| invalid())?;
    keep(&mut top, TOP)?;
    for (list, part, allowed) in
        [("clusters", "cluster", CLUSTER), ("users", "user", USER), ("contexts", "context", CONTEXT)]
    {
        // Serde would also read a struct from a list, whose fields have no names to check.
        for entry in top.entry(list).or_insert(json!([])).as_array_mut().ok_or_else(invalid)? {
            let entry = entry.as_object_mut().ok_or_else(invalid)?;
            keep(entry, &["name", part])?;
            let fields = entry.entry(part).or_insert(json!({})).as_object_mut().ok_or_else(invalid)?;
            keep(fields, allowed)?;
            // A file counts at its own size, which is three quarters of its base64.
            let coded = fields.iter().filter(|(name, _)| name.ends_with("-data")).filter_map(|(_, data)| data.as_str());
            bytes = bytes.saturating_sub(coded.map(str::len).sum::<usize>() / 4);
        }
    }
    if bytes > MAX_BYTES {
        return Err(too_large());
    }
    // What was checked is what is used: the text is not parsed a second time.
    let config = Kubeconfig::from_value(top.into()).ok_or_else(invalid)?;
    // It may be ambiguous, since release 0.1.0 stored such imports, and they must keep working.
    let Selection { cluster, user, namespace, .. } = config.select(config.current_context())?;
    Profile::new(cluster, user, namespace)
}

/// Drops what has no effect, and refuses any other field that is not allowed.
fn keep(fields: &mut Map<String, Value>, allowed: &[&str]) -> Result<(), String> {
    fields.retain(|name, value| !value.is_null() && name != "extensions");
    let Some(name) = fields.keys().find(|name| !allowed.contains(&name.as_str())) else { return Ok(()) };
    Err(match name.as_str() {
        "exec" | "auth-provider" => format!(
            "its \"{name}\" could run a program on the root; give the user a service account's token or a certificate"
        ),
        "certificate-authority" | "client-certificate" | "client-key" | "tokenFile" => {
            format!("its \"{name}\" would read a file on the root; inline it, as `cluster import` does")
        }
        name => format!("the root does not take the field \"{:.40}\"; remove it", text::line(name)),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::source::Source, *};

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
             clusters: [{{name: a, cluster: {{server: 'https://k8s:6443/x', {cluster}}}}}]\n\
             users: [{{name: a, user: {user}}}]"
        )
    }

    #[test]
    fn whatever_could_run_or_read_is_refused_and_no_value_is_quoted() {
        for (cluster, user, cause) in [
            ("", "{exec: {command: SECRET}}", "could run a program"),
            ("", "{token: SECRET, auth-provider: {name: gcp, config: {cmd-path: SECRET}}}", "could run a program"),
            ("", "{tokenFile: SECRET}", "would read a file"),
            ("", "{client-key: SECRET}", "would read a file"),
            ("", "{client-certificate: SECRET}", "would read a file"),
            ("", "{<<: {tokenFile: SECRET}}", "would read a file"),
            ("certificate-authority: SECRET", "{}", "would read a file"),
            ("", "{token-command: SECRET}", "does not take the field \"token-command\""),
            ("", "[a, b, c, SECRET]", "not a valid kubeconfig"),
            ("", "{token: [SECRET]}", "not a valid kubeconfig"),
            ("", "{token: 'SECRET}", "not a valid kubeconfig"),
        ] {
            let fault = read(&kubeconfig(cluster, user)).err().unwrap_or_else(|| panic!("{user} passed"));
            assert!(fault.contains(cause) && !fault.contains("SECRET"), "{user}: {fault}");
        }
    }

    #[test]
    fn an_ambiguous_import_that_was_stored_earlier_still_opens() {
        let stored = kubeconfig("certificate-authority-data: QQ==, insecure-skip-tls-verify: true", "{token: a}");
        assert!(read(&stored).unwrap().insecure);
    }

    #[test]
    fn an_inlined_kubeconfig_means_the_same_without_its_files() {
        for (cluster, user) in [
            ("certificate-authority: ca, tls-server-name: b", "{client-certificate: crt, client-key: key}"),
            ("proxy-url: 'http://proxy:3128', extensions: []", "{tokenFile: key, as: ann, as-groups: [ops]}"),
            ("insecure-skip-tls-verify: true", "{username: ann, password: 'a:b'}"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for (name, content) in [("ca", "A"), ("crt", "B"), ("key", "C\n"), ("config", &kubeconfig(cluster, user))] {
                std::fs::write(folder.path().join(name), content).unwrap();
            }
            let file = folder.path().join("config");
            let (inlined, original) =
                (inline_kubeconfig(&file, None).unwrap(), Source::Files(vec![file]).read().unwrap());
            drop(folder);
            assert!(read(&inlined).unwrap() == original, "{inlined}");
        }
    }
}
