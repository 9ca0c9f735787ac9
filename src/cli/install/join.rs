//! Takes one host from wherever it is to online.
//!
//! A site counts as this host's only if the root holds the key that is on the host, so that a name which another
//! cluster has is never taken for a success.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::{
    Job, copy,
    hosts::Host,
    protocol::{Applied, Check, Found, Plan, Seen},
    report::{Joined, State},
    ssh::{Disconnected, Session},
};
use crate::{
    api::types::{CLUSTERS, Cluster, ClusterDetail, ClusterPatch, CreatedToken, NewToken, Span, TOKENS},
    cli::{client, output},
    message::ClusterName,
};

/// A site that cannot reach its parent yet has this long to join by itself.
const TOKEN_TTL: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(500);
const REDIAL: Duration = Duration::from_secs(1);

/// A host as it was when it was first sent its plan.
struct Before {
    name: ClusterName,
    is_member: bool,
    processes: Option<Vec<i32>>,
}

impl Job {
    /// ssh may run through a `forward` to the very controller that the plan restarts, or to one below it. So when the
    /// connection is lost after the plan was sent, the host is visited again to see what came of it.
    pub async fn join(&self, host: &Host) -> anyhow::Result<Joined> {
        let (mut before, mut deadline) = (None, None);
        loop {
            let attempt = self.attempt(host, &mut before).await;
            let (error, name) = match (attempt, &before) {
                (Err(error), Some(before)) if error.is::<Disconnected>() => (error, &before.name),
                (attempt, _) => return attempt,
            };
            if Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + self.wait) {
                let state = match self.cluster(name).await {
                    Ok(Some(known)) if known.cluster.online => "it is online, but its settings are unconfirmed",
                    Ok(_) => "it is not online, so see its log on the host",
                    Err(_) => "the root cannot say whether it is online",
                };
                let waited = output::span(self.wait);
                return Err(error.context(format!(
                    "ssh was cut off after the settings were sent, and could not connect again in {waited}; {state}"
                )));
            }
            sleep(REDIAL).await;
        }
    }

    async fn attempt(&self, host: &Host, before: &mut Option<Before>) -> anyhow::Result<Joined> {
        let mut parents = self.addresses(&host.parents).await?;
        let mut agent = copy::start_agent(&self.ssh, &host.target, &self.prefix, &self.binaries).await?;
        let Found { enrolled, has_parent, processes } = agent.receive().await?;
        if parents.is_empty() && !has_parent && !self.config_has_parent {
            parents = self.addresses(&[ClusterName::root().to_string()]).await?;
        }
        let name = enrolled.as_ref().map_or(&host.name, |enrolled| &enrolled.name).clone();
        if let Some(enrolled) = &enrolled {
            let remedy = "stop its controller and empty its data folder";
            ensure!(enrolled.fleet == self.fleet.id, "it belongs to another fleet, as {name}; to move it, {remedy}");
            ensure!(name == host.name || !host.is_named, "it has enrolled as {name}; use that name, or {remedy}");
        }

        let known = self.cluster(&name).await?;
        let is_member = known.as_ref().zip(enrolled).is_some_and(|(known, enrolled)| known.key == enrolled.key);
        let replace = known.is_some() && !is_member;
        ensure!(
            !replace || self.replace,
            "the name {name} belongs to another cluster; choose another, or give --replace"
        );
        let token = if is_member { None } else { Some(self.token(&name, host, replace).await?) };
        let secret = token.as_ref().map(|token| token.token.clone());
        let plan = Plan { name: name.clone(), parents, token: secret, extras: self.extras.clone() };
        let is_return = before.is_some();
        let before = before.get_or_insert_with(|| Before { name: name.clone(), is_member, processes });
        let applied = agent.ask(&plan).await;
        if let Some(token) = token.filter(|_| applied.is_err()) {
            // A token that cannot be deleted expires by itself.
            let _ = self.client.delete(&client::below(TOKENS, &token.info.id)).await;
        }
        let Applied { service, has_changed, processes, accepts_upgrades } = applied?;
        // The agent of the attempt that was cut off may have done all the work.
        let was_restarted = is_return && (processes.is_none() || processes != before.processes);

        let cluster = self.wait_online(&name, &mut agent).await?;
        let relabelled = self.label(&cluster, host).await?;
        let state = match (before.is_member, has_changed || was_restarted || relabelled) {
            (false, _) => State::Installed,
            (true, true) => State::Updated,
            (true, false) => State::Unchanged,
        };
        let is_ours = |running: &String| self.binaries.iter().any(|binary| binary.sha256 == *running);
        let runs_release = accepts_upgrades == Some(true) && cluster.binary.is_some_and(|running| !is_ours(&running));
        Ok(Joined { name, state, service, accepts_upgrades, runs_release })
    }

    async fn cluster(&self, name: &ClusterName) -> anyhow::Result<Option<ClusterDetail>> {
        let is_absent = |refused: &client::Refused| refused.status == StatusCode::NOT_FOUND;
        match self.client.get(&client::below(CLUSTERS, name.as_str())).await {
            Err(error) if error.downcast_ref().is_some_and(is_absent) => Ok(None),
            found => found.map(Some),
        }
    }

    /// A cluster's name stands for the address that it advertises.
    async fn addresses(&self, parents: &[String]) -> anyhow::Result<Vec<String>> {
        let mut addresses = Vec::new();
        for parent in parents {
            let found = match parent.parse() {
                Ok(name) => self.cluster(&name).await?,
                Err(_) => None,
            };
            addresses.push(match found.map(|found| found.cluster.address) {
                Some(Some(address)) => address.to_string(),
                Some(None) => bail!("its parent {parent} advertises no address; give the parent as HOST:PORT"),
                None if self.names.contains(parent.as_str()) => {
                    bail!("its parent {parent} has not joined; mend that first")
                }
                None => parent.clone(),
            });
        }
        Ok(addresses)
    }

    async fn token(&self, name: &ClusterName, host: &Host, replace: bool) -> anyhow::Result<CreatedToken> {
        let (ttl, name, labels) = (Some(Span(TOKEN_TTL)), Some(name.clone()), host.labels.clone());
        let new = NewToken { ttl, uses: Some(1), name, replace, labels, ..NewToken::default() };
        self.client.call(Method::POST, TOKENS, &new).await.context("cannot make its token")
    }

    async fn wait_online(&self, name: &ClusterName, agent: &mut Session) -> anyhow::Result<Cluster> {
        let deadline = Instant::now() + self.wait;
        loop {
            // Sleeping first gives the root time to learn that a replaced process has gone.
            sleep(POLL).await;
            let seen: Seen = agent.ask(&Check { is_online: false }).await?;
            let last_problem = seen.last_problem.as_deref().unwrap_or("its log has no warning");
            ensure!(!seen.has_ended, "the controller ended: {last_problem}");
            let is_this_host = |known: &ClusterDetail| known.cluster.online && Some(&known.key) == seen.key.as_ref();
            match self.cluster(name).await.map(|known| known.filter(is_this_host)) {
                Ok(Some(known)) => return agent.ask::<Seen>(&Check { is_online: true }).await.map(|_| known.cluster),
                _ if Instant::now() < deadline => {}
                Ok(None) => {
                    let waited = output::span(self.wait);
                    return Err(anyhow!("it runs and keeps trying, but is not online after {waited}: {last_problem}"));
                }
                Err(error) => return Err(error.context("it runs, but the root cannot say whether it is online")),
            }
        }
    }

    /// Says whether any label was missing.
    async fn label(&self, cluster: &Cluster, host: &Host) -> anyhow::Result<bool> {
        let missing = host.labels.iter().filter(|(key, value)| cluster.labels.get(*key) != Some(value));
        let labels = missing.map(|(key, value)| (key.clone(), Some(value.clone()))).collect();
        let patch = ClusterPatch { labels, ..ClusterPatch::default() };
        if !patch.labels.is_empty() {
            let route = client::below(CLUSTERS, cluster.name.as_str());
            self.client.call::<Cluster>(Method::PATCH, &route, &patch).await.context("cannot label it")?;
        }
        Ok(!patch.labels.is_empty())
    }
}
