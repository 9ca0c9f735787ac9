//! `app`: says what clusters should run, and follows and steers its rollout.

mod apply;
mod capabilities;
mod helm;
mod program;
mod show;
mod source;
pub mod vars;

use std::process::ExitCode;

use http::Method;

use super::{
    client::{self, Client, Connection},
    output::{self, Output, warn},
    rollouts::{self, Api, RolloutFlags, StateFlag, Waiting},
};
use crate::{
    api::types::{
        APPS, AppName, AppStatus, AppSummary, Applied, Confirmation, RenderedApp, RevisionInfo, RollBack, Timestamp,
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
        #[command(flatten)]
        state: StateFlag,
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
    fn open(&self) -> anyhow::Result<Api> {
        Ok(api(self.connection.open()?, Some(&self.name)))
    }

    /// Says what an order has done, and with `--wait` follows it to its end.
    async fn report(&self, app: &Api, applied: &Applied, waiting: &Waiting) -> anyhow::Result<ExitCode> {
        applied.warnings.iter().for_each(warn);
        if !applied.removed.is_empty() {
            output::note(format_args!(
                "the app {} is being removed from {}",
                self.name,
                output::some_of(&applied.removed)
            ));
        }
        waiting.report::<AppStatus>(app, applied, &show::overview(&applied.app), &self.output).await
    }
}

/// Of one app, or of all.
fn api(client: Client, name: Option<&AppName>) -> Api {
    Api::new(client, name.map_or_else(|| APPS.to_owned(), |name| client::below(APPS, name.as_str())))
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let done = |result: anyhow::Result<()>| result.map(|()| ExitCode::SUCCESS);
    match command {
        Command::Apply(arguments) => apply::run(*arguments).await,
        Command::Diff(arguments) => apply::run(arguments.into_dry_run()).await,
        Command::List { cluster, output, connection } => {
            let query = client::with_query("", &[("cluster", cluster.as_ref().map(ClusterName::as_str))]);
            let apps: Vec<AppSummary> = api(connection.open()?, None).get(&query).await?;
            done(output.show(&apps, || show::list(&apps, Timestamp::now())))
        }
        Command::Status { app: named, state, waiting } => {
            waiting.show_status(&named.open()?, &state.query(), &named.output, show::status).await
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
            named.report(&app, &app.post("/rollback", &order).await?, &waiting).await
        }
        Command::Delete { app: named, keep_objects, yes, waiting } => {
            let app = named.open()?;
            let delete = async |yes: bool| {
                let query = [("keepObjects", keep_objects.then_some("true")), ("yes", yes.then_some("true"))];
                client::json(app.fetch(Method::DELETE, &client::with_query("", &query), None).await?).await
            };
            named.report(&app, &rollouts::confirmed(yes, delete).await?, &waiting).await
        }
        Command::Pause(named) => {
            let app = named.open()?;
            named.report(&app, &app.order("/pause").await?, &Waiting::default()).await
        }
        Command::Resume { app: named, yes, waiting } => {
            let app = named.open()?;
            let applied =
                rollouts::confirmed(yes, async |yes| app.post("/resume", &Confirmation { yes }).await).await?;
            named.report(&app, &applied, &waiting).await
        }
        Command::Promote { app: named, waiting } => {
            let app = named.open()?;
            named.report(&app, &app.order("/promote").await?, &waiting).await
        }
    }
}
