//! `--wait`: follows a rollout or a removal to its end, and says what happens on the way.

use std::{collections::HashSet, process::ExitCode, time::Duration};

use http::StatusCode;
use tokio::time::{Instant, sleep, timeout};

use super::{api::App, show};
use crate::{
    api::types::{AppAtCluster, AppQuery, AppStatus, AppSummary, ClusterState, RolloutState},
    cli::{client::Refused, output, values},
    daemon::Usage,
    text,
};

const FIRST_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// Those that need attention come first, so these are the ones to tell of.
const CLUSTERS_SHOWN: usize = 20;

#[derive(Default, clap::Args)]
pub struct Waiting {
    /// Show progress until the end; exit 0 only if it is complete
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, and exit 1; the clusters go on
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = values::duration)]
    timeout: Option<Duration>,
}

pub struct Ending {
    pub code: ExitCode,
    /// `None` if the app is gone, or the root never answered.
    pub status: Option<AppStatus>,
}

impl Waiting {
    pub fn is_asked(&self) -> bool {
        self.wait
    }

    /// Follows what `start` shows under way. `query` says which clusters the ending lists.
    pub async fn follow(&self, app: &App, start: &AppSummary, query: &AppQuery) -> anyhow::Result<Ending> {
        let mut follower = Follower { app, start, query, last: None, progress: String::new(), said: HashSet::new() };
        let is_success = match timeout(self.timeout.unwrap_or(Duration::MAX), follower.run()).await {
            Ok(outcome) => outcome?,
            Err(_) => {
                output::note(format_args!(
                    "stopped waiting; the clusters go on, and `app status {}` shows them",
                    app.name
                ));
                // So that JSON lists every cluster, if the root answers at once.
                if let Ok(Ok(status)) = timeout(LONGEST_PAUSE, app.find(query)).await {
                    follower.last = status;
                }
                false
            }
        };
        Ok(Ending { code: if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }, status: follower.last })
    }
}

struct Follower<'a> {
    app: &'a App,
    start: &'a AppSummary,
    query: &'a AppQuery,
    last: Option<AppStatus>,
    /// The latest line about the whole. Empty while the root does not answer.
    progress: String,
    /// What has been shown: a reason once in each wave, and a cluster's error once in all.
    said: HashSet<(Option<u32>, String)>,
}

impl Follower<'_> {
    /// Whether it ended well.
    async fn run(&mut self) -> anyhow::Result<bool> {
        let started = Instant::now();
        loop {
            match self.look().await {
                Ok(Some(is_success)) => return Ok(is_success),
                Ok(None) => {}
                Err(error) if is_lasting(&error) => return Err(error),
                Err(_) if self.progress.is_empty() && started.elapsed() > FIRST_PAUSE => {}
                Err(error) => {
                    output::note(format_args!("waiting for the root: {}", text::causes(error.as_ref())));
                    self.progress.clear();
                }
            }
            sleep((started.elapsed() / 30).clamp(FIRST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    /// Whether it ended well, if it has ended.
    async fn look(&mut self) -> anyhow::Result<Option<bool>> {
        let (name, start) = (&self.app.name, self.start);
        let Some(status) = self.app.find(&AppQuery { limit: Some(CLUSTERS_SHOWN), ..AppQuery::default() }).await?
        else {
            output::note(format_args!("{name} has been deleted"));
            self.last = None;
            return Ok(Some(start.deleting));
        };
        let now = &status.app;
        let (is_success, last_words) = if now.deleting != start.deleting
            || (!now.deleting && now.revision != start.revision)
        {
            let successor = match now.deleting {
                true => format!("{name} is being deleted"),
                false => format!("revision {} by {} has taken over", now.revision, text::line(&now.user)),
            };
            (false, Some(format!("error: stopped waiting, as {successor}")))
        } else {
            self.tell(&status);
            self.last = Some(status.clone());
            match now.state {
                _ if now.deleting && self.is_busy(&status, ClusterState::Removing).await? => return Ok(None),
                _ if now.deleting => (true, Some(format!("clusters that are offline remove {name} on their return"))),
                RolloutState::Progressing | RolloutState::Paused => return Ok(None),
                RolloutState::RolledBack | RolloutState::Complete
                    if self.is_busy(&status, ClusterState::Progressing).await? =>
                {
                    return Ok(None);
                }
                RolloutState::RolledBack | RolloutState::Halted => (false, Some(show::failure(now))),
                RolloutState::Complete => (true, None),
            }
        };
        self.last = self.app.find(self.query).await?;
        last_words.iter().for_each(output::note);
        Ok(Some(is_success))
    }

    /// Whether a cluster that is online is in this state.
    async fn is_busy(&self, status: &AppStatus, state: ClusterState) -> anyhow::Result<bool> {
        let is_offline = |cluster: &AppAtCluster| cluster.note.as_ref().is_some_and(|note| note.starts_with("offline"));
        let has_busy = |status: &AppStatus| status.clusters.iter().any(|it| it.state == state && !is_offline(it));
        let listed = status.clusters.iter().filter(|cluster| cluster.state == state).count();
        if has_busy(status) || status.app.counts.get(&state).is_none_or(|count| *count == listed) {
            return Ok(has_busy(status));
        }
        let all = self.app.find(&AppQuery { state: Some(state), ..AppQuery::default() }).await?;
        Ok(all.as_ref().is_none_or(has_busy))
    }

    fn tell(&mut self, status: &AppStatus) {
        let progress = show::progress(&status.app);
        if progress != self.progress {
            output::note(&progress);
            self.progress = progress;
        }
        // The reason for a failure comes last, as the error.
        let is_open = matches!(status.app.state, RolloutState::Progressing | RolloutState::Paused);
        let reason = status.app.reason.clone().filter(|_| is_open);
        let errors = status.clusters.iter().filter_map(|it| Some(format!("{}: {}", it.cluster, it.error.as_ref()?)));
        for (wave, line) in reason.map(|it| (Some(status.app.wave), it)).into_iter().chain(errors.map(|it| (None, it)))
        {
            if self.said.insert((wave, line.clone())) {
                output::note(format_args!("  {}", text::line(&line)));
            }
        }
    }
}

/// Anything else may be a root that restarts, or a change of leader.
fn is_lasting(error: &anyhow::Error) -> bool {
    let is_refusal = |it: &Refused| it.status.is_client_error() && it.status != StatusCode::TOO_MANY_REQUESTS;
    error.is::<Usage>() || error.is::<serde_json::Error>() || error.downcast_ref().is_some_and(is_refusal)
}
