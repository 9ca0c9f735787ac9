//! What a cluster runs, and how its upgrade stands.

use std::collections::HashMap;

use crate::{
    api::types::{Cluster, ClusterUpgrade},
    cli::output::SHORT_DIGEST_DIGITS,
};

/// Whether two of them run different builds of one version.
pub fn are_ambiguous(clusters: &[Cluster]) -> bool {
    let mut first = HashMap::new();
    let mut builds = clusters.iter().filter_map(|cluster| Some((&cluster.version, cluster.binary.as_ref()?)));
    builds.any(|(version, binary)| *first.entry(version).or_insert(binary) != binary)
}

pub fn short_binary(cluster: &Cluster) -> String {
    cluster.binary.iter().flat_map(|digest| digest.chars()).take(SHORT_DIGEST_DIGITS).collect()
}

/// Empty for a cluster that could never take a release from the root, or has never attached.
pub fn acceptance(cluster: &Cluster) -> &'static str {
    match cluster.accepts_upgrades {
        true => "accepted",
        false if cluster.name.is_root() || cluster.imported || cluster.plain || cluster.version.is_none() => "",
        false => "not accepted",
    }
}

pub fn upgrade(ClusterUpgrade { release, version, error, note, .. }: &ClusterUpgrade) -> String {
    let remarks: String = error.iter().chain(note).map(|remark| format!(": {remark}")).collect();
    format!("release {release} ({version}){remarks}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{api::types::Timestamp, cli::clusters::table};

    fn listed(second_binary: &str, upgrade: &Value) -> String {
        let cluster = |name: &str, binary: &str, upgrade: &Value| {
            let fields = json!({
                "name": name, "online": true, "path": [], "labels": {}, "relay": false, "since": "1970-01-01T00:00:00Z",
                "version": "0.2.0", "binary": binary.repeat(64), "upgrade": upgrade,
            });
            serde_json::from_value(fields).unwrap()
        };
        table(&[cluster("a", "a", &Value::Null), cluster("b", second_binary, upgrade)], Timestamp::default())
            .to_string()
    }

    #[test]
    fn columns_for_builds_and_upgrades_appear_only_when_they_say_something() {
        let heading = "NAME  STATE   FOR  PARENT  ROLE  VERSION  KUBERNETES  LABELS";
        assert!(listed("a", &Value::Null).starts_with(&format!("{heading}  NOTE\n")));
        let soaking = json!({"release": "0123456789ab", "version": "0.2.0", "state": "healthy", "note": "soaking"});
        let expected = "  BINARY    UPGRADE  NOTE
a     online  0s   -       site  0.2.0    -           -       aaaaaaaa  -        -
b     online  0s   -       site  0.2.0    -           -       bbbbbbbb  healthy  release 0123456789ab (0.2.0): soaking";
        assert_eq!(listed("b", &soaking), format!("{heading}{expected}"));
    }
}
