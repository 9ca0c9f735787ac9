//! What a site does with an app's objects, at real API servers and with real pods. See `docs/app-objects.md`.

mod charts;
mod drift;
mod own_chart;
mod ownership;
mod pods;
mod refusals;
mod webhooks;

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::{deploy, row, wait_app};
use crate::support::*;

/// A root, and a site named `shop` whose apps go into one namespace of a lab.
struct Shop<'a> {
    root: Controller,
    site: Controller,
    /// Between the two.
    link: Tap,
    lab: &'a Lab,
    namespace: &'static str,
}

impl<'a> Shop<'a> {
    fn new(lab: &'a Lab, namespace: &'static str) -> Self {
        let root = Controller::root(&[]);
        let link = Tap::start(&root.tunnel);
        let site = root.admit(Controller::site("shop", &link, &root.token(&[])).with(&["-k", lab.kubeconfig()]));
        Self { root, site, link, lab, namespace }
    }

    /// Waits for the rollout's end. `options` is split at spaces.
    #[track_caller]
    fn apply_with(&self, app: &str, objects: &[Value], options: &str) -> Run {
        let args = ["-c", "shop", "-n", self.namespace].into_iter().chain(options.split_whitespace());
        deploy(&self.root, app, &list(objects), &Vec::from_iter(args))
    }

    #[track_caller]
    fn apply(&self, app: &str, objects: &[Value]) {
        self.apply_with(app, objects, "").ok();
    }

    /// Asserts that the revision fails, and that `--wait` gives a cause with each of these texts.
    #[track_caller]
    fn refuses(&self, app: &str, objects: &[Value], texts: &[&str]) {
        assert_failed(&self.apply_with(app, objects, ""), texts);
    }

    #[track_caller]
    fn delete(&self, app: &str, options: &[&str]) {
        self.root.cli(&[&["app", "delete", app, "--yes"], options].concat()).ok();
        eventually("the app to be removed", || self.root.cli(&["app", "status", app]).code != 0);
    }

    /// The shop's row in the app's status, once it satisfies `condition`.
    #[track_caller]
    fn wait_status(&self, app: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let status =
            wait_app(&self.root, app, what, |status| !row(status, "shop").is_null() && condition(row(status, "shop")));
        row(&status, "shop").clone()
    }

    /// In the shop's namespace. Splits at spaces.
    #[track_caller]
    fn kubectl(&self, line: &str) -> Run {
        self.lab.kubectl(&Vec::from_iter(["-n", self.namespace].into_iter().chain(line.split(' '))))
    }

    /// Such as `configmap/a`. Null if there is none.
    #[track_caller]
    fn get(&self, object: &str) -> Value {
        let found = self.kubectl(&format!("get {object} --ignore-not-found -o json")).ok();
        if found.is_empty() { Value::Null } else { serde_json::from_str(&found).unwrap() }
    }

    #[track_caller]
    fn uid(&self, object: &str) -> String {
        self.get(object)["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("there is no {object}")).to_owned()
    }
}

impl Drop for Shop<'_> {
    /// Or its pods would load the machine for the other tests.
    fn drop(&mut self) {
        self.kubectl(&format!("delete namespace {} --wait=false", self.namespace));
    }
}

#[track_caller]
fn assert_failed(run: &Run, texts: &[&str]) {
    let said = format!("{}{}", run.stdout, run.stderr);
    assert!(run.code == 1 && texts.iter().all(|text| said.contains(text)), "expected {texts:?}: {run:?}");
}

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

/// `rest` is merged in, as a JSON merge patch.
fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), rest)
}

fn with(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn annotated(object: Value, annotations: Value) -> Value {
    with(object, json!({"metadata": {"annotations": annotations}}))
}

fn config(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"key": value}}))
}

/// On the host's network, which is quicker and gives the host no new address.
fn pod_spec(script: &str) -> Value {
    let container = json!({"name": "main", "image": "localhost/busybox:lab", "command": ["sh", "-c", script]});
    json!({"hostNetwork": true, "terminationGracePeriodSeconds": 0, "containers": [container]})
}

fn workload(kind: &str, name: &str, script: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec(script)});
    object("apps/v1", kind, name, json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}))
}

fn job(name: &str, script: &str) -> Value {
    let spec = with(pod_spec(script), json!({"restartPolicy": "Never"}));
    object("batch/v1", "Job", name, json!({"spec": {"backoffLimit": 0, "template": {"spec": spec}}}))
}

/// Of the kind `Widget` in this group, whose `spec` has this schema in each of these versions.
fn definition(group: &str, versions: &[&str], spec: Value) -> Value {
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let properties = json!({"spec": with(json!({"type": "object"}), spec), "status": status});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
    let version = |name| json!({"name": name, "served": true, "storage": name == versions[0], "schema": schema});
    let versions = Vec::from_iter(versions.iter().copied().map(version));
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": versions});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), json!({"spec": spec}))
}

/// `app apply till --wait` of a chart, with the lab's `helm`.
fn apply_chart(root: &Controller, lab: &Lab, site: &str, namespace: &str, chart: &Path) -> Command {
    let mut command = root.operator(&["app", "apply", "till", "-c", site, "-n", namespace, "--soak", "0s", "--wait"]);
    let helm = lab.program("helm");
    let programs = Path::new(helm.get_program()).parent().unwrap();
    command.env("PATH", programs).env("HOME", root.scratch()).arg("--chart").arg(chart);
    command
}
