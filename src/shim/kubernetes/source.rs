//! Finds where the credentials are kept, and reads them from there.

use std::{
    env, fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    KubeError,
    fields::read_text,
    kubeconfig::{Cluster, Kubeconfig, Selection, User},
    portable,
    profile::Profile,
};
use crate::{message::ClusterName, text};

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
            if Kubeconfig::read(std::slice::from_ref(file)).map_err(|fault| source.error(fault))?.has_clusters() {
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
            Self::Files(files) => {
                let config = Kubeconfig::read(files)?;
                let Selection { cluster, user, namespace, .. } =
                    config.select(config.current_context())?.unambiguous()?;
                Profile::new(cluster, user, namespace)
            }
            Self::Imported { kubeconfig, .. } => portable::read(kubeconfig),
            Self::Pod { server, account } => {
                let file = |name| account.join(name).to_string_lossy().into_owned();
                let cluster =
                    Cluster { server: server.clone(), certificate_authority: file("ca.crt"), ..Cluster::default() };
                let user = User { token_file: file("token"), ..User::default() };
                let mut profile = Profile::new(cluster, user, read_text("namespace", &file("namespace"))?)?;
                // The address is the cluster's own, which no proxy outside it can reach.
                profile.obeys_proxy_variables = false;
                Ok(profile)
            }
        }
    }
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
