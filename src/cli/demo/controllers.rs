//! The demo's controllers: real processes of this program, on loopback ports that the kernel picks.

use std::{collections::BTreeMap, fs::File, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use http::Method;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};

use super::cleanup::Cleanup;
use crate::{
    api::types::{CLUSTERS, Cluster, CreatedToken, NewToken, TOKENS},
    cli::client::Client,
};

const JOIN_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);
const ANY_PORT: &str = "127.0.0.1:0";

pub struct Site {
    pub name: &'static str,
    pub parent: &'static str,
    pub relay: bool,
    pub kind: &'static str,
}

pub struct Controllers {
    cleanup: Cleanup,
    /// The root's process id, which is also the process group of all the controllers.
    group: Option<u32>,
    running: BTreeMap<&'static str, Child>,
    addresses: BTreeMap<&'static str, String>,
}

impl Controllers {
    pub async fn new() -> anyhow::Result<Self> {
        Ok(Self { cleanup: Cleanup::start().await?, group: None, running: BTreeMap::new(), addresses: BTreeMap::new() })
    }

    pub fn data_dir(&self, name: &str) -> PathBuf {
        self.cleanup.folder.join(name)
    }

    /// A place for a file, which goes with the demo.
    pub fn scratch(&self) -> PathBuf {
        self.cleanup.folder.join("copy")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.cleanup.folder.join(format!("{name}.log"))
    }

    pub fn process_id(&self, name: &str) -> Option<u32> {
        self.running.get(name)?.id()
    }

    pub async fn start_root(&mut self) -> anyhow::Result<Client> {
        self.start("root", &["--api-listen", ANY_PORT], None).await?;
        let credentials = self.data_dir("root").join("admin.kubeconfig");
        self.until("the root's credentials", async || Ok(credentials.exists().then_some(()))).await?;
        Client::from_file(credentials)
    }

    pub async fn join(&mut self, client: &Client, site: &Site) -> anyhow::Result<()> {
        let labels = [("kind".to_owned(), site.kind.to_owned())].into();
        let wanted = NewToken { name: Some(site.name.parse()?), relay: site.relay, labels, ..NewToken::default() };
        let created: CreatedToken = client.call(Method::POST, TOKENS, &wanted).await?;
        self.start_site(site, Some(created.token)).await
    }

    /// Without a token, this restarts a site with its stored identity and its old port.
    pub async fn start_site(&mut self, site: &Site, token: Option<String>) -> anyhow::Result<()> {
        let parent = self.addresses[site.parent].clone();
        self.start(site.name, &["--parent-cluster", &parent, "--accept-upgrades"], token).await
    }

    async fn start(&mut self, name: &'static str, flags: &[&str], token: Option<String>) -> anyhow::Result<()> {
        let mut command = Command::new(std::env::current_exe()?);
        // The user's variables and proxies are meant for a real fleet, and must not reach the demo.
        command.env_clear().envs(token.map(|token| ("CLUSTERCONTROLLER_TOKEN", token)));
        command.args(["--cluster-name", name, "--kube-config", "none"]).args(flags);
        command.args(["--tunnel-listen", self.addresses.get(name).map_or(ANY_PORT, String::as_str)]);
        command.arg("--data-dir").arg(self.data_dir(name));
        let log = self.log(name);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        let process = command.process_group(self.group.unwrap_or(0).cast_signed()).spawn()?;
        if self.group.is_none() {
            self.group = process.id();
            self.cleanup.guard(self.group.context("the root has no process id")?).await?;
        }
        self.running.insert(name, process);
        let listening = async || {
            let log = std::fs::read_to_string(&log)?;
            let rest = log.split_once("listener=tunnel address=").and_then(|(_, rest)| rest.split_once('\n'));
            Ok(rest.map(|(address, _)| address.to_owned()))
        };
        let address = self.until(&format!("{name} to listen"), listening).await?;
        self.addresses.insert(name, address);
        Ok(())
    }

    pub async fn kill(&mut self, name: &str) -> anyhow::Result<()> {
        Ok(self.running.remove(name).context("it is not running")?.kill().await?)
    }

    /// Waits until the root shows each of these clusters online, below a parent that `fits`.
    pub async fn until_online(
        &mut self,
        client: &Client,
        sites: &[&Site],
        fits: fn(&Site, &str) -> bool,
    ) -> anyhow::Result<()> {
        let settled = async || {
            let clusters: Vec<Cluster> = client.get(CLUSTERS).await?;
            let placed = |site: &&Site| {
                let found = clusters.iter().find(|cluster| cluster.name.as_str() == site.name && cluster.online);
                found.and_then(|cluster| cluster.parent.as_deref()).is_some_and(|parent| fits(site, parent))
            };
            Ok(sites.iter().all(placed).then_some(()))
        };
        self.until("the tree to settle", settled).await
    }

    async fn until<T>(&mut self, what: &str, found: impl AsyncFn() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
        let give_up = Instant::now() + JOIN_TIMEOUT;
        loop {
            let ended = self.running.iter_mut().find_map(|(name, process)| Some((*name, process.try_wait().ok()??)));
            if let Some((name, status)) = ended {
                let log = std::fs::read_to_string(self.log(name)).unwrap_or_default();
                bail!("{name} ended ({status}): {}", log.lines().last().unwrap_or("its log is empty"));
            }
            if let Some(found) = found().await? {
                return Ok(found);
            }
            if Instant::now() >= give_up {
                bail!("waited {JOIN_TIMEOUT:?} for {what}; try again when this machine is less busy");
            }
            sleep(POLL).await;
        }
    }

    pub async fn clear(mut self) {
        self.cleanup.finish().await;
        for process in self.running.values_mut() {
            let _ = process.kill().await;
        }
    }
}
