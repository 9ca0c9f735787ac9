//! `--api-cert`: a certificate that browsers trust, read again when its files change.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::identity::external::OwnCertificate;

const REREAD_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct CertificateFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// How users' files are read.
    pub read: fn(&Path) -> io::Result<String>,
}

impl CertificateFiles {
    fn texts(&self) -> Result<[String; 2], String> {
        let read = |path: &Path| (self.read)(path).map_err(|error| format!("cannot read {}: {error}", path.display()));
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    pub fn load(&self) -> Result<OwnCertificate, String> {
        parse(&self.texts()?)
    }
}

fn parse([certificate, key]: &[String; 2]) -> Result<OwnCertificate, String> {
    OwnCertificate::load(certificate, key, ["--api-cert", "--api-key"])
}

pub struct PublicCertificate {
    current: watch::Receiver<Arc<OwnCertificate>>,
    _task: AbortOnDropHandle<()>,
}

impl PublicCertificate {
    pub fn follow(files: CertificateFiles) -> Result<Self, String> {
        let mut seen = files.texts();
        let (latest, current) = watch::channel(Arc::new(parse(seen.as_ref()?)?));
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(REREAD_INTERVAL).await;
                let files = files.clone();
                let Ok(texts) = tokio::task::spawn_blocking(move || files.texts()).await else { return };
                if std::mem::replace(&mut seen, texts) == seen {
                    continue;
                }
                // The two files are seldom replaced at the same moment.
                match seen.as_ref().map_err(String::clone).and_then(parse) {
                    Ok(certificate) => {
                        latest.send_replace(Arc::new(certificate));
                        tracing::info!("took up a new --api-cert");
                    }
                    Err(cause) => tracing::warn!(cause, "keeping the last good --api-cert"),
                }
            }
        });
        Ok(Self { current, _task: AbortOnDropHandle::new(task) })
    }

    pub(super) fn current(&self) -> Arc<OwnCertificate> {
        self.current.borrow().clone()
    }
}
