//! What stands behind a site in these tests: a namespace of a real API server, a service and an action.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
    process::Command,
};

use serde_json::Value;

use crate::support::*;

const OBJECTS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: NAMESPACE}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: NAMESPACE}, spec: {ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: till, namespace: NAMESPACE}, spec: {containers: [{name: c, image: till}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: NAMESPACE}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: 'web:1'}]}}
";

pub struct Shop {
    pub lab: &'static Lab,
    pub namespace: String,
    /// The destination `work`, which answers with the request's body.
    pub work: Service,
    /// The destination `echo`, which returns the bytes of a connection.
    echo: Server,
}

impl Shop {
    pub fn open(namespace: &str) -> Self {
        let lab = Lab::shared(0);
        lab.apply(&OBJECTS.replace("NAMESPACE", namespace));
        let echo = Server::start(|mut stream| std::io::copy(&mut stream.try_clone()?, &mut stream).map(drop));
        Self { lab, namespace: namespace.to_owned(), work: Service::echo(), echo }
    }

    /// Its controller, named `shop-1` and not yet started.
    pub fn site(&self, parent: &Controller, token: &str) -> Controller {
        Controller::site("shop-1", &parent.tunnel, token)
            .with(&["-k", self.lab.kubeconfig(), "--inventory-namespaces", &self.namespace])
            .with(&["--expose", &format!("work={},echo={}", self.work, self.echo), "--action", "greet=echo hello"])
    }

    /// How often `work` has been asked for `uri`.
    pub fn runs(&self, uri: &str) -> usize {
        self.work.requests().iter().filter(|request| request.uri == uri).count()
    }

    /// kubectl in its namespace, with this text as its kubeconfig.
    pub fn kubectl(&self, root: &Controller, kubeconfig: &str, line: &str) -> Command {
        let file = tempfile::NamedTempFile::new_in(root.scratch()).unwrap().keep().unwrap().1;
        std::fs::write(&file, kubeconfig).unwrap();
        let mut kubectl = self.lab.program("kubectl");
        kubectl.env("HOME", root.scratch()).env("KUBECONFIG", file);
        kubectl.args(["--context", "shop-1", "-n", &self.namespace]).args(line.split(' '));
        kubectl
    }
}

/// An operator's command, as one line with no quoting.
#[track_caller]
pub fn cli(root: &Controller, line: &str) -> Run {
    root.cli(&Vec::from_iter(line.split(' ')))
}

/// Waits until the root shows exactly these rows of `shop-1`, none of them stale, and returns them.
#[track_caller]
pub fn wait_rows(root: &Controller, kind: &str, names: &[&str]) -> Vec<Value> {
    eventually(&format!("the {kind} to be {names:?}"), || {
        let run = cli(root, &format!("get {kind} -c shop-1 -o json")).success()?;
        let rows = run.json().as_array().unwrap().clone();
        let is_current = rows.iter().all(|row| row["stale"] == false);
        if is_current && rows.iter().map(|row| &row["name"]).eq(names) { Ok(rows) } else { Err(run) }
    })
}

/// Sends more than a window through `forward`, and expects it back after a half-close.
#[track_caller]
pub fn assert_forwards(root: &Controller) {
    let forward = Process::spawn(&mut root.operator(&["forward", "shop-1", "echo", "--listen", "127.0.0.1:0"]));
    let mut stream = TcpStream::connect(forward.wait_for_stdout("127.0.0.1:").trim()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let (sent, mut returned) = (Vec::from_iter((0..2_000_000).map(|at| (at % 251) as u8)), Vec::new());
    let mut writer = stream.try_clone().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&sent).and_then(|()| writer.shutdown(Shutdown::Write)).unwrap());
        stream.read_to_end(&mut returned).unwrap();
    });
    assert!(returned == sent, "{} of {} bytes came back", returned.len(), sent.len());
}
