//! A task's results as the status of a `ClusterController`: every code, and as much of each body as fits.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::definitions::{ClusterResult, Results};
use crate::{
    fleet::{
        Timestamp,
        tasks::types::{TaskResult, TaskState},
    },
    limits::KIB,
    message::ClusterName,
};

/// No cluster can have this name.
const ERROR_KEY: &str = "_error";
/// etcd takes 1.5 MiB for a whole object, and past that the API server answers only 500.
pub const MAX_OBJECT_BYTES: usize = 1280 * KIB;
/// The JSON of one result, without its name and body.
const RESULT_BYTES: usize = 90;

/// The bytes that each cluster's body may take in an object of `object_bytes`, or `None` if not even the codes fit.
/// The shares are equal and fixed, so that a result never changes when another comes.
pub fn share<'a>(object_bytes: usize, clusters: impl ExactSizeIterator<Item = &'a ClusterName>) -> Option<usize> {
    let count = clusters.len().max(1);
    let codes: usize = clusters.map(|name| name.as_str().len() + RESULT_BYTES).sum();
    Some(MAX_OBJECT_BYTES.checked_sub(object_bytes + codes)? / count)
}

/// What the API server's JSON takes for a character. Go escapes more than JSON demands.
fn stored_bytes(c: char) -> usize {
    match c {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => 6,
        _ => c.len_utf8(),
    }
}

/// What the API server's JSON takes for this JSON, whose quotes and backslashes need no second escape.
pub fn stored_len(json: &str) -> usize {
    json.chars().map(|c| if matches!(c, '"' | '\\') { 1 } else { stored_bytes(c) }).sum()
}

/// True if it had to cut.
fn cut(text: &mut String, share: usize) -> bool {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        used += stored_bytes(*c);
        used > share
    });
    over.inspect(|(at, _)| text.truncate(*at)).is_some()
}

pub fn seconds(time: Timestamp) -> i64 {
    time.unix().as_secs().try_into().unwrap_or(i64::MAX)
}

pub fn of_task(results: Vec<TaskResult>, share: usize) -> Results {
    let entry = |result: TaskResult| {
        let binary = result.body_base64.and_then(|coded| STANDARD.decode(coded).ok());
        let binary = binary.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let mut body = binary.or(result.body).filter(|body| !body.is_empty()).or(result.error).unwrap_or_default();
        let truncated = cut(&mut body, share) || result.truncated;
        let (timestamp, state) = (result.ended.map_or(0, seconds), result.state.to_string());
        (result.cluster.to_string(), ClusterResult { timestamp, code: result.code.into(), body, state, truncated })
    };
    Results(results.into_iter().filter(|result| result.state != TaskState::Pending).map(entry).collect())
}

fn failure(code: u16, body: String) -> ClusterResult {
    ClusterResult {
        timestamp: seconds(Timestamp::now()),
        code: code.into(),
        body,
        state: TaskState::Failed.to_string(),
        truncated: false,
    }
}

pub fn of_error(code: u16, cause: &str) -> Results {
    let error = failure(code, format!("{cause}. To run it, delete this object and create it again"));
    Results([(ERROR_KEY.to_owned(), error)].into())
}

/// For names that the root does not know.
pub fn of_unknown<'a>(names: impl Iterator<Item = &'a ClusterName>) -> Results {
    Results(names.map(|name| (name.to_string(), failure(404, crate::ote::translate::not_connected(name)))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_bodies_of_any_number_of_clusters_fit() {
        for count in [1, 7, 10_000] {
            let names: Vec<ClusterName> = (0..count).map(|n| format!("shop-{n}").parse().unwrap()).collect();
            let share = share(100 * KIB, names.iter()).unwrap();
            let mut body = "é\"\u{1}".repeat(share);
            assert!(cut(&mut body, share) && body.chars().map(stored_bytes).sum::<usize>() + 6 > share);
            let state = "cancelled".to_owned();
            let result = ClusterResult { timestamp: 9_999_999_999, code: 504, body, state, truncated: false };
            let status = Results(names.iter().map(|name| (name.to_string(), result.clone())).collect());
            assert!(serde_json::to_vec(&status).unwrap().len() + 100 * KIB <= MAX_OBJECT_BYTES, "{count}");
        }
        assert_eq!(share(0, vec![ClusterName::root(); 14_000].iter()), None);
    }
}
