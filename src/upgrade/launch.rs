//! The start and the end of a controller's process: which binary is to run, and a restart into another.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use tokio::sync::watch;
use tracing::warn;

use super::{
    child,
    files::{Files, MAX_FAILED_STARTS, cannot_start},
    handover::{Failure, Handover, Installed, Line, Role, Trial},
    supervisor,
};
use crate::{
    binary::{self, Architecture, SigningKey},
    message::{
        codec,
        content::Digest,
        release::{Program, Upgrades},
    },
    text,
};

pub struct Options {
    pub data_dir: PathBuf,
    pub accepts_upgrades: bool,
    pub keys: Vec<SigningKey>,
}

pub enum Launch {
    Run(Launched),
    /// Another release asks whether this one could start here.
    Check,
}

/// All that a site which accepts upgrades knows of how it was started.
pub struct Host {
    pub files: Files,
    pub keys: Vec<SigningKey>,
    pub installed: Installed,
    pub running: Digest,
    pub architecture: Architecture,
    /// It then began on trial.
    pub is_supervised: bool,
    /// Of the trial that has just ended.
    pub failure: Option<Failure>,
    /// Why the release that the site has kept is not what runs.
    pub fallback: Option<String>,
    /// Holds a value once the controller is to restart, with the trial that follows if one does.
    pub restart: watch::Sender<Option<Option<Trial>>>,
}

#[derive(Clone, Default)]
pub struct Launched {
    host: Option<Arc<Host>>,
    is_in_pod: bool,
    is_supervised: bool,
    /// To be logged once there is a log.
    pub warnings: Vec<String>,
}

/// Call it before the arguments are parsed. `None` unless this process was started to serve another.
pub async fn run_helper() -> Option<ExitCode> {
    let handover = Handover::received()?;
    // The kernel has named the process after its file, which is a digest or `exe`.
    let _ = fs::write("/proc/self/comm", env!("CARGO_PKG_NAME"));
    let error = match handover.role {
        Role::Supervise(trial) => match supervisor::supervise(&handover.installed, &trial).await {
            Ok(code) => return Some(code),
            Err(error) => error,
        },
        Role::Tether { program, then } => child::tether(&program, &Handover { role: *then, ..handover }),
        _ => return None,
    };
    let _ = writeln!(io::stderr(), "error: {error}");
    Some(ExitCode::FAILURE)
}

fn installed(digest: Digest) -> io::Result<Installed> {
    let file = fs::metadata(binary::OWN_FILE)?;
    let stamp = Digest::of(&codec::encode(&(digest, file.mtime(), file.mtime_nsec()))).0;
    // Only 32 bits, so that any reader of JSON holds the number exactly.
    let stamp = u32::from_le_bytes(std::array::from_fn(|at| stamp[at])).into();
    Ok(Installed { path: std::env::current_exe()?, digest, stamp })
}

/// Whether a process that now runs or supervises a release was started from this program's file, as that is today.
pub fn began_as_this_binary(pid: u32) -> bool {
    let is_own = |then: Installed| Some(installed(binary::own()?.digest).ok()?.stamp == then.stamp);
    Handover::of_process(pid).and_then(|handover| is_own(handover.installed)).unwrap_or(false)
}

/// Becomes the release that the site has kept. It returns if there is none, or with why that cannot run.
async fn become_kept(files: &Files, installed: &Installed, keys: &[SigningKey]) -> Result<(), String> {
    let kept = files.kept().await.map_err(|error| error.to_string())?;
    let Some(kept) = kept.filter(|it| it.installed == installed.stamp && it.binary != installed.digest) else {
        return Ok(());
    };
    files.verify(&kept, keys)?;
    if !files.count_start().await {
        return Err(format!("it has ended at its start {MAX_FAILED_STARTS} times in a row"));
    }
    let program = files.program(kept.binary);
    Err(cannot_start(&program, &Handover::new(installed, Role::Run(None)).exec(&program)))
}

/// May not return, if another binary is to run in this one's place.
pub async fn launch(Options { data_dir, accepts_upgrades, keys }: Options) -> Launch {
    let (installed_first, role) = Handover::received().map(|it| (it.installed, it.role)).unzip();
    if role == Some(Role::Check) {
        return Launch::Check;
    }
    let is_in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty());
    let is_supervised = role == Some(Role::OnTrial);
    if is_supervised {
        let log_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            Line::Error(text::line(&panic.to_string().replace('\n', " "))).tell();
            log_panic(panic);
        }));
    }
    let (mut launched, files) = (Launched { is_in_pod, is_supervised, ..Launched::default() }, Files { data_dir });
    let own = binary::own().and_then(|own| Some((own, installed_first.or_else(|| installed(own.digest).ok())?)));
    let warning = match own {
        _ if !accepts_upgrades => None,
        _ if is_in_pod => Some("--accept-upgrades is ignored in a pod, where the image decides".to_owned()),
        None => Some(format!("--accept-upgrades is ignored, as {} cannot be read", binary::OWN_FILE)),
        Some((binary::Own { digest: running, architecture }, installed)) => {
            let unusable = if role.is_none() { become_kept(&files, &installed, &keys).await.err() } else { None };
            let fallback =
                unusable.map(|it| format!("running the installed binary, and not the release from the root: {it}"));
            let failure = if let Some(Role::Run(failure)) = role { failure } else { None };
            let (warning, restart) = (fallback.clone(), Default::default());
            let host =
                Host { files, keys, installed, running, architecture, is_supervised, failure, fallback, restart };
            launched.host = Some(Arc::new(host));
            warning
        }
    };
    launched.warnings.extend(warning);
    Launch::Run(launched)
}

impl Host {
    pub async fn restore_essentials(&self, is_lost: impl Fn(&Path) -> bool) -> bool {
        match if self.is_supervised { Ok(false) } else { self.files.restore_essentials(is_lost).await } {
            Ok(false) => return false,
            Ok(true) => warn!("put back what this site had stored before the trial of a release"),
            Err(error) => warn!(%error, "cannot put back what this site had stored before the trial of a release"),
        }
        true
    }
}

/// For a release that is being checked: it would start, but without this file.
pub fn report_unreadable(place: String) {
    Line::Unreadable(place).tell();
}

impl Launched {
    pub(super) fn host(&self) -> Option<&Arc<Host>> {
        self.host.as_ref()
    }

    pub fn program(&self) -> Option<Program> {
        let upgrades = match &self.host {
            Some(host) => Upgrades::Accepted {
                architecture: host.architecture.name().to_owned(),
                installed: host.installed.stamp,
            },
            None if self.is_in_pod => Upgrades::InPod,
            None => Upgrades::NotAccepted,
        };
        Some(Program { binary: binary::own()?.digest, upgrades })
    }

    /// A supervisor passes on a signal that this process may have got already, and itself acts on a second.
    pub fn is_supervised(&self) -> bool {
        self.is_supervised
    }

    /// Puts back the files that `is_lost` names, if a trial has left copies. Returns whether it has.
    pub async fn restore_essentials(&self, is_lost: impl Fn(&Path) -> bool) -> bool {
        match &self.host {
            Some(host) => host.restore_essentials(is_lost).await,
            None => false,
        }
    }

    /// Ends when the controller must stop, for another binary to run.
    pub async fn restart_due(&self) -> Restart {
        if let Some(host) = &self.host
            && let Ok(Some(trial)) = host.restart.subscribe().wait_for(Option::is_some).await.map(|it| it.clone())
        {
            return Restart { host: host.clone(), trial };
        }
        std::future::pending().await
    }

    pub fn is_restarting(&self) -> bool {
        self.host.as_ref().is_some_and(|host| host.restart.borrow().is_some())
    }

    /// Lets a supervisor name the cause.
    pub fn report_error(&self, error: &anyhow::Error) {
        self.is_supervised.then(|| Line::Error(text::causes(error.as_ref())).tell());
    }
}

pub struct Restart {
    host: Arc<Host>,
    trial: Option<Trial>,
}

impl Restart {
    /// Call it last. It returns if the supervisor is to go on, or if it fails.
    pub fn carry_out(self) -> Result<(), String> {
        if self.host.is_supervised {
            Line::Restart(self.trial).tell();
            return Ok(());
        }
        let (role, own) = (self.trial.map_or(Role::Run(None), Role::Supervise), Path::new(binary::OWN_FILE));
        Err(cannot_start(own, &Handover::new(&self.host.installed, role).exec(own)))
    }
}
