//! A message of alerts, as each kind of receiver takes it.

use std::time::Duration;

use serde_json::{Value, json};

use super::types::{About, Alert, AlertKind, AlertStatus, WebhookFormat};
use crate::{
    fleet::{Timestamp, metrics::prometheus_labels},
    text,
};

/// Alertmanager ends an alert that is not repeated for this long, which a root that is down must not cause at once.
const FIRES_FOR: Duration = Duration::from_secs(3600);
const CHAT_LINES: usize = 20;

pub fn body(format: WebhookFormat, webhook: &str, alerts: &[Alert], now: Timestamp) -> Value {
    match format {
        WebhookFormat::Json => json!({ "webhook": webhook, "alerts": alerts }),
        WebhookFormat::Slack => {
            let more = alerts.len().saturating_sub(CHAT_LINES);
            let more = (more > 0).then(|| format!("and {more} more"));
            let lines = Vec::from_iter(alerts.iter().take(CHAT_LINES).map(chat_line).chain(more));
            json!({ "text": lines.join("\n"), "parse": "none", "unfurl_links": false, "unfurl_media": false })
        }
        WebhookFormat::Alertmanager => alerts.iter().map(|alert| for_alertmanager(alert, now)).collect(),
    }
}

fn chat_line(alert: &Alert) -> String {
    // These three make Slack's links and mentions. Mattermost and Discord also act on a bare `@here`.
    let inert = |text: &str| {
        let text = format!("{:.300}", text::line(text)).replace('`', "'").replace('@', "@\u{200b}");
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    };
    let status = if alert.status == AlertStatus::Firing { "FIRING" } else { "RESOLVED" };
    // As code, nothing in a site's words is markup.
    let cause = alert.cause.as_ref().map(|cause| format!(" `{}`", inert(cause))).unwrap_or_default();
    format!("[{status}] {}{cause}", inert(&alert.summary))
}

fn for_alertmanager(alert: &Alert, now: Timestamp) -> Value {
    let About { cluster, labels: of_cluster, behind, app, release, task } = &alert.about;
    // The names and severities of the sample rules, so that one routing tree serves both.
    let (name, severity) = match alert.kind {
        AlertKind::ClusterDown => ("ClusterOffline", "warning"),
        AlertKind::ApiDown => ("ClusterApiDown", "critical"),
        AlertKind::RolloutStopped if app.is_some() => ("RolloutStopped", "critical"),
        AlertKind::RolloutStopped => ("UpgradeStopped", "critical"),
        AlertKind::TaskUnknown => ("TaskUnknown", "warning"),
        AlertKind::Test => ("WebhookTest", "info"),
    };
    let given = |pairs: &[(&str, Option<String>)]| -> serde_json::Map<_, _> {
        pairs.iter().filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?.into()))).collect()
    };
    let cluster = cluster.as_ref().map(ToString::to_string);
    let mut labels =
        given(&[("cluster", cluster), ("app", app.clone()), ("release", release.clone()), ("task", task.clone())]);
    labels.extend([("alertname", name), ("severity", severity)].map(|(key, value)| (key.to_owned(), value.into())));
    labels.extend(prometheus_labels(of_cluster).into_iter().map(|(key, value)| (key, value.into())));
    let summary = Some(alert.summary.clone());
    let annotations = given(&[
        ("summary", summary),
        ("description", alert.cause.clone()),
        ("behind", behind.map(|count| count.to_string())),
    ]);
    let ends = alert.ended.unwrap_or(now.max(alert.since).plus(FIRES_FOR));
    json!({ "labels": labels, "annotations": annotations, "startsAt": alert.since, "endsAt": ends })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sites_words_are_no_markup_in_a_chat_and_a_long_list_is_cut() {
        let cause = "`<!channel> @here <https://a.example|b> &\n*c*\x1b".to_owned();
        let alert =
            Alert::firing(AlertKind::ApiDown, "down".into(), Some(cause), Timestamp::default(), About::default());
        let body = body(WebhookFormat::Slack, "ops", &vec![alert; 25], Timestamp::default());
        let lines = Vec::from_iter(body["text"].as_str().unwrap().lines());
        let inert = "[FIRING] down `'&lt;!channel&gt; @\u{200b}here &lt;https://a.example|b&gt; &amp;\\n*c*\\u{1b}`";
        assert_eq!((lines.len(), lines[0], lines[20]), (21, inert, "and 5 more"));
    }
}
