//! The Kubernetes cluster that roots call home. They use it with no more rights than `config/root-rbac.yaml` gives.

use std::{
    fmt::Display,
    fs,
    ops::Deref,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::*;

pub const LOCK: &str = "ote-root-cluster-controller";
pub const LEASE: Duration = Duration::from_secs(4);
pub const QUICK: [&str; 4] =
    ["-e", "--leader-elect-lease-duration=4s", "--leader-elect-renew-deadline=3s", "--leader-elect-retry-period=250ms"];
/// Outlasts any test, so that whoever takes over from this root has not merely waited out its lease.
pub const STEADY: [&str; 4] =
    ["-e", "--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=1m", "--leader-elect-retry-period=250ms"];

pub struct Home {
    lab: Lab,
    ca: String,
    token: String,
    files: tempfile::TempDir,
}

impl Home {
    pub fn start() -> Self {
        let lab = Lab::start();
        lab.apply(include_str!("../../../config/root-rbac.yaml"));
        let token = lab.kubectl(&["-n", "kube-system", "create", "token", "clustercontroller-root"]).ok();
        let config = lab.kubectl(&["config", "view", "--flatten", "-o", "json"]).json();
        let ca = config["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap().to_owned();
        Self { lab, ca, token, files: tempfile::tempdir().unwrap() }
    }

    /// A root's kubeconfig, which dials the API server at `address`.
    pub fn account_via(&self, address: impl Display) -> String {
        let cluster = json!({ "server": format!("https://{address}"), "certificate-authority-data": self.ca });
        let config = json!({
            "current-context": "home",
            "contexts": [{ "name": "home", "context": { "cluster": "home", "user": "root" } }],
            "clusters": [{ "name": "home", "cluster": cluster }],
            "users": [{ "name": "root", "user": { "token": self.token } }],
        });
        let path = self.files.path().join(address.to_string().replace(':', "-"));
        if !path.exists() {
            fs::write(&path, config.to_string()).unwrap();
        }
        path.to_str().unwrap().to_owned()
    }

    /// Not yet started.
    pub fn root(&self, args: &[&str]) -> Controller {
        Controller::new("root").with(&["-k", &self.account_via(self.address())]).with(args)
    }

    /// Runs `controller` as a kubelet would, with an account's files at their fixed path in a mount namespace.
    pub fn in_pod(&self, controller: &Controller, namespace: &str, token: &str) -> Process {
        let account = controller.scratch().join("account");
        fs::create_dir_all(&account).unwrap();
        fs::write(account.join("ca.crt"), STANDARD.decode(&self.ca).unwrap()).unwrap();
        fs::write(account.join("token"), token).unwrap();
        fs::write(account.join("namespace"), namespace).unwrap();
        let script = r#"set -e; at=/var/run/secrets/kubernetes.io
            mount -t tmpfs tmpfs /var/run; mkdir -p $at; ln -s "$0" $at/serviceaccount; exec "$@""#;
        let (address, mut pod) = (self.address(), tool("unshare"));
        let (host, port) = address.split_once(':').unwrap();
        pod.args(["--mount", "sh", "-c", script]).arg(account).arg(binary().get_program()).args(&controller.args);
        pod.envs(&controller.variables).env_remove("CLUSTERCONTROLLER_KUBE_CONFIG");
        Process::spawn(pod.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port))
    }

    pub fn root_in_pod(&self, root: &Controller) -> Process {
        self.in_pod(root, "kube-system", &self.token)
    }

    /// An object of `kube-system`, or null.
    pub fn get(&self, kind: &str, name: &str) -> Value {
        let got = self.kubectl(&["-n", "kube-system", "get", kind, name, "-o", "json"]);
        got.success().map_or(Value::Null, |got| got.json())
    }

    /// The record in the Endpoints lock.
    pub fn record(&self) -> Value {
        let lock = self.get("endpoints", LOCK);
        let record = lock["metadata"]["annotations"]["control-plane.alpha.kubernetes.io/leader"].as_str();
        record.map_or(Value::Null, |record| serde_json::from_str(record).unwrap())
    }

    /// Waits until one of `roots` holds the Endpoints lock and all are ready, and returns its index.
    #[track_caller]
    pub fn wait_leader(&self, roots: &[&Controller]) -> usize {
        eventually("one of the roots to lead", || {
            let record = self.record();
            let api = self.get("endpoints", LOCK)["metadata"]["annotations"]["ote.baidu.com/leader-api-address"].take();
            let leader = roots.iter().position(|root| api == root.api.to_string());
            leader.filter(|_| roots.iter().all(|root| root.readiness().is_ok())).ok_or(record)
        })
    }
}

impl Deref for Home {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// Lets a fault last for `duration`, and checks what must hold all the while.
pub fn throughout(duration: Duration, check: impl Fn()) {
    let start = Instant::now();
    eventually("the fault to have lasted", || {
        check();
        start.elapsed() > duration
    });
}

/// The CA in a root's own `admin.kubeconfig`.
pub fn ca_of(root: &Controller) -> String {
    let credentials = fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    credentials.lines().find(|line| line.contains("certificate-authority-data")).unwrap().to_owned()
}
