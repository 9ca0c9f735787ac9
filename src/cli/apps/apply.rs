//! `app apply` and `app diff`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use super::{
    Named, api, show,
    source::{self, Source},
    vars, warn,
};
use crate::{
    api::types::{AppQuery, AppStatus, Applied, DriftMode, NewApp},
    cli::{
        output,
        rollouts::{self, RolloutFlags, Waiting, one_of},
        targets::Targets,
        values,
    },
    daemon::Usage,
    limits::MIB,
    manifest::Manifests,
};

const MAX_VARS_BYTES: usize = 16 * MIB;

pub const EXAMPLES: &str = "\
Targets, --namespace, --vars, --drift and the rollout's options keep their values when they are left out.

Examples:
  clustercontroller app apply till -l tier=shop -f manifests/ --wait
  clustercontroller app apply till --kustomize overlays/shops --vars shops.csv
  clustercontroller app apply till --chart ./chart --set image.tag=1.4 --wave canary=true --soak 10m";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    app: Named,
    /// The namespace of objects that name none [at first: default]
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// A CSV with a column `cluster`, and one for each ${vars.NAME}
    #[arg(long, value_name = "FILE")]
    vars: Option<PathBuf>,
    /// What a cluster does about objects that were changed by hand [at first: repair]
    #[arg(long, value_name = "MODE", value_parser = one_of::<DriftMode>(&["repair", "report", "off"]))]
    drift: Option<DriftMode>,
    /// Take over objects that exist and belong to no app
    #[arg(long)]
    adopt: bool,
    /// Change nothing, and show what would change
    #[arg(long)]
    dry_run: bool,
    /// Agree that clusters which are no longer targets lose the app
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    waiting: Waiting,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    rollout: RolloutFlags,
}

impl Arguments {
    pub fn into_dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { app: named, namespace, vars, drift, adopt, dry_run, yes, waiting, targets, source, rollout } =
        arguments;
    let (rollout, app) = (rollout.options()?, named.open()?);
    let present =
        app.find::<AppStatus>(&AppQuery { limit: Some(1), ..AppQuery::default() }).await?.map(|status| status.app);
    let (kept_targets, kept_namespace) = present.map(|app| (app.targets, app.namespace)).unzip();
    let manifests = {
        let targets = targets.optional()?.or(kept_targets).map_or_else(|| targets.required(), Ok)?;
        let namespace = namespace.as_deref().or(kept_namespace.as_deref()).unwrap_or("default");
        source.read(&named.name, &app.client, &targets, namespace).await?
    };
    let new = NewApp {
        name: named.name.clone(),
        vars: vars.map(|path| read_vars(&path, &manifests)).transpose()?,
        manifests: String::from_utf8(manifests.encode())?,
        source: Some(source.description()),
        targets: targets.optional()?,
        namespace,
        drift,
        adopt,
        rollout,
        dry_run,
        yes,
    };
    let apps = api(app.client.clone(), None);
    let send = async |yes| apps.post("", &NewApp { yes, ..new.clone() }).await;
    let applied: Applied = rollouts::confirmed(yes, send).await?;
    if dry_run {
        applied.warnings.iter().for_each(warn);
        if named.output.is_json() {
            output::print_json(&applied)?;
        } else {
            output::print_bytes(show::differences(&applied).as_bytes())?;
            output::note(show::dry_run_summary(&applied));
        }
        return Ok(ExitCode::SUCCESS);
    }
    let (name, revision) = (&named.name, applied.app.revision);
    output::note(match applied.created {
        true => format!("made revision {revision} of {name}, with {}", output::count(manifests.len(), "object")),
        false => format!("no new revision: {name} has this input as revision {revision}"),
    });
    named.report(&app, &applied, &waiting).await
}

/// As the JSON that the root takes.
fn read_vars(path: &Path, manifests: &Manifests) -> anyhow::Result<String> {
    let (name, text) = source::read_file(path, MAX_VARS_BYTES)?;
    let read = vars::parse(&text, &manifests.placeholders().vars).map_err(|fault| Usage(format!("{name}: {fault}")))?;
    read.warnings.iter().for_each(|warning| warn(format!("{name}: {warning}")));
    Ok(serde_json::to_string(&read.vars)?)
}
