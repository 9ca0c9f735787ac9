//! Fetches what the root offers, objects and images, so that the go-ahead finds all of it at the site.

use tracing::warn;

use super::{app::App, deployer::Fault, kubernetes, session::retry};
use crate::{
    message::Reason,
    rollout::{Attempt, Staging},
    services::{StallWatch, apps::Release},
    text,
};

impl App {
    pub(super) async fn stage_offers(&self) {
        loop {
            let offer = self.read(|record| record.installation.to_stage().cloned());
            let attempt = offer.as_ref().map(|offer| offer.attempt);
            let staging = async {
                match offer {
                    Some(offer) => Box::pin(self.stage(offer.attempt, &offer.target)).await,
                    None => drop(self.save().await),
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

    async fn stage(&self, attempt: Attempt, release: &Release) {
        let report = |progress| self.update(|record| record.installation.handle_staging(attempt, progress));
        let watch = StallWatch::default();
        let progress = |held| watch.progress(held);
        let fetch = async || {
            if let Err(fault) = self.site.deployer.probe().await {
                report(Staging::Stalled(text::line(&fault.to_string())));
                return Err(Fault::Transient(fault.to_string()));
            }
            let Some(store) = &self.site.images else {
                return self.objects(release.objects, &progress).await.map(drop);
            };
            let (rendered, redactor) = self.render(release, &progress).await?;
            let (images, revision) = (kubernetes::images(&rendered.objects), release.target.revision);
            drop(rendered);
            self.update(|record| {
                record.images.iter_mut().filter(|it| it.0 == revision).for_each(|it| it.1.extend(images.clone()));
                record
                    .images
                    .extend(record.images.iter().all(|it| it.0 != revision).then(|| (revision, images.clone())));
            });
            self.pin_images().await;
            let note = |held, cause: Option<Reason>| {
                watch.set_hindrance(cause.map(|cause| redactor.redact(&cause.to_string())));
                progress(held);
            };
            store.fetch(&images, &note).await.map_err(|reason| Fault::Final(redactor.redact(&reason.to_string())))?;
            self.pin_images().await;
            Ok(())
        };
        let fetched = tokio::select! {
            fetched = retry(&fetch, |cause| watch.set_hindrance(Some(cause))) => fetched,
            never = watch.run(report) => match never {},
        };
        if let Err(error) = &fetched {
            warn!(app = %self.name, revision = release.target.revision.number, %error, "cannot take a revision");
        }
        report(fetched.map_or_else(Staging::Failed, |()| Staging::Ready));
    }
}
