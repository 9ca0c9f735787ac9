//! What an operator does with a root, through the real command line.

use std::process::Command;

use serde_json::Value;

use super::{Controller, Run, eventually, run};

impl Controller {
    /// The binary with these arguments and this root's admin credentials.
    pub fn operator(&self, args: &[&str]) -> Command {
        let mut command = self.binary();
        command.args(args).env("CLUSTERCONTROLLER_DATA_DIR", self.data_dir());
        command
    }

    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Run {
        run(&mut self.operator(args))
    }

    /// Adds `-o json`, and asserts success.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let run = self.cli(&[args, &["-o", "json"]].concat());
        run.ok();
        run.json()
    }

    /// `token create` with these options.
    #[track_caller]
    pub fn token(&self, options: &[&str]) -> String {
        self.cli(&[&["token", "create"], options].concat()).ok()
    }

    /// Starts a site below `parent`, which may be this root, and waits until it is online.
    #[track_caller]
    pub fn join(&self, name: &str, parent: &Controller, args: &[&str]) -> Controller {
        self.admit(Self::site(name, &parent.tunnel, &self.token(&[])).with(args))
    }

    /// [`join`](Self::join), with the relay role.
    #[track_caller]
    pub fn join_relay(&self, name: &str, parent: &Controller, args: &[&str]) -> Controller {
        self.admit(Self::site(name, &parent.tunnel, &self.token(&["--relay"])).with(args))
    }

    /// Starts a site and waits until it is online. Its later starts have no token.
    #[track_caller]
    pub fn admit(&self, mut site: Controller) -> Controller {
        site.start();
        site.wait_ready();
        self.wait_online(&site.name);
        site.forget_token();
        site
    }

    /// Waits until `cluster get` shows something that satisfies `condition`, and returns it.
    #[track_caller]
    pub fn wait_cluster(&self, name: &str, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{name} to be {what}"), || {
            let run = self.cli(&["cluster", "get", name, "-o", "json"]).success()?;
            Some(run.json()).filter(&condition).ok_or(run)
        })
    }

    #[track_caller]
    pub fn wait_online(&self, name: &str) -> Value {
        self.wait_cluster(name, "online", |cluster| cluster["online"] == true)
    }

    #[track_caller]
    pub fn wait_offline(&self, name: &str) -> Value {
        self.wait_cluster(name, "offline", |cluster| cluster["online"] == false)
    }

    /// Waits until the cluster is online below this parent.
    #[track_caller]
    pub fn wait_below(&self, name: &str, parent: &str) -> Value {
        self.wait_cluster(name, &format!("below {parent}"), |c| c["online"] == true && c["parent"] == parent)
    }

    /// `request -o json` with these arguments: one result for each cluster, by name, whatever the exit code.
    #[track_caller]
    pub fn request(&self, args: &[&str]) -> Vec<Value> {
        let mut results = self.cli(&[&["request", "-o", "json"], args].concat()).json_lines();
        results.sort_by_key(|result| result["cluster"].to_string());
        results
    }

    /// Waits until every cluster in the list answers a request to `status`.
    #[track_caller]
    pub fn wait_answers(&self, list: &str) {
        eventually(&format!("{list} to answer"), || {
            self.cli(&["request", "-c", list, "-d", "status", "--timeout", "5s", "/"]).success()
        });
    }

    /// Waits until every CA but the current one has retired.
    #[track_caller]
    pub fn wait_ca_retired(&self) {
        eventually("the old CA to retire", || {
            let status = self.cli(&["ca", "status", "-o", "json"]).success()?;
            let (retired, generation) = (status.json()["retired"].as_u64(), status.json()["generation"].as_u64());
            if retired.map(|retired| retired + 1) == generation { Ok(()) } else { Err(status) }
        });
    }

    /// Rotates the CA, and waits until the old one has retired.
    #[track_caller]
    pub fn rotate_ca(&self) {
        self.cli(&["ca", "rotate"]).ok();
        self.wait_ca_retired();
    }

    /// The same for a root of release 0.1.0. That forgets a site which renews before `ca rotate` has returned, and
    /// waits ten minutes for it, unless the site attaches again.
    #[track_caller]
    pub fn rotate_ca_of_release<const N: usize>(&self, online: [&mut Controller; N]) {
        self.cli(&["ca", "rotate"]).ok();
        online.iter().for_each(|site| drop(site.wait_for_log("renewed the certificate")));
        for site in online {
            site.terminate().ok();
            site.start();
            self.wait_answers(&site.name);
        }
        self.wait_ca_retired();
    }
}
