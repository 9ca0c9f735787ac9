//! The webhooks, the alerts that each has been told of, and the messages that wait for it. One write saves all three, so
//! an alert is on record only together with its message.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    incidents::{Subject, key},
    types::{Alert, AlertStatus, WebhookFormat},
};
use crate::{
    fleet::{
        Span, Timestamp,
        writer::{Changes, Table},
    },
    store::{Record, Store, StoreError},
};

pub const ALERTS_PER_MESSAGE: usize = 100;
/// For one webhook. One more drops the oldest.
const MAX_WAITING: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Webhook {
    pub url: String,
    pub format: WebhookFormat,
    pub labels: Option<String>,
    pub wait: Span,
    pub ca: Option<String>,
    pub created: Timestamp,
    pub dropped: u64,
}

impl Record for Webhook {
    const TABLE: &str = "webhooks";
    const VERSION: u32 = 1;
}

/// By webhook and subject.
#[derive(Clone, Serialize, Deserialize)]
pub struct Announced {
    pub subject: String,
    pub alert: Alert,
}

impl Record for Announced {
    const TABLE: &str = "webhook-alerts";
    const VERSION: u32 = 1;
}

/// By webhook and serial number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message {
    pub alerts: Arc<Vec<Alert>>,
}

impl Record for Message {
    const TABLE: &str = "webhook-messages";
    const VERSION: u32 = 1;
}

pub struct State {
    pub webhooks: Table<String, Webhook>,
    pub announced: Table<String, Announced>,
    pub messages: Table<String, Message>,
    /// Why each webhook's last delivery failed.
    pub errors: BTreeMap<String, String>,
    last_serial: u64,
}

/// The keys of one webhook's records.
pub fn of(webhook: &str) -> RangeInclusive<String> {
    format!("{webhook}/")..=format!("{webhook}/{}", char::MAX)
}

impl State {
    pub async fn load(store: &dyn Store) -> Result<Self, StoreError> {
        let messages = Table::<String, Message>::load(store).await?;
        let last_serial = messages.keys().filter_map(|key| key.rsplit('/').next()?.parse().ok()).max().unwrap_or(0);
        let (webhooks, announced) = (Table::load(store).await?, Table::load(store).await?);
        Ok(Self { webhooks, announced, messages, errors: BTreeMap::new(), last_serial })
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        self.webhooks.take_changes(changes);
        self.announced.take_changes(changes);
        self.messages.take_changes(changes);
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, name: &str) -> bool {
        Vec::from_iter(self.announced.range(of(name)).map(|(key, _)| key.clone()))
            .iter()
            .for_each(|key| drop(self.announced.remove(key)));
        Vec::from_iter(self.messages.range(of(name)).map(|(key, _)| key.clone()))
            .iter()
            .for_each(|key| drop(self.messages.remove(key)));
        self.errors.remove(name);
        self.webhooks.remove(name).is_some()
    }

    /// Returns how many older messages that drops.
    pub fn announce(&mut self, name: &String, news: Vec<(Subject, Alert)>) -> usize {
        if !self.webhooks.contains_key(name) {
            return 0;
        }
        for (subject, alert) in &news {
            let key = format!("{name}/{}", key(subject));
            match alert.status {
                AlertStatus::Firing => {
                    self.announced.insert(key, Announced { subject: subject.1.clone(), alert: alert.clone() })
                }
                AlertStatus::Resolved => drop(self.announced.remove(&key)),
            }
        }
        for some in news.chunks(ALERTS_PER_MESSAGE) {
            self.last_serial += 1;
            let alerts = Arc::new(some.iter().map(|(_, alert)| alert.clone()).collect());
            self.messages.insert(format!("{name}/{:020}", self.last_serial), Message { alerts });
        }
        let surplus = Vec::from_iter(self.messages.range(of(name)).rev().skip(MAX_WAITING).map(|(key, _)| key.clone()));
        self.drop_messages(name, &surplus);
        surplus.len()
    }

    pub fn drop_messages(&mut self, name: &String, keys: &[String]) {
        for key in keys {
            self.messages.remove(key);
            self.webhooks.edit(name).into_iter().for_each(|webhook| webhook.dropped += 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::webhooks::types::{About, AlertKind};

    #[test]
    fn a_message_has_100_alerts_and_past_1000_waiting_the_oldest_are_dropped_and_counted() {
        let (webhooks, announced, messages) = Default::default();
        let mut state = State { webhooks, announced, messages, errors: BTreeMap::new(), last_serial: 0 };
        let (now, name) = (Timestamp::now(), String::from("chat"));
        let (format, wait) = (WebhookFormat::Json, Span(Default::default()));
        let webhook = Webhook { url: String::new(), format, labels: None, wait, ca: None, created: now, dropped: 0 };
        state.webhooks.insert(name.clone(), webhook);
        let news = |numbers: RangeInclusive<u32>| {
            let alert = |text| Alert::firing(AlertKind::Test, text, None, now, About::default());
            Vec::from_iter(numbers.map(|it| ((AlertKind::Test, it.to_string()), alert(it.to_string()))))
        };
        assert_eq!(state.announce(&name, news(1..=101)), 0);
        assert_eq!(Vec::from_iter(state.messages.values().map(|it| it.alerts.len())), [100, 1]);
        assert_eq!((0..999).map(|_| state.announce(&name, news(0..=0))).sum::<usize>(), 1);
        let oldest = &state.messages.values().next().unwrap().alerts[0];
        assert_eq!((state.messages.len(), oldest.summary.as_str(), state.webhooks[&name].dropped), (1000, "101", 1));
    }
}
