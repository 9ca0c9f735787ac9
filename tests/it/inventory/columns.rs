//! Our tables beside kubectl's, for states that a real kubelet and real controllers made.

use std::collections::BTreeMap;

use regex::Regex;
use serde_json::{Value, json};

use super::{get, wait_rows};
use crate::support::*;

const IMAGE: &str = "localhost/busybox:lab";
/// As process 1 it ignores SIGTERM, so a pod's end kills it.
const STAY: &str = "exec sleep 9999";

/// A row's cells by their heading.
pub type Cells = BTreeMap<String, String>;

/// The rows of a table of ours or of kubectl's, by name. Two spaces part the columns of both.
pub fn table(text: &str) -> BTreeMap<String, Cells> {
    let cells = |line: &str| -> Vec<_> {
        line.split("  ").map(|cell| cell.trim().replace("<none>", "-")).filter(|cell| !cell.is_empty()).collect()
    };
    let mut lines = text.lines().map(cells);
    let headings = lines.next().unwrap_or_default();
    let rows = lines.map(|cells| headings.iter().cloned().zip(cells).collect::<Cells>());
    rows.map(|row| (row["NAME"].clone(), row)).collect()
}

/// These cells, with spaces between.
pub fn pick(row: &Cells, headings: &str) -> String {
    headings.split(' ').map(|heading| row.get(heading).map_or("?", String::as_str)).collect::<Vec<_>>().join(" ")
}

/// A site that reports one namespace of the lab with a node.
struct Scene {
    lab: &'static Lab,
    namespace: &'static str,
    root: Controller,
    _site: Controller,
    /// Nothing listens here, so no image can be pulled from it.
    registry: Port,
}

impl Scene {
    fn start(namespace: &'static str) -> Self {
        let (lab, root) = (Lab::shared_node(), Controller::root(&[]));
        lab.kubectl(&["create", "namespace", namespace]).ok();
        let site = root.join("shop", &root, &["-k", lab.kubeconfig(), "--inventory-namespaces", namespace]);
        let scene = Self { lab, namespace, root, _site: site, registry: Port::claim() };
        eventually("the namespace's account", || scene.kubectl("get serviceaccount default").success());
        scene
    }

    fn kubectl(&self, line: &str) -> Run {
        self.lab.kubectl(&["-n", self.namespace].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
    }

    fn missing_image(&self) -> String {
        format!("localhost:{}/missing:1", self.registry.address().port())
    }

    fn create<'a>(&self, version: &str, kind: &str, specs: impl IntoIterator<Item = (&'a str, Value)>) {
        let object = |(name, spec)| {
            let metadata = json!({"namespace": self.namespace, "name": name, "labels": {"app": name}});
            json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
        };
        let items = Value::from_iter(specs.into_iter().map(object));
        self.lab.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    }

    /// Waits until `judge` has once accepted each name's pair of rows, kubectl's and then ours.
    ///
    /// An object in a crash loop keeps changing, so all need not agree at the same moment.
    #[track_caller]
    fn compare<T>(
        &self,
        kind: &str,
        mut due: BTreeMap<&str, T>,
        judge: impl Fn(&Cells, &Cells, &T) -> Result<(), String>,
    ) {
        eventually(&format!("{kind} as kubectl has them"), || {
            let theirs = table(&self.kubectl(&format!("get {kind} -o wide")).ok());
            let ours = table(&get(&self.root, kind).ok());
            let mut faults = Vec::new();
            due.retain(|name, case| {
                let rows = theirs.get(*name).zip(ours.get(*name)).ok_or("missing".to_owned());
                let verdict = rows.and_then(|(theirs, ours)| judge(theirs, ours, case));
                verdict.map_err(|fault| faults.push(format!("{name}: {fault}"))).is_err()
            });
            if faults.is_empty() { Ok(()) } else { Err(faults) }
        });
    }
}

impl Drop for Scene {
    /// Or its crash loops would load the machine for the other tests.
    fn drop(&mut self) {
        self.kubectl(&format!("delete namespace {} --wait=false", self.namespace));
    }
}

pub fn same(expected: String, ours: String) -> Result<(), String> {
    if expected == ours { Ok(()) } else { Err(format!("expected {expected}, and we show {ours}")) }
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["sh", "-c", script]})
}

fn sidecar(script: &str) -> Value {
    with(container("side", script), json!({"restartPolicy": "Always"}))
}

/// The spec of a pod that runs this script. It has no network of its own, because each new interface on the machine
/// makes Chromium, in other tests, drop the connections that it is opening.
fn pod(script: &str, more: Value) -> Value {
    with(
        json!({"hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container("main", script)]}),
        more,
    )
}

/// Each pod's name and spec, a pattern for kubectl's READY, STATUS and RESTARTS in the state that is meant, and whether
/// it is healthy then.
fn pods(missing_image: &str) -> Vec<(&'static str, Value, &'static str, bool)> {
    let main = |more| pod(STAY, json!({"containers": [with(container("main", STAY), more)]}));
    let after = |inits: &[Value]| pod(STAY, json!({"initContainers": inits}));
    let once = |spec| with(spec, json!({"restartPolicy": "Never"}));
    let job = |script| once(pod(script, json!({})));
    let job_with_sidecar = |script| with(job(script), json!({"initContainers": [sidecar(STAY)]}));
    let never = json!({"exec": {"command": ["false"]}, "periodSeconds": 60, "failureThreshold": 99});
    let absent_key = json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "a"}}}]});
    let absent_volume = json!({"volumes": [{"name": "v", "configMap": {"name": "absent"}}]});
    let mounts = json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let fails_once = with(container("a", "test -e /v/ran || { touch /v/ran; exit 1; }"), mounts.clone());
    let glutton = with(container("main", "exec tail /dev/zero"), json!({"resources": {"limits": {"memory": "32Mi"}}}));
    let two = |second| with(job(STAY), json!({"containers": [container("a", "true"), container("b", second)]}));
    vec![
        ("running", main(json!({})), "1/1 Running 0", true),
        ("completed", job("true"), "0/1 Completed 0", true),
        ("error", job("exit 3"), "0/1 Error 0", false),
        ("crash-loop", pod("exit 3", json!({})), "0/1 CrashLoopBackOff [1-9]", false),
        ("out-of-memory", with(job(STAY), json!({"containers": [glutton]})), "0/1 (OOMKilled|Error) 0", false),
        ("unpullable", main(json!({"image": missing_image})), "0/1 (ErrImagePull|ImagePullBackOff) 0", false),
        ("config-error", main(absent_key), "0/1 CreateContainerConfigError 0", false),
        ("creating", with(main(mounts), absent_volume), "0/1 ContainerCreating 0", false),
        ("not-ready", main(json!({"readinessProbe": never})), "0/1 Running 0", false),
        ("half-done", two(STAY), "1/2 NotReady 0", false),
        ("half-failed", two("exit 3"), "0/2 Completed 0", false),
        ("init-first", after(&[container("a", STAY), container("b", "true")]), "0/1 Init:0/2 0", false),
        ("init-second", after(&[container("a", "true"), container("b", STAY)]), "0/1 Init:1/2 0", false),
        ("init-error", once(after(&[container("a", "exit 3")])), "0/1 Init:Error 0", false),
        ("init-crash-loop", after(&[container("a", "exit 3")]), "0/1 Init:(CrashLoopBackOff|Error) [1-9]", false),
        (
            "init-retried",
            with(after(&[fails_once]), json!({"volumes": [{"name": "v", "emptyDir": {}}]})),
            "1/1 Running 0",
            true,
        ),
        ("sidecar", after(&[sidecar(STAY)]), "2/2 Running 0", true),
        ("sidecar-starting", after(&[with(sidecar(STAY), json!({"startupProbe": never}))]), "0/2 Init:0/1 0", false),
        ("sidecar-then-init", after(&[sidecar(STAY), container("a", STAY)]), "1/2 Init:1/2 0", false),
        ("sidecar-failing", after(&[sidecar("sleep 5; exit 3")]), "1/2 Init:(CrashLoopBackOff|Error) [1-9]", false),
        ("sidecar-killed", job_with_sidecar("true"), "0/2 Completed 0", true),
        ("sidecar-killed-after-error", job_with_sidecar("exit 3"), "0/2 Error 0", false),
        ("unschedulable", pod(STAY, json!({"nodeSelector": {"no": "such"}})), "0/1 Pending 0", false),
        ("gated", pod(STAY, json!({"schedulingGates": [{"name": "a"}]})), "0/1 SchedulingGated 0", false),
        ("terminating", pod(STAY, json!({"terminationGracePeriodSeconds": 600})), "1/1 Terminating 0", true),
        ("deadline", with(job(STAY), json!({"activeDeadlineSeconds": 5})), "0/1 .*", false),
    ]
}

/// Statuses that this kubelet cannot be made to write on cue, each with what kubectl makes of it.
fn written_statuses() -> [(&'static str, Value, &'static str); 3] {
    let ended = |how: Value| json!([{"name": "main", "state": {"terminated": how}}]);
    [
        ("evicted", json!({"phase": "Failed", "reason": "Evicted"}), "0/1 Evicted 0"),
        ("signal", json!({"containerStatuses": ended(json!({"exitCode": 137, "signal": 9}))}), "0/1 Signal:9 0"),
        ("no-reason", json!({"containerStatuses": ended(json!({"exitCode": 3}))}), "0/1 ExitCode:3 0"),
    ]
}

#[test]
fn pods_services_and_the_node_have_the_columns_of_kubectl() {
    let scene = Scene::start("pod-columns");
    let (pods, written) = (pods(&scene.missing_image()), written_statuses());
    scene.create("v1", "Pod", pods.iter().map(|(name, spec, ..)| (*name, spec.clone())));
    scene.create("v1", "Pod", written.iter().map(|(name, ..)| (*name, pod(STAY, json!({"schedulerName": "none"})))));
    for (name, status, _) in &written {
        scene.kubectl(&format!("patch pod {name} --subresource=status -p {}", json!({"status": status}))).ok();
    }
    let ports = json!([{"name": "a", "port": 80}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let services = [
        ("served", json!({"selector": {"app": "running"}, "ports": ports}), "1 -"),
        ("headless", json!({"selector": {"app": "sidecar"}, "clusterIP": "None"}), "1 -"),
        ("idle", json!({"selector": {"app": "not-ready"}, "type": "NodePort", "ports": ports}), "0 NoReadyEndpoints"),
        ("external", json!({"type": "ExternalName", "externalName": "localhost"}), "- -"),
    ];
    scene.create("v1", "Service", services.iter().map(|(name, spec, _)| (*name, spec.clone())));
    eventually("a pod to delete", || scene.kubectl("wait --for=condition=Ready pod/terminating").success());
    scene.kubectl("delete pod terminating --wait=false").ok();

    let made = pods.iter().map(|(name, _, state, is_healthy)| (*name, (*state, *is_healthy)));
    let states = made.chain(written.iter().map(|(name, _, state)| (*name, (*state, false))));
    let states =
        states.map(|(name, (state, is_healthy))| (name, (Regex::new(&format!("^{state}$")).unwrap(), is_healthy)));
    scene.compare("pods", states.collect(), |theirs, ours, (state, is_healthy)| {
        // kubectl adds the time of the last restart.
        let shown = format!("{} {}", pick(theirs, "READY STATUS"), theirs["RESTARTS"].split(' ').next().unwrap());
        if !state.is_match(&shown) {
            return Err(format!("kubectl shows {shown}, and not yet {state}"));
        }
        // We also say why a pod is still `Pending`, or `Running` and not ready, and add the cause of an eviction.
        let status = match (ours["REASON"].split(',').next().unwrap(), theirs["STATUS"].as_str()) {
            ("-", _) | ("Unschedulable", "Pending") | ("NotReady", "Running") => &ours["PHASE"],
            (reason, _) => reason,
        };
        let own = format!("{} {status} {}", ours["READY"], pick(ours, "RESTARTS NODE"));
        same(format!("{shown} {}", theirs["NODE"]), own)?;
        let unhealthy = table(&get(&scene.root, "pods --unhealthy").ok());
        same(format!("healthy: {is_healthy}"), format!("healthy: {}", !unhealthy.contains_key(&ours["NAME"])))
    });

    let details = [
        ("deadline", format!("DeadlineExceeded [{IMAGE}]")),
        ("half-failed", format!("Error [{IMAGE},{IMAGE}]")),
        ("sidecar-killed", format!("null [{IMAGE},{IMAGE}]")),
        ("unschedulable", format!("Unschedulable [{IMAGE}]")),
    ];
    eventually("the problems and images in JSON", || {
        let rows = scene.root.json(&["get", "pods"]);
        details.iter().try_for_each(|(name, expected)| {
            let row = rows.as_array().unwrap().iter().find(|row| row["name"] == *name).unwrap();
            same(expected.clone(), format!("{} {}", row["problem"], row["images"]).replace('"', ""))
        })
    });
    assert_eq!(pick(&table(&get(&scene.root, "pods").ok())["unpullable"], "IMAGES"), scene.missing_image());
    let exit_code = "get pod sidecar-killed -o jsonpath={.status.initContainerStatuses[0].state.terminated.exitCode}";
    eventually("the sidecar's kill", || same("137".into(), scene.kubectl(exit_code).ok()));

    scene.compare("services", services.map(|(name, _, more)| (name, more)).into(), |theirs, ours, more| {
        let expected = format!("{} {more}", pick(theirs, "TYPE CLUSTER-IP PORT(S)"));
        same(expected, pick(ours, "TYPE CLUSTER-IP PORTS ENDPOINTS PROBLEM"))
    });
    scene.compare("nodes", [("lab-node", ())].into(), |theirs, ours, ()| {
        same(pick(theirs, "STATUS ROLES VERSION INTERNAL-IP"), pick(ours, "STATUS ROLES VERSION ADDRESS"))
    });
}

#[test]
fn deployments_have_the_columns_and_the_rollout_status_of_kubectl() {
    let scene = Scene::start("deployment-columns");
    let missing = scene.missing_image();
    let create = |deployments: &[(&str, Value, Value)]| {
        let spec = |name: &str, pod: &Value, more: &Value| {
            let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
            with(json!({"selector": {"matchLabels": {"app": name}}, "template": template}), more.clone())
        };
        scene.create(
            "apps/v1",
            "Deployment",
            deployments.iter().map(|(name, pod, more)| (*name, spec(name, pod, more))),
        );
    };
    let good = || pod(STAY, json!({}));
    let bad = pod(STAY, json!({"containers": [{"name": "main", "image": missing}]}));
    let sized = with(container("main", STAY), json!({"resources": {"requests": {"memory": "1Mi"}}}));
    // It bars only pods that ask for resources.
    scene.kubectl("create quota none --hard=pods=0 --scopes=NotBestEffort").ok();
    create(&[
        ("complete", good(), json!({})),
        ("zero", good(), json!({"replicas": 0})),
        ("paused", good(), json!({})),
        ("stuck", good(), json!({})),
        ("late", bad, json!({"progressDeadlineSeconds": 1})),
        ("over-quota", pod(STAY, json!({"containers": [sized]})), json!({})),
    ]);
    for name in ["paused", "stuck"] {
        eventually("the first rollout", || scene.kubectl(&format!("rollout status deployment/{name}")).success());
    }
    scene.kubectl("rollout pause deployment/paused").ok();
    let states = |states: &[(&'static str, &str)]| {
        states.iter().map(|(name, state)| (*name, Regex::new(&format!("^{state}$")).unwrap())).collect()
    };
    let judge = |theirs: &Cells, ours: &Cells, state: &Regex| {
        let shown = pick(ours, "READY UP-TO-DATE ROLLOUT PROBLEM");
        if !state.is_match(&shown) {
            return Err(format!("we show {shown}, and not {state}"));
        }
        let columns = "READY UP-TO-DATE AVAILABLE IMAGES";
        same(pick(theirs, columns), pick(ours, columns))?;
        let status = scene.kubectl(&format!("rollout status --watch=false deployment/{}", ours["NAME"]));
        let words = match ours["ROLLOUT"].as_str() {
            "complete" => "successfully rolled out",
            "failed" => "exceeded its progress deadline",
            _ => "Waiting for deployment",
        };
        [&status.stdout, &status.stderr].iter().any(|it| it.contains(words)).then_some(()).ok_or(format!("{status:?}"))
    };
    scene.compare("deployments", states(&[("paused", "1/1 1 complete -")]), judge);

    scene.kubectl(&format!("set image deployment/paused deployment/stuck main={missing}")).ok();
    let expected = states(&[
        ("complete", "1/1 1 complete -"),
        ("zero", "0/0 0 complete -"),
        ("paused", "1/1 0 paused RolloutPaused"),
        ("stuck", "1/1 1 incomplete RolloutIncomplete,(ErrImagePull|ImagePullBackOff)"),
        ("late", "0/1 1 failed ProgressDeadlineExceeded,(ErrImagePull|ImagePullBackOff)"),
        ("over-quota", "0/1 0 incomplete FailedCreate"),
    ]);
    scene.compare("deployments", expected, judge);
    let unhealthy = ["late failed 0", "over-quota incomplete 0", "paused paused 1", "stuck incomplete 1"];
    wait_rows(&scene.root, "deployments --unhealthy", "name rollout oldReplicas", &unhealthy);
    let culprits = [format!("late [{missing}]"), format!("stuck [{missing}]")];
    wait_rows(&scene.root, "pods --unhealthy", "deployment images", &[&culprits[0], &culprits[1]]);

    scene.kubectl("rollout undo deployment/stuck").ok();
    scene.compare("deployments", states(&[("stuck", "1/1 1 complete -")]), judge);
}
