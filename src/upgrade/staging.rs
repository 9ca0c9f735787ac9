//! Fetches the release that the root offers, and stores it if this site may run it. Nothing here runs it.

use std::{fs, sync::Arc, time::Duration};

use tracing::warn;

use super::{launch::Host, record::Site};
use crate::{
    binary::{self, Unsigned},
    compression,
    message::content::Digest,
    rollout::{Offer, Staging},
    services::{
        StallWatch,
        upgrades::{Build, BuildRequest, LocateBuild, Wanted},
    },
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
}

impl Host {
    fn admit(&self, build: &Build, bytes: &[u8]) -> Result<(), String> {
        binary::verify(bytes, build.signature.as_deref(), &self.keys).map_err(|error| error.to_string())?;
        let found = binary::describe(bytes).map_err(|fault| format!("the release {fault}"))?.architecture;
        let own = self.architecture;
        (found == own).then_some(()).ok_or_else(|| {
            format!("the release is built for {}, and this site needs {}; add a build for it", found.name(), own.name())
        })
    }

    /// Returns false if the patch does not give the build.
    fn store(&self, build: &Build, patch: Vec<u8>, has_base: bool) -> Result<bool, String> {
        let bytes = match has_base {
            true => binary::apply_delta(&fs::read(binary::OWN_FILE).unwrap_or_default(), &patch, binary::MAX_BYTES),
            false => compression::apply_patch(&[], &patch, binary::MAX_BYTES),
        };
        drop(patch);
        let Some(bytes) = bytes.ok().filter(|bytes| Digest::of(bytes) == build.digest) else { return Ok(false) };
        self.admit(build, &bytes)?;
        self.files.check_room(bytes.len() as u64)?;
        self.files.write(build.digest, &bytes).map(|()| true).map_err(|error| error.to_string())
    }
}

impl Site {
    pub(super) async fn stage_offers(self: &Arc<Self>) {
        loop {
            let offer = self.read(|record| record.installation.to_stage().cloned());
            let attempt = offer.as_ref().map(|offer| offer.attempt);
            let staging = async {
                self.delete_unneeded().await;
                if let Some(offer) = offer {
                    Box::pin(self.stage(offer)).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.until(|record| record.installation.to_stage().map(|offer| offer.attempt) != attempt) => {}
                () = staging => {}
            }
        }
    }

    /// A release that has failed stays until another is staged, so that a second try need not fetch it again.
    async fn delete_unneeded(&self) {
        let is_needed = |digest| {
            self.read(|record| {
                let mut needed = record.installation.targets().chain(&record.previous);
                record.installation.to_stage().is_none()
                    || digest == self.host.running
                    || needed.any(|wanted| self.host.digest(wanted) == Some(digest))
            })
        };
        if let Err(error) = self.host.files.retain(is_needed).await {
            warn!(%error, "cannot delete an old release");
        }
    }

    async fn stage(&self, Offer { attempt, target, .. }: Offer<Wanted>) {
        let report = |progress| self.update(|record| record.installation.handle_staging(attempt, progress));
        let watch = StallWatch::default();
        let staged = tokio::select! {
            staged = self.fetch(&target, &watch) => staged,
            never = watch.run(report) => match never {},
        };
        if let (Err(error), Some(release)) = (&staged, target.revision.release()) {
            warn!(%release, %error, "refused a release");
        }
        report(staged.map_or_else(Staging::Failed, |()| Staging::Ready));
    }

    async fn fetch(&self, wanted: &Wanted, watch: &StallWatch) -> Result<(), String> {
        let digest = self.host.digest(wanted).ok_or("neither this site nor the root still has that release")?;
        let Some(build) = wanted.build.clone().filter(|_| digest != self.host.installed.digest) else { return Ok(()) };
        if build.signature.is_none() && !self.host.keys.is_empty() {
            return Err(Unsigned::Missing.to_string());
        }
        let (host, held) = (self.host.clone(), build.clone());
        if let Some(admitted) = blocking(move || Some(host.admit(&held, &host.files.read(digest)?))).await? {
            return admitted;
        }
        self.host.files.check_room(build.bytes)?;
        let (mut request, mut pause) = (BuildRequest { build: digest, base: Some(self.host.running) }, FIRST_PAUSE);
        loop {
            match self.source.patch::<LocateBuild>(&request, binary::MAX_BYTES, &|held| watch.progress(held)).await {
                Ok((patch, has_base)) => {
                    let (host, build) = (self.host.clone(), build.clone());
                    match blocking(move || host.store(&build, patch, has_base)).await?? {
                        true => return Ok(()),
                        false if has_base && request.base.take().is_some() => {}
                        false => return Err("what the root has sent is not the release; add that again".to_owned()),
                    }
                }
                Err(reason) => {
                    watch.set_hindrance(Some(format!("cannot fetch the release: {reason}")));
                    tokio::time::sleep(pause).await;
                    pause = (pause * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }
}
