//! `upgrade start|status|pause|resume|promote|rollback`.

use std::process::ExitCode;

use super::show;
use crate::{
    api::types::{Confirmation, NewUpgrade, UPGRADE, UpgradeStatus},
    cli::{
        client::{Client, Connection},
        output::{self, Output},
        rollouts::{self, Api, RolloutFlags, StateFlag, Status, Waiting},
        targets::Targets,
    },
};

const EXAMPLES: &str = "\
Only sites with --accept-upgrades take a release. One whose trial fails goes back by itself.

Examples:
  clustercontroller upgrade start 0.2.1 --all --wait
  clustercontroller upgrade start 3fa9c1d07b2e -l region=eu --wave canary=true --soak 10m";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Roll a release out to sites, in waves
    #[command(after_help = EXAMPLES, mut_args(RolloutFlags::with_defaults))]
    Start(Box<Start>),
    /// Show the latest upgrade, and which release runs where
    Status {
        #[command(flatten)]
        state: StateFlag,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
    /// Let no further site start the release
    Pause(Common),
    /// Go on with an upgrade that is paused, or try again one that has failed
    Resume {
        /// Agree to what would go back after a restore
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
    /// Go on to the next wave
    Promote {
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
    /// Take each site back to what it ran before, all at once
    #[command(mut_arg("wait", |flag| flag.help("Show progress until no site is still on its way back")))]
    Rollback {
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub struct Start {
    /// Its id, or a version that only one release has
    release: String,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    rollout: RolloutFlags,
    #[command(flatten)]
    common: Common,
}

/// What every `upgrade` command takes.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub fn api(client: Client) -> Api {
    Api::new(client, UPGRADE.to_owned())
}

impl Common {
    /// Gives an order, says what it has done, and with `--wait` follows it to its end.
    async fn order(
        &self,
        waiting: Waiting,
        call: impl AsyncFnOnce(&Api) -> anyhow::Result<UpgradeStatus>,
    ) -> anyhow::Result<ExitCode> {
        let api = api(self.connection.open()?);
        let reply = call(&api).await?;
        reply.warnings.iter().for_each(output::warn);
        waiting.report::<UpgradeStatus>(&api, &reply, &reply.overview(), &self.output).await
    }
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Start(start) => {
            let Start { release, waiting, targets, rollout, common } = *start;
            let new = NewUpgrade { release, targets: targets.required()?, rollout: rollout.options()? };
            common.order(waiting, async |api| api.post("", &new).await).await
        }
        Command::Status { state, waiting, common } => {
            waiting.show_status(&api(common.connection.open()?), &state.query(), &common.output, show::status).await
        }
        Command::Pause(common) => common.order(Waiting::default(), async |api| api.order("/pause").await).await,
        Command::Resume { yes, waiting, common } => {
            let resume = async |api: &Api| {
                rollouts::confirmed(yes, async |yes| api.post("/resume", &Confirmation { yes }).await).await
            };
            common.order(waiting, resume).await
        }
        Command::Promote { waiting, common } => common.order(waiting, async |api| api.order("/promote").await).await,
        Command::Rollback { waiting, common } => {
            common.order(waiting.for_rollback(), async |api| api.order("/rollback").await).await
        }
    }
}
