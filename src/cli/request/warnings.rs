//! Why clusters gave no answer: one warning for each cause, however many clusters share it.

use std::collections::BTreeMap;

use crate::{
    api::types::{Cluster, Outcome, RequestResult},
    cli::{clusters::tree::is_cut_off, output},
    limits::MAX_DEPTH,
    text,
};

/// The offline cluster that explains this one: itself, or the relay that it is cut off behind.
fn root_cause<'a>(name: &str, offline: &BTreeMap<&str, &'a Cluster>) -> Option<&'a Cluster> {
    let above = |cluster: &&Cluster| offline.get(cluster.parent.as_deref().filter(|_| is_cut_off(cluster))?).copied();
    std::iter::successors(offline.get(name).copied(), above).take(MAX_DEPTH).last()
}

/// `fleet` may be empty. Then only results with the very same error share a warning.
pub fn for_results(results: &[RequestResult], fleet: &[Cluster]) -> Vec<String> {
    let offline =
        fleet.iter().filter(|cluster| !cluster.online).map(|cluster| (cluster.name.as_str(), cluster)).collect();
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for result in results {
        let may_have_run = result.outcome == Outcome::Unknown;
        // A relay's word must keep the relay's name.
        let is_certain = !may_have_run && result.reported_by.is_none();
        let cause = match root_cause(result.cluster.as_str(), &offline).filter(|_| is_certain) {
            Some(Cluster { name, since, reason, .. }) => {
                format!("{name} is offline since {since}: {}", reason.as_deref().unwrap_or("no reason is known"))
            }
            None => result.error.clone().unwrap_or_default(),
        };
        causes.entry((may_have_run, result.code, cause)).or_default().push(result.cluster.as_str());
    }
    let warnings = causes.into_iter().map(|((may_have_run, code, cause), mut names)| {
        names.sort_unstable();
        let fate = if may_have_run { "may have run at" } else { "not sent to" };
        format!("warning: {fate} {} ({code}): {}", output::some_of(&names), text::line(&cause))
    });
    warnings.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_relays_word_is_not_replaced_by_the_outage_that_the_relay_may_have_made_up() {
        let since = "1970-01-01T00:00:00Z";
        let shop = json!({"name": "shop", "online": false, "path": [], "labels": {}, "relay": false, "since": since});
        let warning = |relay: Option<&str>| {
            let result = json!({
                "cluster": "shop", "outcome": "not-sent", "code": 503, "error": "its word", "reportedBy": relay, "millis": 1,
            });
            for_results(&[from_value(result).unwrap()], &[from_value(shop.clone()).unwrap()]).concat()
        };
        assert!(warning(None).contains("shop is offline since") && warning(Some("relay")).ends_with("its word"));
    }
}
