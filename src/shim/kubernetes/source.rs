//! Finds where the credentials are kept, and reads them from there.

use std::{
    env, fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};

use super::{
    KubeError, portable,
    profile::{Profile, read_text},
};
use crate::message::{ClusterName, text};

pub const REMEDY: &str = "name a kubeconfig with -k, or run without Kubernetes with -k none";

/// Where to look when `-k` is not given, in order.
pub struct Places {
    pub variable: Vec<PathBuf>,
    /// The API server's host and port, as a pod is told them.
    pub service: Option<(String, String)>,
    pub account: PathBuf,
    pub files: Vec<PathBuf>,
}

impl Places {
    pub fn of_process() -> Self {
        let set = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let variable = env::var_os("KUBECONFIG").unwrap_or_default();
        let home = env::home_dir().map(|home| home.join(".kube/config"));
        Self {
            variable: env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect(),
            service: set("KUBERNETES_SERVICE_HOST").zip(set("KUBERNETES_SERVICE_PORT")),
            account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
            files: home.into_iter().chain(["/etc/rancher/k3s/k3s.yaml".into()]).collect(),
        }
    }
}

#[derive(Clone, PartialEq)]
#[cfg_attr(test, derive(Debug))]
pub enum Source {
    /// Merged as kubectl merges `$KUBECONFIG`: the first to set a thing wins, and a missing file is skipped.
    Files(Vec<PathBuf>),
    Pod {
        server: String,
        account: PathBuf,
    },
    Imported {
        name: ClusterName,
        kubeconfig: Arc<str>,
    },
}

impl Source {
    pub fn find(flag: Option<&Path>, places: &Places) -> Result<Option<Self>, KubeError> {
        if let Some(file) = flag {
            return Ok((file != Path::new("none")).then(|| Self::Files(vec![file.into()])));
        }
        if !places.variable.is_empty() {
            return Ok(Some(Self::Files(places.variable.clone())));
        }
        if let Some((host, port)) = places.service.as_ref().filter(|_| places.account.join("token").exists()) {
            let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
            return Ok(Some(Self::Pod { server: format!("https://{host}:{port}"), account: places.account.clone() }));
        }
        for file in places.files.iter().filter(|file| file.exists()) {
            let source = Self::Files(vec![file.clone()]);
            // Tools leave a kubeconfig with no clusters behind when their last one is deleted.
            if !merge(std::slice::from_ref(file)).map_err(|fault| source.error(fault))?.clusters.is_empty() {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    pub fn error(&self, fault: String) -> KubeError {
        KubeError { origin: self.to_string(), fault: text::line(&fault) }
    }

    /// Blocks on the files.
    pub fn read(&self) -> Result<Profile, String> {
        match self {
            Self::Files(files) => current(merge(files)?),
            Self::Imported { kubeconfig, .. } => portable::read(kubeconfig),
            Self::Pod { server, account } => {
                let file = |name| account.join(name).to_string_lossy().into_owned();
                let (server, certificate_authority) = (Some(server.clone()), Some(file("ca.crt")));
                let cluster = Cluster { server, certificate_authority, ..Cluster::default() };
                let user = AuthInfo { token_file: Some(file("token")), ..AuthInfo::default() };
                let mut profile = Profile::new(cluster, user, read_text("namespace", &file("namespace"))?)?;
                // The address is the cluster's own, which no proxy outside it can reach.
                profile.obeys_proxy_variables = false;
                Ok(profile)
            }
        }
    }
}

pub fn merge(files: &[PathBuf]) -> Result<Kubeconfig, String> {
    let mut merged: Option<Kubeconfig> = None;
    for file in files {
        let it = if files.len() == 1 { "it".into() } else { file.display().to_string() };
        let next = match Kubeconfig::read_from(file) {
            Ok(next) => next,
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == std::io::ErrorKind::NotFound => continue,
            Err(KubeconfigError::ReadConfig(error, _)) => return Err(format!("{it} is unreadable: {error}; {REMEDY}")),
            // The parser's own message quotes the lines around the fault, which may hold a key.
            Err(KubeconfigError::Parse(error)) => {
                let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
                let place = place.unwrap_or_default();
                return Err(format!("{it} is not a valid kubeconfig{place}{}; correct it, or {REMEDY}", slip(file)));
            }
            Err(error) => return Err(format!("{error}; {REMEDY}")),
        };
        merged = Some(merged.unwrap_or_default().merge(next).map_err(|error| format!("{error}; {REMEDY}"))?);
    }
    merged.ok_or_else(|| format!("there is no such file; {REMEDY}"))
}

/// What pasting often adds to YAML.
fn slip(file: &Path) -> &'static str {
    let text = std::fs::read_to_string(file).unwrap_or_default();
    let slips = [
        ("\u{a0}", " (it has a no-break space)"),
        ("\n\t", " (it indents with a tab)"),
        ("```", " (it has a ``` fence)"),
    ];
    slips.into_iter().find(|(mark, _)| text.contains(mark)).unwrap_or_default().1
}

/// Follows the current context. Kube's own loader is not used, as it fails on a `NO_PROXY` with a stray comma.
pub fn current(config: Kubeconfig) -> Result<Profile, String> {
    let name = config.current_context.filter(|name| !name.is_empty());
    let name = name.ok_or("it has no current-context; choose one with `kubectl config use-context`")?;
    let lacks = |what: &str, name: &str| format!("it has no {what} \"{name}\"; add it, or choose another context");
    let context = config.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| lacks("context", &name))?;
    let cluster = config.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster).ok_or_else(|| lacks("cluster", &context.cluster))?;
    let user = match context.user.filter(|name| !name.is_empty()) {
        Some(name) => {
            let user = config.auth_infos.into_iter().find(|named| named.name == name);
            user.ok_or_else(|| lacks("user", &name))?.auth_info.unwrap_or_default()
        }
        None => AuthInfo::default(),
    };
    let namespace = context.namespace.filter(|name| !name.is_empty());
    Profile::new(cluster, user, namespace.unwrap_or_else(|| "default".into()))
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Files(files) => {
                let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
                write!(f, "the kubeconfig {}", text::line(&files.join(":")))
            }
            Self::Imported { name, .. } => write!(f, "the kubeconfig of {name}"),
            Self::Pod { .. } => f.write_str("the pod's service account"),
        }
    }
}
