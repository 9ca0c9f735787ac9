//! One revision in the hands of the deployer, whose words are cleared of secrets before they go any further.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::sleep;
use tracing::warn;

use super::{
    app::App,
    deployer::{Fault, Inspection, Journal, Occasion, Owned, Rendered},
};
use crate::{
    manifest::Redactor,
    message::app::{Drift, DriftMode},
    services::apps::{MAX_DRIFTS, Release},
    text,
};

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A revision that is at hand, and the deployer's view of the app's record.
pub struct Session<'a> {
    app: &'a App,
    pub rendered: Rendered,
    redactor: Redactor,
    /// What the deployer last said that it waits for.
    pub waiting: parking_lot::Mutex<Option<String>>,
    /// False on the way back, which is not held up by a full disk and has no deadline to explain.
    reports_waiting: bool,
}

impl Journal for Session<'_> {
    fn owned(&self) -> Owned {
        self.app.read(|record| record.owned.clone())
    }

    fn is_shared(&self, namespace: &str) -> bool {
        self.app.site.namespaces.lock().iter().any(|(app, used)| *app != self.app.name && used.contains(namespace))
    }

    fn save(&self, owned: Owned) -> BoxFuture<'_, Result<(), Fault>> {
        self.app.update(|record| record.owned = owned);
        Box::pin(self.save_record())
    }

    fn note_waiting(&self, cause: String) {
        let cause = self.clean(&cause);
        *self.waiting.lock() = Some(cause.clone());
        if self.reports_waiting {
            self.app.update(|record| record.installation.handle_trouble(cause));
        }
    }
}

impl Session<'_> {
    pub fn clean(&self, words: &str) -> String {
        text::line(&self.redactor.redact(words))
    }

    pub fn clean_fault(&self, fault: Fault) -> Fault {
        match fault {
            Fault::Transient(cause) => Fault::Transient(self.clean(&cause)),
            Fault::Final(cause) => Fault::Final(self.clean(&cause)),
        }
    }

    async fn save_record(&self) -> Result<(), Fault> {
        match self.app.save().await {
            // A full disk must not keep a site on a revision that has failed.
            Err(error) if self.reports_waiting => Err(Fault::Transient(error.to_string())),
            _ => Ok(()),
        }
    }

    pub async fn apply(&self, occasion: Occasion) -> Result<(), Fault> {
        let (deployer, rendered) = (&self.app.site.deployer, &self.rendered);
        self.app.update(|record| {
            record.installation.handle_applying();
            record.owned.objects.extend(rendered.refs());
            record.drift.clear();
        });
        self.save_record().await?;
        deployer.apply(rendered, occasion, self).await?;
        match deployer.prune(rendered, false, self).await {
            // The failed revision's user may have had more rights. What is left stays in the journal, for the next one.
            Err(Fault::Final(cause)) if occasion == Occasion::Return => {
                warn!(app = %self.app.name, cause = self.clean(&cause), "an object of a failed revision is left");
                Ok(())
            }
            pruned => pruned,
        }
    }

    pub async fn inspect(&self, mode: DriftMode) -> Result<Inspection, Fault> {
        let found = self.app.site.deployer.inspect(&self.rendered, mode, self).await;
        let Inspection { unhealthy, drift } = found.map_err(|fault| self.clean_fault(fault))?;
        let clean = |Drift { object, field, manager, repaired }| Drift {
            object: self.clean(&object),
            field: field.map(|field| self.clean(&field)),
            manager: manager.map(|manager| text::line(&manager)),
            repaired,
        };
        let mut drift = drift;
        drift.sort_by_key(|it| it.repaired);
        let drift = drift.into_iter().take(MAX_DRIFTS).map(clean).collect();
        Ok(Inspection { unhealthy: unhealthy.map(|cause| self.clean(&cause)), drift })
    }
}

/// Tries until it works or fails for good. `on_fault` hears of each fault that may pass.
pub async fn retry<T, F>(mut work: impl FnMut() -> F, on_fault: impl Fn(String)) -> Result<T, String>
where
    F: Future<Output = Result<T, Fault>>,
{
    let mut pause = FIRST_PAUSE;
    loop {
        match Box::pin(work()).await {
            Ok(value) => return Ok(value),
            Err(Fault::Final(error)) => return Err(error),
            Err(Fault::Transient(cause)) => on_fault(cause),
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

impl App {
    pub(super) async fn open(&self, release: &Release, reports_waiting: bool) -> Result<Session<'_>, Fault> {
        while let Some(recovered) = self.read(|record| record.recovered.last().cloned()) {
            let refs = match self.render(&recovered, &|_| {}).await {
                Ok((rendered, _)) => Vec::from_iter(rendered.refs()),
                // Its values are no longer there, so its objects cannot be named.
                Err(Fault::Final(_)) => Vec::new(),
                Err(fault) => return Err(fault),
            };
            self.update(|record| {
                record.owned.objects.extend(refs);
                record.recovered.pop();
            });
        }
        let (rendered, redactor) = self.render(release, &|_| {}).await?;
        Ok(Session { app: self, rendered, redactor, waiting: Default::default(), reports_waiting })
    }

    pub(super) fn empty_session(&self) -> Session<'_> {
        let (digest, namespace, user, adopt, objects) = Default::default();
        let rendered = Rendered { app: self.name.clone(), digest, namespace, user, adopt, objects };
        Session {
            app: self,
            rendered,
            redactor: Redactor::default(),
            waiting: Default::default(),
            reports_waiting: true,
        }
    }
}
