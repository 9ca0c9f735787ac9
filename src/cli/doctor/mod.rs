//! `doctor`: takes a controller's own steps to each parent and to its API server, and names the first that fails.
//!
//! It writes nothing, takes no lock and spends no token, so it may run beside the controller, or before it.

mod parent;
mod report;
mod trial;

use std::{process::ExitCode, time::Duration};

use futures::{FutureExt, future::join_all};
use report::{Check, Report};

use super::{flags::ControllerFlags, output::Output};
use crate::{
    daemon::{Settings, Usage},
    edge::{self, Edge},
    message::{Code, Reason},
    shim::{Kube, KubeError},
    store::SiteStore,
    text,
    tunnel::transport::{Dialer, ParentAddress},
};

/// Loading an identity from its Secret retries without end, which suits a controller but not `doctor`.
const IDENTITY_DEADLINE: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// With a controller's flags: try each step to its parents and its Kubernetes API, and name the first that fails
    Doctor {
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        flags: ControllerFlags,
    },
}

pub async fn run(Command::Doctor { output, flags }: Command) -> anyhow::Result<ExitCode> {
    let settings = flags.settings()?;
    let dialer = Dialer::from_env().map_err(|error| Usage(error.to_string()))?.with_identify(crate::ote::identify);
    let kube = Kube::find(settings.kube_config.as_deref());
    let pod = kube.as_ref().ok().and_then(Option::as_ref).filter(|kube| kube.in_pod());
    let link = match trial::parents(&settings)? {
        Some(parents) => try_site(&settings, parents, &dialer, pod).left_future(),
        None => link_up(&settings, &dialer, pod).right_future(),
    };
    let (mut checks, api) = tokio::join!(link, kubernetes(&settings, &kube));
    checks.push(api);

    let report = Report::new(checks);
    output.show(&report, || &report)?;
    match report.first_failure {
        None => Ok(ExitCode::SUCCESS),
        Some(failure) => anyhow::bail!("the first step that fails is {}, of {}", failure.step, failure.subject),
    }
}

async fn link_up(settings: &Settings, dialer: &Dialer, pod: Option<&Kube>) -> Vec<Check> {
    if settings.is_root() {
        let mut check = Check::new("root");
        check.pass("identity", "these flags name no parent; on a site, give doctor the controller's -p or --config");
        return vec![check];
    }
    let edge = open(settings, dialer, pod).await;
    // Without an identity the way to each parent can still be tried, up to its acceptor.
    let parents = settings.parents.iter().map(|address| parent::check(address, dialer, edge.as_ref().ok()));
    let (parents, replies): (Vec<_>, Vec<_>) = join_all(parents).await.into_iter().unzip();
    std::iter::once(identity(&edge, replies.into_iter().flatten().next())).chain(parents).collect()
}

/// For the trial of a site's next pod, which fails only for what would keep the site offline.
async fn try_site(settings: &Settings, parents: Vec<ParentAddress>, dialer: &Dialer, pod: Option<&Kube>) -> Vec<Check> {
    let edge = open(settings, dialer, pod).await;
    let Ok(opened) = &edge else { return vec![identity(&edge, None)] };
    let (parents, reply) = trial::reach_any(&parents, dialer, opened).await;
    std::iter::once(identity(&edge, reply)).chain(parents).collect()
}

/// `dry_run` is the root's reply to a trial of the site's token.
fn identity(edge: &Result<Edge, String>, dry_run: Option<Reason>) -> Check {
    let mut check = Check::new("site");
    let edge = match edge {
        Ok(edge) => edge,
        Err(fault) => return check.fail("identity", fault),
    };
    let state = match dry_run {
        _ if edge.is_enrolled() => "is enrolled",
        Some(reason) if reason.code == Code::WOULD_REFUSE => return check.fail("identity", reason),
        Some(reason) if reason.code == Code::WOULD_ENROL => "is not enrolled yet, and the root would accept its token",
        Some(_) => {
            "is not enrolled yet; its token is unchecked, as the root's release cannot check one without using it"
        }
        None => "is not enrolled yet; its token is unchecked, as the root was not reached",
    };
    check.pass("identity", format_args!("{} {state}", edge.name()));
    check
}

async fn open(settings: &Settings, dialer: &Dialer, pod: Option<&Kube>) -> Result<Edge, String> {
    let mut store = SiteStore::read_only(&settings.data_dir);
    if let Some(kube) = pod {
        store = store.in_pod(kube.client(), kube.namespace());
    }
    let config = edge::Config {
        name: settings.name.clone(),
        parents: settings.parents.clone(),
        token: settings.token.clone(),
        failover: edge::FailoverPolicy::Configured,
        heartbeat: None,
        listen: None,
        advertise: None,
        dialer: dialer.clone(),
        metrics: Default::default(),
    };
    match tokio::time::timeout(IDENTITY_DEADLINE, Edge::open(config, store)).await {
        Ok(Err(edge::OpenError::NoToken)) if settings.insecure => {
            Err("a plain site has none, so only the way to its parent's port is tried; give it a token".to_owned())
        }
        Ok(Err(error)) => Err(text::causes(&error)),
        Ok(Ok(mut edge)) => {
            edge.forget_removed_identity().await;
            Ok(edge)
        }
        Err(_) => Err("the Secret that holds it cannot be read; check the API server and the pod's rights".to_owned()),
    }
}

async fn kubernetes(settings: &Settings, found: &Result<Option<Kube>, KubeError>) -> Check {
    let mut check = Check::new("kubernetes");
    match found {
        Err(error) => return check.fail("kubeconfig", text::causes(error)),
        Ok(None) if settings.kube_config.is_none() => check.pass("kubeconfig", Kube::not_found_message()),
        Ok(None) => check.pass("kubeconfig", "none, so there is no destination api; -k names one"),
        Ok(Some(kube)) => {
            check.pass("kubeconfig", kube.origin());
            match kube.check().await {
                Ok(version) => check.pass("api", format_args!("{} runs {version}", kube.server())),
                Err(reason) => return check.fail("api", reason),
            }
        }
    }
    check
}
