//! `--wait`: follows a rollout or a removal to its end, and says what happens on the way.

use std::{
    collections::{HashMap, HashSet},
    process::ExitCode,
    time::Duration,
};

use http::StatusCode;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::{
    api::Api,
    show,
    status::{Overview, Status, Subject},
    way_back::{self, WayBack},
};
use crate::{
    api::types::{AppQuery, ClusterState, RolloutState, Timestamp},
    cli::{
        client::Refused,
        output::{self, Output},
        values,
    },
    daemon::Usage,
    message::ClusterName,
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
    /// Whether the command asked for a rollback, so that a rollout which is rolled back has ended well.
    #[arg(skip)]
    wants_rollback: bool,
}

impl Waiting {
    pub fn at_most(timeout: Duration) -> Self {
        Self { wait: true, timeout: Some(timeout), ..Self::default() }
    }

    pub fn for_rollback(self) -> Self {
        Self { wants_rollback: true, ..self }
    }

    /// Prints a rollout's status: at once, or with `--wait` at its end.
    pub async fn show_status<S: Status>(
        &self,
        api: &Api,
        query: &AppQuery,
        output: &Output,
        text: impl FnOnce(&S, Timestamp) -> String,
    ) -> anyhow::Result<ExitCode> {
        let first: S = api.status(query).await?;
        let (code, last) = if self.wait {
            self.follow(api, &first.overview(), query).await?
        } else {
            (ExitCode::SUCCESS, Some(first))
        };
        last.map_or(Ok(()), |last| output.show(&last, || text(&last, Timestamp::now()))).map(|()| code)
    }

    /// Prints the root's `reply` to an order, or with `--wait` follows what it shows under way, and prints the end.
    pub async fn report<S: Status>(
        &self,
        api: &Api,
        reply: &impl Serialize,
        start: &Overview<'_>,
        output: &Output,
    ) -> anyhow::Result<ExitCode> {
        if !self.wait {
            return output.show(reply, || show::outcome(start)).map(|()| ExitCode::SUCCESS);
        }
        // Text shows only counts, so it need not fetch every cluster.
        let query = AppQuery { limit: (!output.is_json()).then_some(1), ..AppQuery::default() };
        let (code, last) = self.follow::<S>(api, start, &query).await?;
        match last {
            Some(status) => output.show(&status, || show::summary(&status.overview()))?,
            None if output.is_json() => output::print_json(reply)?,
            None => {}
        }
        Ok(code)
    }

    /// `query` says which clusters the last status lists. There is none if the app is gone, or the root never answered.
    async fn follow<S: Status>(
        &self,
        api: &Api,
        start: &Overview<'_>,
        query: &AppQuery,
    ) -> anyhow::Result<(ExitCode, Option<S>)> {
        let (subject, wants_rollback, progress, said) =
            (start.subject, self.wants_rollback, String::new(), HashSet::new());
        let mut follower =
            Follower { api, subject, wants_rollback, query, last: None, progress, said, offline_since: HashMap::new() };
        let is_success = match timeout(self.timeout.unwrap_or(Duration::MAX), follower.run()).await {
            Ok(outcome) => outcome?,
            Err(_) => {
                let command = subject.status_command();
                output::note(format_args!("stopped waiting; the clusters go on, and `{command}` shows them"));
                // So that JSON lists every cluster, if the root answers at once.
                if let Ok(Ok(status)) = timeout(LONGEST_PAUSE, api.find(query)).await {
                    follower.last = status;
                }
                false
            }
        };
        Ok((if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }, follower.last))
    }
}

struct Follower<'a, S> {
    api: &'a Api,
    subject: Subject<'a>,
    wants_rollback: bool,
    query: &'a AppQuery,
    last: Option<S>,
    /// The latest line about the whole. Empty while the root does not answer.
    progress: String,
    /// What has been shown: a reason once in each wave, and a cluster's error once in all.
    said: HashSet<(Option<u32>, String)>,
    offline_since: HashMap<ClusterName, Instant>,
}

impl<S: Status> Follower<'_, S> {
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
        let first_few = AppQuery { limit: Some(CLUSTERS_SHOWN), ..AppQuery::default() };
        let Some(status) = self.api.find::<S>(&first_few).await? else {
            output::note(match self.subject {
                Subject::App { name, .. } | Subject::Deletion { name, .. } => format!("{name} has been deleted"),
                Subject::Upgrade { .. } => format!("error: the root no longer has {}", self.subject.name()),
            });
            self.last = None;
            return Ok(Some(matches!(self.subject, Subject::Deletion { .. })));
        };
        let now = status.overview();
        let (is_success, last_words) = if let Some(successor) = successor(self.subject, &now) {
            (false, Some(format!("error: stopped waiting, as {successor}")))
        } else {
            self.tell(&status);
            self.last = Some(status.clone());
            match (now.subject, now.state) {
                (Subject::Deletion { .. }, _) if self.is_busy(&status, ClusterState::Removing).await? => {
                    return Ok(None);
                }
                (Subject::Deletion { name, .. }, _) => {
                    (true, Some(format!("clusters that are offline remove {name} on their return")))
                }
                (_, RolloutState::Progressing | RolloutState::Paused) => return Ok(None),
                (Subject::Upgrade { .. }, RolloutState::RolledBack) => {
                    match way_back::look::<S>(self.api, &mut self.offline_since).await? {
                        WayBack::UnderWay => return Ok(None),
                        WayBack::Ended { .. } if !self.wants_rollback => (false, Some(show::failure(&now))),
                        WayBack::Ended { failed } if failed.is_empty() => (true, None),
                        WayBack::Ended { failed } => {
                            let failed = output::some_of(&failed);
                            (false, Some(format!("error: {failed} could not go back; `upgrade status` says why")))
                        }
                    }
                }
                (_, RolloutState::RolledBack | RolloutState::Complete)
                    if self.is_busy(&status, ClusterState::Progressing).await? =>
                {
                    return Ok(None);
                }
                (_, RolloutState::RolledBack | RolloutState::Halted) => (false, Some(show::failure(&now))),
                (_, RolloutState::Complete) if self.wants_rollback => {
                    (false, Some(format!("error: {} has been resumed and completed", now.subject.name())))
                }
                (_, RolloutState::Complete) => (true, None),
            }
        };
        self.last = self.api.find(self.query).await?;
        last_words.iter().for_each(output::note);
        Ok(Some(is_success))
    }

    /// Whether a cluster that is online is in this state.
    async fn is_busy(&self, status: &S, state: ClusterState) -> anyhow::Result<bool> {
        let has_busy = |status: &S| status.rows().any(|row| row.state == state && !row.is_offline());
        let listed = status.rows().filter(|row| row.state == state).count();
        if has_busy(status) || status.overview().counts.get(&state).is_none_or(|count| *count == listed) {
            return Ok(has_busy(status));
        }
        let all = self.api.find(&AppQuery { state: Some(state), ..AppQuery::default() }).await?;
        Ok(all.as_ref().is_none_or(has_busy))
    }

    fn tell(&mut self, status: &S) {
        let rollout = status.overview();
        let progress = show::progress(&rollout);
        if progress != self.progress {
            output::note(&progress);
            self.progress = progress;
        }
        // The reason for a failure comes last, as the error.
        let reason = rollout.reason.filter(|_| rollout.is_open()).map(|it| (Some(rollout.wave), it.to_owned()));
        let errors = status.rows().filter_map(|row| Some((None, format!("{}: {}", row.cluster, row.error?))));
        for (wave, line) in reason.into_iter().chain(errors) {
            if self.said.insert((wave, line.clone())) {
                output::note(format_args!("  {}", text::line(&line)));
            }
        }
    }
}

/// What has taken the place of the rollout that is followed, if anything.
fn successor(followed: Subject, now: &Overview) -> Option<String> {
    let user = text::line(now.user);
    match (followed, now.subject) {
        (Subject::Deletion { .. }, Subject::Deletion { .. }) => None,
        (followed, present) if followed == present => None,
        (_, Subject::Deletion { name, .. }) => Some(format!("{name} is being deleted")),
        (_, Subject::App { revision, .. }) => Some(format!("revision {revision} by {user} has taken over")),
        (_, Subject::Upgrade { release, .. }) => Some(format!("release {release} by {user} has taken over")),
    }
}

/// Anything else may be a root that restarts, or a change of leader.
fn is_lasting(error: &anyhow::Error) -> bool {
    let is_refusal = |it: &Refused| it.status.is_client_error() && it.status != StatusCode::TOO_MANY_REQUESTS;
    error.is::<Usage>() || error.is::<serde_json::Error>() || error.downcast_ref().is_some_and(is_refusal)
}
