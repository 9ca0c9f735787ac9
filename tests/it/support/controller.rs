//! One controller: a data folder and ports that outlive each of its processes.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fmt::Display,
    net::TcpStream,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::{BINARY, Port, Process, eventually, http_get, released, tool};

/// Its own settings are passed as variables, so any flag overrides them. It derefs to its latest [`Process`].
pub struct Controller {
    /// Oldest first. Those that have ended are kept for their logs.
    processes: Vec<Process>,
    pub name: String,
    pub args: Vec<String>,
    pub variables: BTreeMap<String, OsString>,
    /// A command that sets something up and then becomes the rest of its arguments, such as `nsenter`.
    pub wrapper: Vec<String>,
    /// What its next start and its operator's commands run.
    pub program: PathBuf,
    pub tunnel: Port,
    pub api: Port,
    pub metrics: Port,
    dir: TempDir,
}

impl Controller {
    /// Not yet started, without Kubernetes, and a root until it is given a parent.
    pub fn new(name: &str) -> Self {
        let controller = Self {
            processes: Vec::new(),
            name: name.to_owned(),
            args: Vec::new(),
            variables: BTreeMap::new(),
            wrapper: Vec::new(),
            program: BINARY.into(),
            tunnel: Port::claim(),
            api: Port::claim(),
            metrics: Port::claim(),
            dir: tempfile::Builder::new().prefix("clustercontroller-test-").tempdir().unwrap(),
        };
        let (tunnel, metrics) = (controller.tunnel.to_string(), controller.metrics.to_string());
        let (data_dir, api) = (controller.data_dir(), controller.api.to_string());
        let controller = controller
            .env("CLUSTERCONTROLLER_DATA_DIR", data_dir)
            .env("CLUSTERCONTROLLER_TUNNEL_LISTEN", tunnel)
            .env("CLUSTERCONTROLLER_METRICS_LISTEN", metrics)
            .env("CLUSTERCONTROLLER_KUBE_CONFIG", "none");
        if name == "root" {
            controller.env("CLUSTERCONTROLLER_API_LISTEN", api)
        } else {
            controller.with(&["-n", name])
        }
    }

    /// A root that is started and ready.
    #[track_caller]
    pub fn root(args: &[&str]) -> Self {
        let root = Self::new("root").with(args).started();
        root.wait_ready();
        root
    }

    /// A site that is not yet started.
    pub fn site(name: &str, parent: impl Display, token: &str) -> Self {
        Self::new(name).with(&["-p", &parent.to_string()]).env("CLUSTERCONTROLLER_TOKEN", token)
    }

    pub fn with(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(ToString::to_string));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    /// It runs the last release, as do its operator's commands.
    pub fn released(mut self) -> Self {
        self.program = released().into();
        self
    }

    /// Stops it cleanly, and starts this build in its place.
    #[track_caller]
    pub fn upgrade(&mut self) {
        self.terminate().ok();
        self.program = BINARY.into();
        self.start();
    }

    /// From the next start on, `flag` has this value alone.
    pub fn set(&mut self, flag: &str, value: impl Display) {
        while let Some(at) = self.args.iter().position(|arg| arg == flag) {
            self.args.drain(at..at + 2);
        }
        self.args.extend([flag.to_owned(), value.to_string()]);
    }

    pub fn forget_token(&mut self) {
        self.variables.remove("CLUSTERCONTROLLER_TOKEN");
    }

    /// A folder for the test's own files.
    pub fn scratch(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch().join("data")
    }

    pub(super) fn binary(&self) -> Command {
        let Some((program, args)) = self.wrapper.split_first() else { return tool(&self.program) };
        let mut command = tool(program);
        command.args(args).arg(&self.program);
        command
    }

    /// The binary with `first`, such as `doctor`, and then all of this controller's settings.
    pub fn command(&self, first: &[&str]) -> Command {
        let mut command = self.binary();
        command.args(first).args(&self.args).envs(&self.variables);
        command
    }

    /// Returns at once, for a start that is meant to fail.
    #[track_caller]
    pub fn spawn(&mut self) -> &Process {
        self.spawn_with_stdin(Stdio::piped())
    }

    #[track_caller]
    pub fn spawn_with_stdin(&mut self, stdin: Stdio) -> &Process {
        assert!(!self.processes.last().is_some_and(Process::is_running), "{} is running already", self.name);
        self.processes.push(Process::spawn_with_stdin(&mut self.command(&[]), stdin));
        self
    }

    /// Returns once it listens, which is before it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        eventually(&format!("{} to listen", self.name), || {
            assert!(self.is_running(), "{} ended at its start", self.name);
            TcpStream::connect(self.metrics.address())
        });
    }

    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// kill -9, and a new start.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// `Err` says what it waits for.
    pub fn readiness(&self) -> Result<(), String> {
        match http_get(self.metrics.address(), "/readyz").map_err(|error| error.to_string())? {
            (200, _) => Ok(()),
            (_, awaited) => Err(awaited),
        }
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        eventually(&format!("{} to be ready", self.name), || {
            assert!(self.is_running(), "{} has ended", self.name);
            self.readiness()
        });
    }

    /// Waits until `/readyz` gives a cause that holds `text`, and returns the cause.
    #[track_caller]
    pub fn wait_unready(&self, text: &str) -> String {
        eventually(&format!("{} to be unready because of {text:?}", self.name), || {
            match http_get(self.metrics.address(), "/readyz") {
                Ok((503, cause)) if cause.contains(text) => Ok(cause),
                other => Err(other),
            }
        })
    }

    /// The sum of the samples whose line starts with `clustercontroller_` and then `series`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (_, text) = http_get(self.metrics.address(), "/metrics").unwrap();
        let samples = text.lines().filter_map(|line| line.strip_prefix("clustercontroller_")?.strip_prefix(series));
        samples.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.processes.last().expect("the controller has been started")
    }
}
