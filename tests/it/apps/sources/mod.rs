//! What `app apply` reads, and what the `app` commands show of it.

mod charts;
mod files;
mod values;
mod waiting;

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::support::*;

/// A root, and the site `shop` on a shared lab. Commands run in a folder of their own, and find helm and kubectl.
struct Shop {
    root: Controller,
    site: Controller,
    lab: &'static Lab,
}

impl Shop {
    fn start() -> Self {
        let (root, lab) = (Controller::root(&["-v", "4"]), Lab::shared(0));
        let site = root.join("shop", &root, &["-k", lab.kubeconfig(), "-v", "4"]);
        Self { root, site, lab }
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.scratch().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
    }

    /// `app` with these words.
    fn command(&self, words: &str) -> Command {
        let mut command = self.root.operator(&["app"]);
        let tools = Path::new(self.lab.program("helm").get_program()).parent().unwrap().to_owned();
        command.args(words.split(' ')).env("PATH", tools).env("HOME", self.root.scratch());
        command.current_dir(self.root.scratch());
        command
    }

    #[track_caller]
    fn app(&self, words: &str) -> Run {
        run(&mut self.command(words))
    }

    /// Rolls the app out to `shop`, in a namespace of its name.
    #[track_caller]
    fn deploy(&self, name: &str, source: &str) -> Run {
        let run = self.app(&format!("apply {name} -c shop -n {name} --soak 0s --wait {source}"));
        run.ok();
        run
    }

    #[track_caller]
    fn object(&self, namespace: &str, name: &str) -> Value {
        self.lab.kubectl(&["get", "-n", namespace, name, "-o", "json"]).json()
    }
}

fn config_map(name: &str, data: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata: {data}\n")
}
