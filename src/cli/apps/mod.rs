//! `app`: says what clusters should run, and follows and steers its rollout.

mod api;
mod apply;
mod capabilities;
mod helm;
mod options;
mod program;
mod show;
mod source;
pub mod vars;
mod wait;

use std::process::ExitCode;

use http::Method;

use self::{
    api::App,
    options::{RolloutFlags, one_of},
    wait::Waiting,
};
use super::{
    client::{self, Connection},
    output::{self, Output},
};
use crate::{
    api::types::{
        APPS, AppName, AppQuery, AppSummary, Applied, ClusterState, Confirmation, RenderedApp, RevisionInfo, RollBack,
        Timestamp,
    },
    message::ClusterName,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a revision from manifests, a kustomization or a chart, and roll it out
    #[command(after_help = apply::EXAMPLES)]
    Apply(Box<apply::Arguments>),
    /// Show what `apply` with the same arguments would change, and where
    Diff(Box<apply::Arguments>),
    /// List the apps, with the state of each one's rollout
    List {
        /// Only the apps of this cluster
        #[arg(short, long, value_name = "NAME")]
        cluster: Option<ClusterName>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show an app's rollout, and which revision runs where
    Status {
        #[command(flatten)]
        app: Named,
        /// Only the clusters in this state
        #[arg(long, value_parser = one_of::<ClusterState>(&ClusterState::ALL.map(ClusterState::label)))]
        state: Option<ClusterState>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List an app's revisions, who made each, and how its rollout ended
    History(Named),
    /// Print one cluster's objects, without the values of Secrets and variables
    Render {
        #[command(flatten)]
        app: Named,
        /// The cluster whose name and labels are filled in
        #[arg(short, long, value_name = "NAME")]
        cluster: ClusterName,
        /// Which revision [default: the one that the cluster should run]
        #[arg(long, value_name = "N")]
        revision: Option<u32>,
    },
    /// Go back to an earlier revision: all at once, unless given waves
    #[command(mut_arg("windows", |flag| flag.hide(true)))]
    #[command(mut_arg("waves", |flag| flag.help("A number of clusters, a share or a label selector; repeatable")))]
    #[command(mut_arg("soak", |flag| flag.help("How long a wave must stay healthy")))]
    #[command(after_help = "The options hold for this rollback alone. Those that are left out are the app's.")]
    Rollback {
        #[command(flatten)]
        app: Named,
        /// Where to go [default: the last one before this whose rollout was completed]
        #[arg(long, value_name = "REVISION")]
        to: Option<u32>,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        rollout: RolloutFlags,
    },
    /// Remove an app from its clusters; one that is offline removes it on its return
    Delete {
        #[command(flatten)]
        app: Named,
        /// Leave its objects running, as nobody's
        #[arg(long)]
        keep_objects: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Let no further cluster start the revision
    Pause(Named),
    /// Go on with a rollout that is paused, or try again one that has failed
    Resume {
        #[command(flatten)]
        app: Named,
        /// Agree to what would go back or be removed after a restore
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Go on to the next wave
    Promote {
        #[command(flatten)]
        app: Named,
        #[command(flatten)]
        waiting: Waiting,
    },
}

/// What every command for one app takes.
#[derive(clap::Args)]
pub struct Named {
    /// The app's name
    name: AppName,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Named {
    fn open(&self) -> anyhow::Result<App> {
        Ok(App { name: self.name.clone(), client: self.connection.open()? })
    }
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let done = |result: anyhow::Result<()>| result.map(|()| ExitCode::SUCCESS);
    match command {
        Command::Apply(arguments) => apply::run(*arguments).await,
        Command::Diff(arguments) => apply::run(arguments.into_dry_run()).await,
        Command::List { cluster, output, connection } => {
            let route = client::with_query(APPS, &[("cluster", cluster.as_ref().map(ClusterName::as_str))]);
            let client = connection.open()?;
            let apps: Vec<AppSummary> = api::explained(&client, client.get(&route).await).await?;
            done(output.show(&apps, || show::list(&apps, Timestamp::now())))
        }
        Command::Status { app: named, state, waiting } => {
            let (app, query) = (named.open()?, AppQuery { state, ..AppQuery::default() });
            let mut status = app.status(&query).await?;
            let mut code = ExitCode::SUCCESS;
            if waiting.is_asked() {
                let ending = waiting.follow(&app, &status.app, &query).await?;
                code = ending.code;
                let Some(last) = ending.status else { return Ok(code) };
                status = last;
            }
            named.output.show(&status, || show::status(&status, Timestamp::now())).map(|()| code)
        }
        Command::History(named) => {
            let revisions: Vec<RevisionInfo> = named.open()?.get("/history").await?;
            done(named.output.show(&revisions, || show::history(&revisions)))
        }
        Command::Render { app: named, cluster, revision } => {
            let (route, revision) = (client::below("/clusters", cluster.as_str()), revision.map(|it| it.to_string()));
            let route = client::with_query(&route, &[("revision", revision.as_deref())]);
            let rendered: RenderedApp = named.open()?.get(&route).await?;
            done(named.output.show(&rendered, || show::objects(&rendered)))
        }
        Command::Rollback { app: named, to, waiting, rollout } => {
            let (app, order) = (named.open()?, RollBack { to, rollout: rollout.options()? });
            report(&app, &app.post("/rollback", &order).await?, &waiting, &named.output).await
        }
        Command::Delete { app: named, keep_objects, yes, waiting } => {
            let app = named.open()?;
            let delete = async |yes: bool| {
                let query = [("keepObjects", keep_objects.then_some("true")), ("yes", yes.then_some("true"))];
                app.call(Method::DELETE, &client::with_query(&app.route(), &query), None).await
            };
            report(&app, &api::confirmed(yes, delete).await?, &waiting, &named.output).await
        }
        Command::Pause(named) => {
            let app = named.open()?;
            report(&app, &app.order("/pause").await?, &Waiting::default(), &named.output).await
        }
        Command::Resume { app: named, yes, waiting } => {
            let app = named.open()?;
            let applied = api::confirmed(yes, async |yes| app.post("/resume", &Confirmation { yes }).await).await?;
            report(&app, &applied, &waiting, &named.output).await
        }
        Command::Promote { app: named, waiting } => {
            let app = named.open()?;
            report(&app, &app.order("/promote").await?, &waiting, &named.output).await
        }
    }
}

fn warn(warning: impl AsRef<str>) {
    output::note(format_args!("warning: {}", crate::text::line(warning.as_ref())));
}

/// Says what an order has done, and with `--wait` follows it to its end.
async fn report(app: &App, applied: &Applied, waiting: &Waiting, output: &Output) -> anyhow::Result<ExitCode> {
    applied.warnings.iter().for_each(warn);
    if !applied.removed.is_empty() {
        output::note(format_args!("the app {} is being removed from {}", app.name, output::some_of(&applied.removed)));
    }
    if !waiting.is_asked() {
        return output.show(applied, || show::outcome(&applied.app)).map(|()| ExitCode::SUCCESS);
    }
    // Text shows only counts, so it need not fetch every cluster.
    let query = AppQuery { limit: (!output.is_json()).then_some(1), ..AppQuery::default() };
    let ending = waiting.follow(app, &applied.app, &query).await?;
    match &ending.status {
        Some(status) => output.show(status, || show::summary(&status.app))?,
        None if output.is_json() => output::print_json(applied)?,
        None => {}
    }
    Ok(ending.code)
}
