//! What differs between two revisions, object by object, for people to read.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use serde_json::Value;
use similar::TextDiff;

use super::{Manifests, object::Identity, parse_line, secret, yaml::to_yaml};
use crate::text;

/// After this long a diff is still right, but may no longer be the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(2);
const ABSENT: &str = "/dev/null";

impl Manifests {
    /// A unified diff of YAML from `old` to these, each with the namespace of its objects that name none. Placeholders
    /// stay, and a Secret shows only which of its keys change. Empty if nothing differs.
    pub fn diff(&self, namespace: &str, old: &Self, old_namespace: &str) -> String {
        let (new, old) = (self.identified(namespace), old.identified(old_namespace));
        let mut unmatched: HashMap<_, _> = old.iter().map(|(identity, line)| (identity, *line)).collect();
        let (mut diff, deadline) = (String::new(), Instant::now() + SEARCH_TIME);
        for (identity, line) in &new {
            let before = unmatched.remove(identity);
            if before != Some(line) {
                diff += &of_object(identity, before, Some(line), deadline);
            }
        }
        for (identity, line) in old.iter().filter(|(identity, _)| unmatched.contains_key(identity)) {
            diff += &of_object(identity, Some(line), None, deadline);
        }
        diff
    }

    fn identified(&self, namespace: &str) -> Vec<(Identity, &str)> {
        let identity = |line| Some(Identity::of(&parse_line(line).ok()?).or_in(namespace));
        self.0.iter().filter_map(|line| Some((identity(line)?, line.as_str()))).collect()
    }
}

fn of_object(identity: &Identity, old: Option<&str>, new: Option<&str>, deadline: Instant) -> String {
    let [old, new] = [old, new].map(|line| {
        let mut object = parse_line(line?).ok()?;
        if secret::is_secret(&object) {
            secret::encode_string_data(&mut object);
        }
        Some(object)
    });
    let shown = |object: Option<&Value>, before| match object {
        None => (ABSENT.to_owned(), String::new()),
        Some(object) => {
            let hidden = secret::is_secret(object).then(|| secret::hidden(object, before));
            (text::line(&identity.to_string()), to_yaml(hidden.as_ref().unwrap_or(object)))
        }
    };
    let ((old_name, old_text), (new_name, new_text)) = (shown(old.as_ref(), None), shown(new.as_ref(), old.as_ref()));
    let diff = TextDiff::configure().deadline(deadline).diff_lines(&old_text, &new_text);
    diff.unified_diff().header(&old_name, &new_name).to_string()
}
