//! The fleet and the browser that the cases share, and what they do with both.

use std::{fs, ops::Deref, path::PathBuf};

use serde_json::{Value, json};

use crate::{dashboard::browser::Browser, support::*};

/// Offline, as is `relay-east`.
pub const LONG_NAME: &str = "supermarket-north-east-region-harbour-street-store-0042";
pub const SERVICES: usize = 110;
const NAMESPACE: &str = "dashboard-cases";
const PRICES: &[u8] = br#"{"id":9007199254740993,"tags":["a, b"],"none":{}}"#;

/// `depot` has Kubernetes. Below `relay-west` are `shop-1`, which has actions, and the two that are offline.
pub struct Scene {
    browser: Browser,
    pub root: Controller,
    _sites: [Controller; 3],
    _till: Service,
}

impl Deref for Scene {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

fn objects() -> Value {
    let metadata = |name: String| json!({ "name": name, "namespace": NAMESPACE });
    let (labels, image) =
        (json!({ "app": "scales" }), format!("registry.example/shop/scales@sha256:{}", "0f".repeat(32)));
    let pod = json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "a", "image": image }] } });
    let spec = json!({ "replicas": 0, "selector": { "matchLabels": labels }, "template": pod });
    let mut items = vec![
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": NAMESPACE } }),
        json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata("scales".into()), "spec": spec }),
    ];
    items.extend((0..SERVICES).map(|number| {
        let spec = json!({ "type": "ExternalName", "externalName": "till.example" });
        json!({ "apiVersion": "v1", "kind": "Service", "metadata": metadata(format!("till-{number:03}")), "spec": spec })
    }));
    json!({ "apiVersion": "v1", "kind": "List", "items": items })
}

impl Scene {
    pub fn start() -> Self {
        let (lab, root) = (Lab::shared(1), Controller::root(&[]));
        lab.apply(&objects().to_string());
        let till = Service::start(|_, stream| respond(stream, 200, PRICES));
        let relay = root.join_relay("relay-west", &root, &[]);
        let hold = root.scratch().join("hold");
        let hold = format!("hold=sh -c 'echo $$ > {0}; while [ -e {0} ]; do sleep 0.1; done'", hold.display());
        let fail = "fail=sh -c 'echo one; echo two; echo jammed >&2; exit 3'";
        let shop =
            root.join("shop-1", &relay, &["--action", &hold, "--action", fail, "--expose", &format!("till={till}")]);
        let kinds = ["--inventory", "services,deployments", "--inventory-namespaces", NAMESPACE];
        let depot = root.join("depot", &root, &[&["-k", lab.kubeconfig()], &kinds[..]].concat());
        for site in [root.join_relay("relay-east", &relay, &[]), root.join(LONG_NAME, &relay, &[])] {
            site.kill();
            root.wait_offline(&site.name);
        }
        root.wait_cluster("depot", "listed", |depot| {
            depot["inventory"]["services"]["total"] == SERVICES && depot["inventory"]["deployments"]["total"] == 1
        });
        let scene = Self { browser: Browser::start(), root, _sites: [relay, shop, depot], _till: till };
        scene.devtools("Network.enable", json!({}));
        scene.sign_in(&scene.root.cli(&["ui"]).ok());
        scene
    }

    /// Undoes whatever a case that failed has left behind.
    pub fn recover(&self) {
        self.root.resume();
        let _ = fs::remove_file(self.hold());
        self.block(&[]);
        self.resize(1280);
        self.sign_in(&self.root.cli(&["ui"]).ok());
    }

    /// The action `hold` writes its process id here, and runs until the file is gone.
    pub fn hold(&self) -> PathBuf {
        self.root.scratch().join("hold")
    }

    /// Opens an address in a new document.
    pub fn load(&self, url: &str) {
        self.open("about:blank");
        self.open(url);
    }

    #[track_caller]
    pub fn sign_in(&self, link: &str) {
        self.load(link);
        self.sees("#account", "Live");
    }

    /// A cluster that is enrolled and offline, for a case to remove.
    pub fn enrol(&self, name: &str) {
        self.root.join(name, &self.root, &[]).kill();
        self.root.wait_offline(name);
    }

    /// Makes the browser's calls to these paths fail, and no others.
    pub fn block(&self, paths: &[&str]) {
        let urls = Vec::from_iter(paths.iter().map(|path| format!("*{path}*")));
        self.devtools("Network.setBlockedURLs", json!({ "urls": urls }));
    }

    /// Runs `between` between the two clicks, which the browser counts as one double click however long that takes.
    #[track_caller]
    pub fn double_click(&self, selector: &str, between: impl FnOnce()) {
        let find = format!("document.querySelector({})?.getBoundingClientRect().toJSON()", json!(selector));
        let area = eventually(selector, || Some(self.eval(&find)).filter(Value::is_object));
        let [x, y] = [["left", "right"], ["top", "bottom"]]
            .map(|edges| edges.map(|edge| area[edge].as_f64().unwrap()).iter().sum::<f64>() / 2.0);
        let click = |count: u8| {
            for event in ["mousePressed", "mouseReleased"] {
                let event = json!({ "type": event, "x": x, "y": y, "button": "left", "clickCount": count });
                self.devtools("Input.dispatchMouseEvent", event);
            }
        };
        click(1);
        between();
        click(2);
    }
}
