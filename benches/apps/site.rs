//! Apps on one real site, with a real API server.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{manifests, meter, report::Row, rollouts::roll_out, support::*, trial::MIB};

const MAX_CHANGE_BYTES: u64 = 10_000;
const MAX_APPLY_SECONDS: f64 = 28.0;
const MAX_RESIDENT_MIB: f64 = 32.0;
const MAX_REPAIR_SECONDS: f64 = 60.0;
/// Bytes that follow each other within this belong to one exchange on the link.
const QUIET: Duration = Duration::from_secs(1);
/// Just under four default heartbeats.
const IDLE_FOR: Duration = Duration::from_secs(58);

struct Scene {
    site: Controller,
    root: Controller,
    tap: Tap,
    _controllers: Process,
    lab: Lab,
}

impl Scene {
    /// A Deployment is healthy only once its controller has seen it, so that runs too, with no limit on its requests.
    fn start() -> Self {
        let (lab, root) = (Lab::start(), Controller::root(&[]));
        let mut manager = lab.program("kube-controller-manager");
        manager.args(["--kubeconfig", lab.kubeconfig(), "--secure-port=0", "--leader-elect=false"]);
        manager.args(["--controllers=deployment,replicaset", "--kube-api-qps=1000", "--kube-api-burst=1000"]);
        let (controllers, tap) = (Process::spawn(&mut manager), Tap::start(&root.tunnel));
        let site = root.admit(Controller::site("shop", &tap, &root.token(&[])).with(&["-k", lab.kubeconfig()]));
        root.wait_cluster("shop", "healthy", |shop| shop["health"] == "healthy");
        controllers.wait_for_log("Caches are synced");
        Self { site, root, tap, _controllers: controllers, lab }
    }

    fn roll_out_small_apps(&self, count: u64) -> f64 {
        let app = |number| (format!("app-{number}"), manifests::small(&format!("app-{number}"), number));
        roll_out(&self.root, &Vec::from_iter((0..count).map(app)), 1)
    }

    /// Waits until the link is quiet, and gives its bytes so far.
    fn settled_bytes(&self) -> u64 {
        eventually("the link to be quiet", || {
            let before = self.tap.bytes();
            sleep(QUIET);
            (self.tap.bytes() == before).then_some(before)
        })
    }

    /// Waits for the start of the next exchange, and gives the bytes before it.
    fn next_exchange(&self) -> u64 {
        let before = self.settled_bytes();
        eventually("a heartbeat", || self.tap.bytes() > before);
        before
    }

    /// From the start of one exchange to that of another, so that no heartbeat is counted in part.
    fn idle_bytes_a_day(&self) -> f64 {
        let (first, start) = (self.next_exchange(), Instant::now());
        let (mut last, mut exchanges) = (first, 0.0);
        while start.elapsed() < IDLE_FOR {
            (last, exchanges) = (self.next_exchange(), exchanges + 1.0);
        }
        let bytes = (last - first) as f64 + exchanges * 3.0 * meter::HEADER_BYTES;
        bytes / start.elapsed().as_secs_f64() * 86_400.0 + meter::SIGNED_TIMES_BYTES
    }

    /// The seconds until a changed field, an added variable and a deleted object, each of another app, are repaired.
    fn repair_seconds(&self) -> f64 {
        let kubectl = |line: &str| self.lab.kubectl(&Vec::from_iter(line.split(' '))).ok();
        let start = Instant::now();
        kubectl(r#"patch configmap app-0 -p {"data":{"log_level":"debug"}}"#);
        kubectl("set env deployment/app-1 DEBUG=1");
        kubectl("delete service app-2");
        eventually("the drift to be repaired", || {
            sleep(Duration::from_millis(500));
            kubectl("get configmap app-0 -o jsonpath={.data.log_level}") == "info"
                && kubectl("get deployment app-1 -o jsonpath={.spec.template.spec.containers[0].env}").is_empty()
                && !kubectl("get service app-2 --ignore-not-found").is_empty()
        });
        start.elapsed().as_secs_f64()
    }
}

pub fn change() -> Vec<Row> {
    let (scene, first) = (Scene::start(), manifests::large("shop", 0));
    let second = first.replacen("log_level: info", "log_level: debug", 1);
    let [whole, changed] = [first, second].map(|yaml| {
        let before = scene.settled_bytes();
        roll_out(&scene.root, &[("shop".to_owned(), yaml)], 1);
        scene.settled_bytes() - before
    });
    assert_eq!(scene.lab.kubectl(&["get", "configmap", "shop-0", "-o", "jsonpath={.data.log_level}"]).ok(), "debug");
    let shown = |bytes| format!("{:.1} kB", bytes as f64 / 1000.0);
    vec![
        Row::new("a site's link, for the first revision of an app of 100 kB", shown(whole), "", true),
        Row::new("the same for a change of one line", shown(changed), "10 kB", changed < MAX_CHANGE_BYTES),
    ]
}

pub fn many_apps() -> Vec<Row> {
    let scene = Scene::start();
    let seconds = scene.roll_out_small_apps(100);
    let objects = scene.lab.kubectl(&["get", "configmaps,serviceaccounts,services,deployments", "-o", "name"]).ok();
    assert_eq!(objects.matches("/app-").count(), 400);
    let measured = format!("{seconds:.1} s ({:.1} s at the site)", scene.site.cpu_seconds());
    vec![Row::new("100 apps of four objects on one API server", measured, "28 s", seconds <= MAX_APPLY_SECONDS)]
}

pub fn at_rest() -> Vec<Row> {
    let scene = Scene::start();
    scene.roll_out_small_apps(20);
    let (start, cpu_before) = (Instant::now(), scene.site.cpu_seconds());
    let daily = scene.idle_bytes_a_day();
    let load = (scene.site.cpu_seconds() - cpu_before) / start.elapsed().as_secs_f64();
    let repair = scene.repair_seconds();
    let peak = scene.site.peak_memory_bytes() as f64 / MIB;
    vec![
        Row::new("a site with 20 apps: its peak memory", format!("{peak:.1} MiB"), "32 MiB", peak < MAX_RESIDENT_MIB),
        Row::new(
            "a day on its link while idle",
            format!("{:.2} MB", daily / 1e6),
            "2 MB",
            daily < meter::DAILY_BUDGET_BYTES,
        ),
        Row::new("its share of one core while idle", format!("{:.2}%", load * 100.0), "", true),
        Row::new(
            "until three kinds of drift are repaired",
            format!("{repair:.1} s"),
            "60 s",
            repair <= MAX_REPAIR_SECONDS,
        ),
    ]
}
