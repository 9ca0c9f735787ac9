//! Decides when a trouble is announced to one webhook, and when its end is. It has no lock and no clock.
//!
//! An incident opens when a trouble is first seen, and closes once that has stayed away for a quiet time. It is announced
//! when the trouble has added up to the webhook's `for`. So a link that flaps is one incident, and the quiet time grows
//! for one that keeps coming back.

use std::{collections::BTreeMap, time::Duration};

use super::types::{Alert, AlertKind, AlertStatus};
use crate::fleet::Timestamp;

/// The first quiet time is the webhook's `for`, within these.
const QUIET_AT_FIRST: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(60)];
const QUIET_GROWTH: u32 = 4;
const LONGEST_QUIET: Duration = Duration::from_secs(30 * 60);
/// An alert that comes back within this time of its end is flapping.
const REMEMBERED: Duration = Duration::from_secs(3600);

/// What is in trouble: a cluster, a task, or one attempt at a rollout.
pub type Subject = (AlertKind, String);

/// Why the subject of an open incident is not among the troubles.
pub enum Absence {
    /// Nothing is known of it at the moment, as of a cluster behind an offline relay.
    Unknown,
    /// With the summary of its end.
    Over(String),
}

struct Incident {
    /// Once it is announced it stays as it is, as Alertmanager knows an alert by its labels.
    alert: Alert,
    is_announced: bool,
    troubled: Duration,
    last_seen: Timestamp,
}

#[derive(Default)]
pub struct Incidents {
    open: BTreeMap<Subject, Incident>,
    /// When each subject's last alert ended, and how many it has had lately.
    recent: BTreeMap<Subject, (Timestamp, u32)>,
    last_step: Option<Timestamp>,
}

impl Incidents {
    /// With those that an earlier leader has announced.
    pub fn restore(announced: impl Iterator<Item = (Subject, Alert)>, now: Timestamp) -> Self {
        let incident = |alert| Incident { alert, is_announced: true, troubled: Duration::ZERO, last_seen: now };
        Self { open: announced.map(|(subject, alert)| (subject, incident(alert))).collect(), ..Self::default() }
    }

    /// Gives what is to be announced now. `troubles` are all that there are.
    pub fn step(
        &mut self,
        troubles: BTreeMap<Subject, Alert>,
        absence: impl Fn(&Subject, &Alert) -> Absence,
        wait: Duration,
        now: Timestamp,
    ) -> Vec<(Subject, Alert)> {
        let (elapsed, mut news) =
            (self.last_step.replace(now).map_or(Duration::ZERO, |last| now.since(last)), Vec::new());
        // A rollout or a task does not mend itself, so there is nothing to wait for.
        let can_flap = |subject: &Subject| matches!(subject.0, AlertKind::ClusterDown | AlertKind::ApiDown);
        self.recent.retain(|subject, (ended, _)| now.since(*ended) < REMEMBERED || self.open.contains_key(subject));
        self.open.retain(|subject, incident| {
            if troubles.contains_key(subject) {
                return true;
            }
            let Absence::Over(summary) = absence(subject, &incident.alert) else {
                incident.last_seen = now;
                return true;
            };
            let earlier = self.recent.get(subject).filter(|_| incident.is_announced).map_or(0, |(_, count)| *count);
            let quiet = wait.clamp(QUIET_AT_FIRST[0], QUIET_AT_FIRST[1]) * QUIET_GROWTH.pow(earlier.min(8));
            // The date may have been set back.
            incident.last_seen = incident.last_seen.min(now);
            // Outages with less than `wait` between them add up.
            let quiet = quiet.min(LONGEST_QUIET).max(if incident.is_announced { Duration::ZERO } else { wait });
            if can_flap(subject) && now.since(incident.last_seen) < quiet {
                return true;
            }
            if incident.is_announced {
                self.recent.extend(can_flap(subject).then(|| (subject.clone(), (now, earlier + 1))));
                let (status, ended) = (AlertStatus::Resolved, Some(incident.last_seen.max(incident.alert.since)));
                news.push((subject.clone(), Alert { status, summary, cause: None, ended, ..incident.alert.clone() }));
            }
            false
        });
        for (subject, alert) in troubles {
            let incident =
                self.open.entry(subject.clone()).and_modify(|it| it.troubled += elapsed).or_insert_with(|| Incident {
                    troubled: now.since(alert.since),
                    alert: alert.clone(),
                    is_announced: false,
                    last_seen: now,
                });
            incident.last_seen = now;
            if !incident.is_announced && (incident.troubled >= wait || !can_flap(&subject)) {
                let since = incident.alert.since;
                let id = format!("{}@{}", key(&subject), now.unix().as_millis());
                (incident.alert, incident.is_announced) = (Alert { id, since, ..alert }, true);
                news.push((subject, incident.alert.clone()));
            }
        }
        news
    }
}

pub fn key((kind, name): &Subject) -> String {
    format!("{}/{name}", serde_json::json!(kind).as_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::{super::types::AlertStatus::*, *};

    /// What is announced over `seconds`, and when. `is_down` gives `None` while nothing is known.
    fn announced(
        kind: AlertKind,
        wait: u64,
        seconds: u64,
        is_down: impl Fn(u64) -> Option<bool>,
    ) -> Vec<(u64, AlertStatus)> {
        let (mut incidents, mut news) = (Incidents::default(), Vec::new());
        for second in 0..seconds {
            let now = Timestamp::from_unix(Duration::from_secs(second));
            let trouble =
                ((kind, "shop".to_owned()), Alert::firing(kind, String::new(), None, now, Default::default()));
            let troubles = (is_down(second) == Some(true)).then_some(trouble).into_iter().collect();
            let absence = |_: &_, _: &_| is_down(second).map_or(Absence::Unknown, |_| Absence::Over(String::new()));
            let step = incidents.step(troubles, absence, Duration::from_secs(wait), now);
            news.extend(step.into_iter().map(|(_, alert)| (second, alert.status)));
        }
        news
    }

    #[test]
    fn an_outage_is_announced_after_its_wait_and_its_end_after_a_quiet_minute() {
        let outage = |length: u64| announced(AlertKind::ClusterDown, 300, 2000, move |second| Some(second < length));
        assert_eq!(outage(300), []);
        assert_eq!(outage(1000), [(300, Firing), (1059, Resolved)]);
    }

    #[test]
    fn a_link_that_is_mostly_down_is_announced_though_no_one_outage_lasts() {
        assert_eq!(announced(AlertKind::ClusterDown, 300, 3600, |second| Some(second % 100 < 90)), [(330, Firing)]);
        assert_eq!(announced(AlertKind::ClusterDown, 300, 500, |second| Some(second % 330 < 240)), [(390, Firing)]);
    }

    #[test]
    fn a_day_of_flapping_at_any_pace_is_a_few_messages() {
        for (wait, period) in [(0, 4), (1, 10), (1, 120), (5, 600), (300, 900), (300, 1800)] {
            let news = announced(AlertKind::ClusterDown, wait, 86_400, |second| Some(second % period < period / 2));
            assert!((1..=9).contains(&news.len()), "{wait} s, every {period} s: {news:?}");
        }
    }

    #[test]
    fn nothing_begins_or_ends_while_nothing_is_known() {
        let state = |second| if (10..5000).contains(&second) { None } else { Some(second < 10) };
        assert_eq!(announced(AlertKind::ApiDown, 5, 6000, state), [(5, Firing), (5004, Resolved)]);
        assert_eq!(announced(AlertKind::ApiDown, 300, 6000, state), []);
    }

    #[test]
    fn a_rollout_waits_for_nothing() {
        assert_eq!(
            announced(AlertKind::RolloutStopped, 300, 9, |second| Some(second == 3)),
            [(3, Firing), (4, Resolved)]
        );
    }
}
