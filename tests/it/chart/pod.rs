//! Plays the kubelet: runs the binary as a Deployment's template says, with nothing added.
//!
//! A pod has its own address, and a root folder with only what `config/Dockerfile` puts there, its volumes and its
//! service account. All of that but the volumes belongs to the root user, and so is read-only to it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::atomic::{AtomicU8, Ordering},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";

pub struct Node<'a> {
    lab: &'a Lab,
    bridge: Network,
    image: TempDir,
    pods: AtomicU8,
}

pub struct Pod {
    pub process: Process,
    pub ip: String,
    template: Value,
    sandbox: Sandbox,
}

struct Sandbox {
    _api: Process,
    network: Network,
    root: TempDir,
    user: [String; 2],
    variables: BTreeMap<String, String>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn inside(network: &Network) -> Command {
    let mut command = tool("nsenter");
    command.args(&network.wrapper()[1..]);
    command
}

impl<'a> Node<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        let (bridge, image) = (Network::new(), tempfile::tempdir().unwrap());
        bridge.ip("link add pods up type bridge");
        let assemble = r#"umask 022; install -D "$0" "$1/usr/local/bin/clustercontroller"; mkdir "$1/proc"
            ldd "$0" | grep -o '/[^ ]*' | xargs cp --parents --dereference -t "$1"; chmod 755 "$1""#;
        run(tool("sh").args(["-ec", assemble, BINARY]).arg(image.path())).ok();
        Self { lab, bridge, image, pods: AtomicU8::new(1) }
    }

    /// One more pod of this Deployment, with empty volumes.
    pub fn start(&self, namespace: &str, deployment: &str) -> Pod {
        let get = |kind, name| self.lab.kubectl(&["-n", namespace, "get", kind, name, "-o", "json"]).success();
        let template = get("deployment", deployment).unwrap().json()["spec"]["template"].take();
        let (spec, container) = (&template["spec"], &template["spec"]["containers"][0]);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": {"name": "tried"}});
        let mut admit = self.lab.program("kubectl");
        admit.env("KUBECONFIG", self.lab.kubeconfig()).args(["-n", namespace, "create", "--dry-run=server", "-f-"]);
        run_with_input(admit.arg("--validate=false"), pod.to_string().as_bytes()).ok();

        let (ip, network, api) = self.connect();
        let address = self.lab.address();
        let (host, port) = address.split_once(':').unwrap();
        let service = [("KUBERNETES_SERVICE_HOST", host), ("KUBERNETES_SERVICE_PORT", port)];
        let mut variables = BTreeMap::from(service.map(|(name, value)| (name.to_owned(), value.to_owned())));
        for variable in items(&container["env"]) {
            let (field, secret) = (&variable["valueFrom"]["fieldRef"], &variable["valueFrom"]["secretKeyRef"]);
            let value = if field["fieldPath"] == "status.podIP" {
                ip.clone()
            } else if secret.is_object() {
                let Ok(found) = get("secret", text(&secret["name"])) else {
                    assert_eq!(secret["optional"], true, "{secret} is missing");
                    continue;
                };
                String::from_utf8(STANDARD.decode(text(&found.json()["data"][text(&secret["key"])])).unwrap()).unwrap()
            } else {
                let expand = |value: String, (name, with): (_, &String)| value.replace(&format!("$({name})"), with);
                variables.iter().fold(text(&variable["value"]).to_owned(), expand)
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }

        let user = ["runAsUser", "runAsGroup"].map(|id| spec["securityContext"][id].to_string());
        let sandbox = Sandbox { _api: api, network, root: self.files(namespace, spec), user, variables };
        assert!(container["command"].is_null(), "the image's entry point is the binary");
        let process = Process::spawn(&mut sandbox.command(&items(&container["args"]).map(text).collect::<Vec<_>>()));
        Pod { process, ip, template, sandbox }
    }

    /// An address on the bridge, and a way from the pod's loopback to the API server, which is on the test's.
    fn connect(&self) -> (String, Network, Process) {
        let (number, network) = (self.pods.fetch_add(1, Ordering::Relaxed), Network::new());
        let ip = format!("192.0.2.{number}");
        self.bridge
            .ip(&format!("link add pod{number} up master pods type veth peer name eth0 netns {}", network.pid()));
        network.ip(&format!("address add {ip}/24 dev eth0"));
        network.ip("link set eth0 up");
        let api = network.reach(self.lab.address());
        (ip, network, api)
    }

    fn files(&self, namespace: &str, spec: &Value) -> TempDir {
        let (root, kubectl) = (tempfile::tempdir().unwrap(), |args: &[&str]| self.lab.kubectl(args).ok());
        run(tool("cp").arg("-alT").args([self.image.path(), root.path()])).ok();
        let token = kubectl(&["-n", namespace, "create", "token", text(&spec["serviceAccountName"])]);
        let ca = kubectl(&["config", "view", "--flatten", "-o=jsonpath={..certificate-authority-data}"]);
        let account = root.path().join(ACCOUNT);
        fs::create_dir_all(&account).unwrap();
        fs::write(account.join("ca.crt"), STANDARD.decode(ca).unwrap()).unwrap();
        fs::write(account.join("token"), token).unwrap();
        fs::write(account.join("namespace"), namespace).unwrap();
        for mount in items(&spec["containers"][0]["volumeMounts"]) {
            assert!(items(&spec["volumes"]).any(|it| it["name"] == mount["name"] && it["emptyDir"].is_object()));
            let volume = root.path().join(&text(&mount["mountPath"])[1..]);
            fs::create_dir_all(&volume).unwrap();
            fs::set_permissions(volume, fs::Permissions::from_mode(0o777)).unwrap();
        }
        run(tool("chmod").args(["-R", "a+rX"]).arg(root.path())).ok();
        root
    }

    /// Where a Service would send a connection, if it chose this pod.
    pub fn behind(&self, namespace: &str, service: &str, pod: &Pod) -> String {
        let spec = self.lab.kubectl(&["-n", namespace, "get", "service", service, "-o", "json"]).json()["spec"].take();
        assert_eq!(spec["selector"], pod.template["metadata"]["labels"]);
        pod.address(&spec["ports"][0]["targetPort"])
    }
}

impl Sandbox {
    fn command(&self, args: &[&str]) -> Command {
        let (mut command, [user, group]) = (inside(&self.network), &self.user);
        command.args(["unshare", "--mount-proc", "--setuid", user, "--setgid", group, "--root"]).arg(self.root.path());
        command.arg("/usr/local/bin/clustercontroller").args(args).envs(&self.variables);
        command
    }
}

impl Pod {
    /// As `kubectl exec` runs the binary. Splits at spaces.
    #[track_caller]
    pub fn exec(&self, line: &str) -> Run {
        self.exec_with_input(line, b"")
    }

    #[track_caller]
    pub fn exec_with_input(&self, line: &str, input: &[u8]) -> Run {
        run_with_input(&mut self.sandbox.command(&line.split(' ').collect::<Vec<_>>()), input)
    }

    /// Puts a file in its root folder.
    pub fn put(&self, name: &str, content: &str) {
        let file = self.sandbox.root.path().join(name);
        fs::write(&file, content).and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(0o644))).unwrap();
    }

    pub fn address(&self, port: &Value) -> String {
        let mut ports = items(&self.template["spec"]["containers"][0]["ports"]);
        format!("{}:{}", self.ip, ports.find(|named| named["name"] == *port).unwrap()["containerPort"])
    }

    pub fn get(&self, port: &Value, path: &str) -> Result<Run, Run> {
        assert!(self.process.is_running(), "the pod has ended");
        let url = format!("http://{}{path}", self.address(port));
        run(inside(&self.sandbox.network).args(["curl", "-sS", "--fail-with-body", &url])).success()
    }

    /// Until both of its probes pass.
    #[track_caller]
    pub fn wait_ready(&self) {
        for probe in ["livenessProbe", "readinessProbe"] {
            let get = &self.template["spec"]["containers"][0][probe]["httpGet"];
            eventually(probe, || self.get(&get["port"], text(&get["path"])));
        }
    }

    pub fn leads(&self) -> bool {
        self.get(&"metrics".into(), "/metrics").is_ok_and(|got| got.stdout.contains("\nclustercontroller_leader 1\n"))
    }
}
