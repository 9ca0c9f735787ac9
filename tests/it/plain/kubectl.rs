//! The real kubectl, straight at an API server and through a plain cluster. The two must agree.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::PathBuf,
};

use serde_json::{Value, json};

use super::{LAB_1_17, original::Original, peer::Task};
use crate::support::*;

/// A plain cluster on a lab. Each way to it has a namespace of its own.
struct Ways {
    lab: &'static Lab,
    through: PathBuf,
    _running: (Original, Controller, Process),
}

/// As OTE-Stack calls its API server: it asks for JSON, and takes every patch for a JSON patch.
fn call(api: &str, task: &Task) -> (i32, String) {
    let (Task { method, uri, bodies, .. }, mut answer) = (task, String::new());
    let kind = if method == "PATCH" { "Content-Type: application/json-patch+json\r\n" } else { "" };
    let (body, mut stream) = (bodies.concat(), TcpStream::connect(api).unwrap());
    let headers = format!("Host: localhost\r\nAccept: application/json, */*\r\n{kind}Content-Length: {}", body.len());
    stream.write_all(format!("{method} {uri} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
}

impl Ways {
    fn to(lab: &'static Lab) -> Self {
        let proxy =
            Process::spawn(lab.program("kubectl").args(["--kubeconfig", lab.kubeconfig(), "proxy", "--port=0"]));
        proxy.wait_for_stdout("127.0.0.1:");
        let api = proxy.stdout().trim().rsplit(' ').next().unwrap().to_owned();
        let root = Controller::root(&["--insecure"]);
        let site = Original::with_api("s", &root.tunnel, move |task| call(&api, task));
        root.wait_online("s");
        let through = root.scratch().join("fleet.kubeconfig");
        std::fs::write(&through, root.cli(&["kubeconfig", "-c", "s"]).ok()).unwrap();
        for namespace in ["verbs-direct", "verbs-plain"] {
            lab.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}).to_string());
        }
        Self { lab, through, _running: (site, root, proxy) }
    }

    fn kubectl(&self, namespace: &str, line: &str, input: &Value) -> Run {
        let config = if namespace == "verbs-plain" { self.through.to_str().unwrap() } else { self.lab.kubeconfig() };
        let mut kubectl = self.lab.program("kubectl");
        kubectl.args(["--kubeconfig", config, "-n", namespace]).args(line.split(' '));
        run_with_input(&mut kubectl, input.to_string().as_bytes())
    }

    /// Runs it both ways, and compares the exit codes, the output, and what has become of the deployment.
    #[track_caller]
    fn agree(&self, line: &str, input: &Value, code: i32) -> Run {
        let [direct, plain] = ["verbs-direct", "verbs-plain"].map(|namespace| self.kubectl(namespace, line, input));
        assert_eq!((direct.code, plain.code), (code, code), "{direct:?}\n{plain:?}");
        assert_eq!(direct.stdout, plain.stdout, "{line}");
        let all = self.lab.kubectl(&["get", "--raw", "/apis/apps/v1/deployments?fieldSelector=metadata.name=verbs"]);
        let essence = |it: &Value| json!([it["metadata"]["labels"], it["metadata"]["finalizers"], it["spec"]]);
        let found: Vec<_> = all.json()["items"].as_array().unwrap().iter().map(essence).collect();
        assert!(found.is_empty() || found[0] == found[1], "{line}:\n{}\n{}", found[0], found[1]);
        plain
    }

    #[track_caller]
    fn refuse(&self, line: &str, input: &Value, remedy: &str) {
        self.kubectl("verbs-plain", line, input).fails(1, remedy);
    }
}

fn deployment(finalizers: Value, strategy: Value, pod: Value) -> Value {
    let labels = json!({"app": "verbs"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "verbs", "finalizers": finalizers},
        "spec": {"selector": {"matchLabels": labels}, "strategy": strategy, "template": template},
    })
}

/// The second changes the first in each way that a strategic merge patch knows.
fn versions() -> [Value; 2] {
    let env = |names: &[&str]| Value::from_iter(names.iter().map(|name| json!({"name": name, "value": "1"})));
    let first = json!({
        "containers": [
            {"name": "web", "image": "web:1", "args": ["a", "b"], "env": env(&["A", "B", "C"]), "workingDir": "/"},
            {"name": "old", "image": "old:1"},
        ],
        "tolerations": [{"key": "a", "operator": "Exists"}, {"key": "b", "operator": "Exists"}],
        "volumes": [{"name": "data", "emptyDir": {}}],
    });
    let second = json!({
        "containers": [
            {"name": "new", "image": "new:1", "ports": [{"containerPort": 80}]},
            {"name": "web", "image": "web:2", "args": ["b"], "env": env(&["C", "D", "A"])},
        ],
        "tolerations": [{"key": "b", "operator": "Exists"}],
        "volumes": [{"name": "data", "hostPath": {"path": "/data"}}, {"name": "more", "emptyDir": {}}],
    });
    [
        deployment(json!(["example.com/a", "example.com/b"]), json!({"type": "RollingUpdate"}), first),
        deployment(json!(["example.com/c", "example.com/a"]), json!({"type": "Recreate"}), second),
    ]
}

#[test]
fn kubectl_changes_a_plain_cluster_as_it_does_directly() {
    let (ways, [first, second], none) = (Ways::to(&LAB_1_17), versions(), Value::Null);
    let mut misspelt = first.clone();
    misspelt["spec"]["replikas"] = 2.into();
    ways.agree("apply -f -", &misspelt, 1).fails(1, "unknown field \"replikas\"");
    ways.agree("apply -f -", &first, 0);
    // What others add is kept, and in its place.
    let theirs = r#"{"spec":{"template":{"spec":{"volumes":[{"name":"theirs","emptyDir":{}}]}}}}"#;
    ways.agree(&format!("patch deployment verbs -p {theirs}"), &none, 0);
    ways.agree("apply --dry-run=server -f -", &second, 0);
    ways.agree("apply -f -", &second, 0);
    for (line, code) in [
        ("set image deployment/verbs web=web:3", 0),
        ("label deployment verbs tier=gold", 0),
        ("scale deployment verbs --replicas=3", 0),
        (r#"patch deployment verbs --type=merge -p {"metadata":{"finalizers":null,"labels":{"tier":null}}}"#, 0),
        (r#"patch deployment verbs --type=merge -p {"metadata":{"resourceVersion":"1"},"spec":{"replicas":9}}"#, 1),
        (r#"patch deployment verbs -p {"spec":{"template":{"spec":{"containers":[{"image":"nameless"}]}}}}"#, 1),
        ("scale deployment absent --replicas=3", 1),
        ("explain deployment.spec.strategy", 0),
    ] {
        ways.agree(line, &none, code);
    }
    ways.refuse("apply --server-side -f -", &second, "without --server-side");
    ways.refuse("create configmap verbs", &none, "--dry-run=client");
    let json = ways.kubectl("verbs-plain", "create configmap verbs --dry-run=client -o json", &none).json();
    ways.kubectl("verbs-plain", "create -f -", &json).ok();

    // The kubectl of that time asks the OpenAPI document whether the server has dry runs.
    let mut old = ways.lab.old_kubectl("1.17.5");
    old.arg("--kubeconfig").arg(&ways.through).args(["-n", "verbs-plain", "diff", "-f", "-"]);
    let diff = run_with_input(&mut old, first.to_string().as_bytes());
    assert!(diff.code == 1 && diff.stdout.contains("image: web:1"), "{diff:?}");
}

#[test]
fn kubectl_applies_to_a_plain_cluster_of_today() {
    let (ways, [first, second]) = (Ways::to(Lab::shared(0)), versions());
    ways.agree("apply -f -", &first, 0);
    ways.agree("apply -f -", &second, 0);
}
