//! Tells webhooks what breaks, and when that ends.
//!
//! One task looks at the fleet, and queues messages. Each webhook has a task of its own that delivers them in order, so
//! one that hangs delays nothing else.

mod format;
mod incidents;
mod receiver;
mod state;
mod troubles;
pub mod types;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use self::{
    incidents::Incidents,
    receiver::{Failure, Receiver},
    state::{ALERTS_PER_MESSAGE, State, Webhook, of},
    troubles::Troubles,
    types::{About, Alert, AlertKind, NewWebhook, WebhookFormat, WebhookInfo, check_webhook_name},
};
use super::{
    Config, Fleet, Metrics, Refusal, Refused, Span, Term, Timestamp,
    writer::{Changes, Persistent},
};
use crate::{identity::external, selector::LabelSelector, shim::WebClient, store::StoreError};

const MAX_WEBHOOKS: usize = 32;
const USUAL_WAIT: Duration = Duration::from_secs(300);
const TICK: Duration = Duration::from_millis(500);
/// In a large outage a look takes long, and the pause after it is this many times as long.
const PAUSE_PER_LOOK: u32 = 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Alertmanager forgets its alerts when it restarts, and expects its clients to repeat them.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Webhooks(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    senders: Mutex<BTreeMap<String, AbortOnDropHandle<()>>>,
    term: Term,
    metrics: Metrics,
}

impl Persistent for Webhooks {
    fn take_changes(&self, changes: &mut Changes) {
        self.0.state.lock().take_changes(changes);
    }
}

fn unknown(name: &str) -> Refusal {
    Refused::NotFound.because(format!("there is no webhook named {name}; see `clustercontroller webhook list`"))
}

/// A webhook that is ready to be sent to.
struct Client {
    name: String,
    format: WebhookFormat,
    receiver: Receiver,
    web: WebClient,
}

impl Client {
    async fn send(&self, alerts: &[Alert]) -> Result<(), Failure> {
        self.receiver.post(&self.web, &format::body(self.format, &self.name, alerts, Timestamp::now())).await
    }
}

impl Webhooks {
    pub(super) async fn load(config: &Config, term: Term) -> Result<Self, StoreError> {
        let state = Mutex::new(State::load(&*config.store).await?);
        Ok(Self(Arc::new(Shared { state, senders: Mutex::default(), term, metrics: config.metrics.clone() })))
    }

    /// In force on return, and not yet saved.
    pub fn add(&self, asked: NewWebhook) -> Result<WebhookInfo, Refusal> {
        let NewWebhook { name, url, labels, r#for, format, ca, replace } = asked;
        check_webhook_name(&name).map_err(Refusal::invalid)?;
        Receiver::new(&url, format).map_err(Refusal::invalid)?;
        labels.as_deref().map(str::parse::<LabelSelector>).transpose().map_err(Refusal::invalid)?;
        let checked = ca.as_deref().map(external::check_authorities).transpose();
        checked.map_err(|fault| Refusal::invalid(format!("the webhook's CA {fault}")))?;
        let wait = r#for.unwrap_or(Span(USUAL_WAIT));
        let webhook = Webhook { url, format, labels, wait, ca, created: Timestamp::now(), dropped: 0 };
        {
            let webhooks = &mut self.0.state.lock().webhooks;
            match webhooks.contains_key(&name) {
                true if !replace => {
                    return Err(
                        Refused::Conflict.because(format!("the webhook {name} exists; give --replace to change it"))
                    );
                }
                false if webhooks.len() >= MAX_WEBHOOKS => {
                    return Err(
                        Refused::TooLarge.because(format!("a fleet has at most {MAX_WEBHOOKS} webhooks; remove one"))
                    );
                }
                _ => webhooks.insert(name.clone(), webhook),
            }
        }
        self.start_sender(&name);
        self.list().into_iter().find(|webhook| webhook.name == name).ok_or_else(|| unknown(&name))
    }

    pub fn list(&self) -> Vec<WebhookInfo> {
        let state = self.0.state.lock();
        let info = |(name, webhook): (&String, &Webhook)| WebhookInfo {
            name: name.clone(),
            host: Receiver::new(&webhook.url, webhook.format).map(|receiver| receiver.host).unwrap_or_default(),
            format: webhook.format,
            labels: webhook.labels.clone(),
            r#for: webhook.wait,
            created: webhook.created,
            firing: state.announced.range(of(name)).count(),
            waiting: state.messages.range(of(name)).count(),
            dropped: webhook.dropped,
            error: state.errors.get(name).cloned(),
        };
        state.webhooks.iter().map(info).collect()
    }

    /// In force on return, and not yet saved.
    pub fn remove(&self, name: &str) -> Result<(), Refusal> {
        self.0.senders.lock().remove(name);
        if self.0.state.lock().remove(name) { Ok(()) } else { Err(unknown(name)) }
    }

    /// Sends one alert now, past any that wait.
    pub async fn test(&self, name: &str, user: &str) -> Result<(), Refusal> {
        let (client, now) = (self.client(name).await?, Timestamp::now());
        let alert = Alert::firing(
            AlertKind::Test,
            format!("{user} is testing the webhook {name}"),
            None,
            now,
            About::default(),
        );
        // Long enough for Alertmanager to pass it on, which by default waits 30 s.
        let ended = (client.format == WebhookFormat::Alertmanager).then(|| now.plus(USUAL_WAIT));
        let alert = Alert { id: format!("test/{name}@{}", now.unix().as_millis()), ended, ..alert };
        let failed =
            |failure: Failure| Refused::Unavailable.because(format!("the webhook {name} fails: {}", failure.text));
        client.send(&[alert]).await.map_err(failed)
    }

    async fn client(&self, name: &str) -> Result<Client, Refusal> {
        let Webhook { url, format, ca, .. } =
            self.0.state.lock().webhooks.get(name).cloned().ok_or_else(|| unknown(name))?;
        let receiver = Receiver::new(&url, format).map_err(Refusal::invalid)?;
        Ok(Client { name: name.to_owned(), format, receiver, web: WebClient::trusting(ca, "--ca-file").await })
    }

    fn start_sender(&self, name: &str) {
        let sending = self.0.term.token().clone().run_until_cancelled_owned(self.clone().deliver(name.to_owned()));
        let task = tokio::spawn(async { sending.await.unwrap_or_default() });
        self.0.senders.lock().insert(name.to_owned(), AbortOnDropHandle::new(task));
    }

    async fn deliver(self, name: String) {
        let Ok(client) = self.client(&name).await else { return };
        // `rejected` counts the oldest messages that the receiver has just found fault with.
        let (mut backoff, mut repeat_at, mut rejected) = (TICK, Instant::now(), 0);
        loop {
            let next = self
                .0
                .state
                .lock()
                .messages
                .range(of(&name))
                .nth(rejected)
                .map(|(key, it)| (key.clone(), it.alerts.clone()));
            let sent = match next.filter(|_| self.0.term.leads().is_ok()) {
                Some((key, alerts)) => client.send(&alerts).await.map(|()| self.taken(&name, &key)),
                None if client.format == WebhookFormat::Alertmanager && Instant::now() >= repeat_at => {
                    self.repeat(&client).await.inspect(|()| repeat_at = Instant::now() + REPEAT_INTERVAL)
                }
                None => {
                    sleep(TICK).await;
                    continue;
                }
            };
            match sent {
                Ok(()) => {
                    (backoff, rejected) = (TICK, 0);
                    if self.0.state.lock().errors.remove(&name).is_some() {
                        info!(webhook = name, "a webhook takes messages again");
                    }
                }
                Err(Failure { text, retry_after, is_rejection }) => {
                    if self.0.state.lock().errors.insert(name.clone(), text.clone()).is_none() {
                        warn!(webhook = name, cause = text, "a webhook fails; its messages wait");
                    }
                    let has_another = self.0.state.lock().messages.range(of(&name)).nth(rejected + 1).is_some();
                    rejected = if is_rejection && has_another { rejected + 1 } else { 0 };
                    backoff = LONGEST_BACKOFF.min(2 * backoff);
                    sleep(retry_after.min(LONGEST_RETRY_AFTER).max(if rejected > 0 { TICK } else { backoff })).await;
                }
            }
        }
    }

    /// A receiver that takes this one is in order, so those that it has rejected before it would never pass.
    fn taken(&self, name: &String, key: &String) {
        let state = &mut self.0.state.lock();
        let earlier =
            Vec::from_iter(state.messages.range(of(name)).map(|(key, _)| key.clone()).take_while(|it| it < key));
        if !earlier.is_empty() {
            warn!(webhook = name, count = earlier.len(), "dropped the messages that a webhook rejects");
        }
        state.drop_messages(name, &earlier);
        state.messages.remove(key);
    }

    async fn repeat(&self, client: &Client) -> Result<(), Failure> {
        let firing =
            Vec::from_iter(self.0.state.lock().announced.range(of(&client.name)).map(|(_, it)| it.alert.clone()));
        for some in firing.chunks(ALERTS_PER_MESSAGE).filter(|_| self.0.term.leads().is_ok()) {
            client.send(some).await?;
        }
        Ok(())
    }

    /// Looks at the fleet, for as long as the term lasts.
    pub(super) async fn run(self, fleet: Fleet) {
        self.list().iter().for_each(|webhook| self.start_sender(&webhook.name));
        let mut incidents = BTreeMap::<String, (Timestamp, Incidents)>::new();
        loop {
            let (start, webhooks) = (Instant::now(), self.list());
            self.0.metrics.show_webhooks(&webhooks);
            // What a webhook that was changed has been told is read again.
            incidents.retain(|name, (created, _)| webhooks.iter().any(|it| it.name == *name && it.created == *created));
            if !webhooks.is_empty() && self.0.term.leads().is_ok() {
                let troubles = Troubles::of(&fleet);
                for webhook in webhooks {
                    let restore = || (webhook.created, self.restore(&webhook.name));
                    if self.step(
                        &webhook,
                        &mut incidents.entry(webhook.name.clone()).or_insert_with(restore).1,
                        &troubles,
                    ) {
                        fleet.writer.wake();
                    }
                }
            }
            sleep(TICK.max(PAUSE_PER_LOOK * start.elapsed())).await;
        }
    }

    fn restore(&self, name: &str) -> Incidents {
        let state = self.0.state.lock();
        let announced =
            state.announced.range(of(name)).map(|(_, it)| ((it.alert.kind, it.subject.clone()), it.alert.clone()));
        Incidents::restore(announced, Timestamp::now())
    }

    /// Returns whether there was news.
    fn step(&self, webhook: &WebhookInfo, incidents: &mut Incidents, troubles: &Troubles) -> bool {
        let (selector, now) = (webhook.labels.as_ref().and_then(|labels| labels.parse().ok()), Timestamp::now());
        let absence = |subject: &_, alert: &_| troubles.absence(selector.as_ref(), subject, alert);
        let news = incidents.step(troubles.within(selector.as_ref(), now), absence, webhook.r#for.0, now);
        let has_news = !news.is_empty();
        if has_news && self.0.state.lock().announce(&webhook.name, news) > 0 && webhook.dropped == 0 {
            warn!(webhook = webhook.name, "too many messages wait for a webhook, so its oldest are dropped");
        }
        has_news
    }
}
