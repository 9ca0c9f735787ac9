//! Credentials that the root issued, in the hands of real curl and of the command line.

use std::{path::PathBuf, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Controller, Run, binary, run, run_with_input, tool};

pub struct Credentials {
    folder: TempDir,
    server: String,
    shows_certificate: bool,
}

#[derive(Debug)]
pub struct Reply {
    pub code: u16,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn refuses(&self, code: u16, text: &str) {
        let error = self.json()["error"].as_str().unwrap_or_default().to_owned();
        assert!(self.code == code && error.contains(text), "expected {code} and {text:?}: {self:?}");
    }
}

impl Credentials {
    /// A copy of the root's `admin.kubeconfig` as it is now.
    pub fn admin(root: &Controller) -> Self {
        Self::read(root, &std::fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap())
    }

    /// `user add` with these arguments.
    #[track_caller]
    pub fn user(root: &Controller, args: &[&str]) -> Self {
        Self::read(root, &root.cli(&[&["user", "add"], args].concat()).ok())
    }

    /// Trusts the root, and shows nothing.
    pub fn none(root: &Controller) -> Self {
        Self { shows_certificate: false, ..Self::admin(root) }
    }

    fn read(root: &Controller, kubeconfig: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("kubeconfig"), kubeconfig).unwrap();
        for (file, field) in [("ca", "authority-data: "), ("cert", "certificate-data: "), ("key", "key-data: ")] {
            let (_, coded) = kubeconfig.lines().find_map(|line| line.split_once(field)).unwrap();
            std::fs::write(folder.path().join(file), STANDARD.decode(coded).unwrap()).unwrap();
        }
        Self { folder, server: format!("https://{}", root.api), shows_certificate: true }
    }

    /// The same certificate, shown to the root of another fleet.
    pub fn against(mut self, root: &Controller) -> Self {
        let theirs = Self::admin(root);
        std::fs::copy(theirs.file("ca"), self.file("ca")).unwrap();
        self.server = theirs.server;
        self
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = binary();
        command.args(args).env("CLUSTERCONTROLLER_CREDENTIALS", self.file("kubeconfig"));
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Run {
        run(&mut self.command(args))
    }

    pub fn curl(&self, method: &str, path: &str) -> Command {
        let mut command = tool("curl");
        command.args(["-sSN", "--path-as-is", "--globoff", "-X", method, "--cacert"]).arg(self.file("ca"));
        if self.shows_certificate {
            command.arg("--cert").arg(self.file("cert")).arg("--key").arg(self.file("key"));
        }
        command.arg(format!("{}{path}", self.server));
        command
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Reply {
        let mut curl = self.curl(method, path);
        if !body.is_empty() {
            curl.args(["--data-binary", "@-"]);
        }
        let output = run_with_input(curl.args(["-w", "%{http_code}"]), body.as_bytes()).ok();
        let (body, code) = output.split_at(output.len() - 3);
        Reply { code: code.parse().unwrap(), body: body.to_owned() }
    }
}
