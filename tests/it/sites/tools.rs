//! A site two hops from its root, and the tools that an operator points at it.

use std::{
    fmt::Display,
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::*;

pub const SITE: &str = "shop";

pub struct Tree {
    pub root: Controller,
    pub relay: Controller,
    /// On the link from the site to the relay.
    pub link: Tap,
    pub site: Controller,
}

impl Tree {
    pub fn start(site_flags: &[&str]) -> Self {
        let root = Controller::root(&[]);
        let relay = root.join_relay("relay", &root, &[]);
        let link = Tap::start(&relay.tunnel);
        let site = Controller::site(SITE, &link, &root.token(&[])).with(&["--failover", "configured"]);
        let site = root.admit(site.with(site_flags));
        Self { root, relay, link, site }
    }

    /// The site's own result for `request` with these arguments.
    #[track_caller]
    pub fn request(&self, args: &[&str]) -> Value {
        self.root.request(&[&["-c", SITE], args].concat()).pop().expect("one result")
    }

    pub fn admin(&self) -> User {
        User::admin(&self.root)
    }

    pub fn user(&self, name: &str, role: &str) -> User {
        let credentials = self.root.cli(&["user", "add", name, "--role", role]).ok();
        User::new(&self.root, write(self.root.scratch(), &format!("{name}.credentials"), credentials).into(), name)
    }
}

/// Someone with credentials from the root, and a home folder that holds their kubeconfig.
pub struct User {
    credentials: PathBuf,
    home: PathBuf,
    api: SocketAddr,
}

impl User {
    pub fn admin(root: &Controller) -> Self {
        Self::new(root, root.data_dir().join("admin.kubeconfig"), "admin")
    }

    fn new(root: &Controller, credentials: PathBuf, name: &str) -> Self {
        let user = Self { credentials, home: root.scratch().join(name), api: root.api.address() };
        fs::create_dir_all(&user.home).unwrap();
        write(&user.home, "kubeconfig", run(&mut user.command(&["kubeconfig"])).ok());
        let config = run(&mut user.command(&["kubeconfig", "-o", "json"])).json();
        for (file, data) in [
            ("ca.pem", &config["clusters"][0]["cluster"]["certificate-authority-data"]),
            ("cert.pem", &config["users"][0]["user"]["client-certificate-data"]),
            ("key.pem", &config["users"][0]["user"]["client-key-data"]),
        ] {
            write(&user.home, file, BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap());
        }
        user
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = binary();
        command.args(args).env("CLUSTERCONTROLLER_CREDENTIALS", &self.credentials);
        command
    }

    pub fn kubectl(&self, lab: &Lab, args: &[&str]) -> Command {
        let mut command = lab.program("kubectl");
        command.env("HOME", &self.home).env("KUBECONFIG", self.home.join("kubeconfig"));
        command.args(["--context", SITE]).args(args);
        command
    }

    pub fn helm(&self, lab: &Lab, args: &[&str]) -> Command {
        let mut command = lab.program("helm");
        command.env("HOME", &self.home).env("KUBECONFIG", self.home.join("kubeconfig"));
        command.args(["--kube-context", SITE]).args(args);
        command
    }

    /// curl for a path at the root, exactly as it is written.
    pub fn curl(&self, path: &str, args: &[&str]) -> Command {
        let mut command = tool("curl");
        command.current_dir(&self.home).args(["-sSN", "--path-as-is", "--globoff", "--cacert", "ca.pem"]);
        command.args(["--cert", "cert.pem", "--key", "key.pem", "--connect-to", &format!("::{}", self.api)]);
        command.args(args).arg(format!("https://clustercontroller{path}"));
        command
    }

    /// A bare TLS connection to the root, which lasts until the root ends it.
    pub fn s_client(&self) -> Command {
        let mut command = tool("openssl");
        command.current_dir(&self.home).args(["s_client", "-quiet", "-cert", "cert.pem", "-key", "key.pem"]);
        command.arg("-connect").arg(self.api.to_string());
        command
    }

    /// Starts `forward` to the site, and gives the address that it listens on.
    #[track_caller]
    pub fn forward(&self, target: &str) -> (Process, SocketAddr) {
        let process = Process::spawn(&mut self.command(&["forward", SITE, target, "--listen", "127.0.0.1:0"]));
        let address = process.wait_for_stdout("127.0.0.1:").trim().parse().unwrap();
        (process, address)
    }
}

/// Gives the file's path.
pub fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) -> String {
    let path = folder.join(name);
    // A reader must never see half of it.
    fs::write(path.with_extension("new"), content)
        .and_then(|()| fs::rename(path.with_extension("new"), &path))
        .unwrap();
    path.to_str().unwrap().to_owned()
}

pub fn kubeconfig(cluster: Value, user: Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    });
    format!("{config:#}\n")
}

/// A tree whose site takes this plain HTTP server for its Kubernetes API, below the path `/base`.
pub fn tree_with_api(server: impl Display, flags: &[&str]) -> (Tree, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let config = kubeconfig(json!({"server": format!("http://{server}/base/")}), json!({"token": "site-secret"}));
    (Tree::start(&[&["-k", &write(folder.path(), "kubeconfig", config)], flags].concat()), folder)
}

/// The same bytes for the same length, with no period that a reordered piece could hide in.
pub fn noise(length: usize) -> Vec<u8> {
    let mut block = vec![0; 65_537];
    fastrand::Rng::with_seed(1).fill(&mut block);
    let mut bytes = block.repeat(length.div_ceil(block.len()));
    bytes.truncate(length);
    bytes
}

#[track_caller]
pub fn assert_holds(text: impl Display, part: &str) {
    assert!(text.to_string().contains(part), "expected {part:?} in: {text}");
}
