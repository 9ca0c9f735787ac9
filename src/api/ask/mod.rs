//! The routes that ask many sites about their pods, with the caller's rights, and stream a line of JSON for each finding.

pub mod events;
pub mod logs;
pub mod types;

use std::{convert::Infallible, time::Duration};

use axum::{body::Body, response::Response};
use futures::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::time::timeout;

use self::types::{Finding, Notice, NoticeKind};
use super::{
    extract::ApiCall,
    response::{JSON_LINES, append_json, typed},
    types::Targets,
};
use crate::{
    fleet::{Refusal, Refused},
    message::ClusterName,
};

/// Shorter than the time after which a proxy or the command line gives up on a silent reply.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const LINES_PER_WRITE: usize = 256;

fn notice<T>(cluster: &ClusterName, notice: NoticeKind, text: impl AsRef<str>) -> Finding<T> {
    Finding::Notice(Notice { cluster: cluster.clone(), notice, text: crate::text::line(text.as_ref()) })
}

/// Splits the targets into those to ask, and a notice for each that has no Kubernetes. No targets means all.
fn with_kubernetes<T>(call: &ApiCall, mut targets: Targets) -> Result<(Vec<ClusterName>, Vec<Finding<T>>), Refusal> {
    targets.all |= targets == Targets::default();
    let mut names = call.select(&targets)?;
    let lacks_it = |name: &mut ClusterName| call.fleet.inventory.has_kubernetes(name) == Some(false);
    let passed_over = names
        .extract_if(.., lacks_it)
        .map(|name| notice(&name, NoticeKind::NoKubernetes, "it runs without Kubernetes"))
        .collect();
    Ok((names, passed_over))
}

/// A namespace, or the name of a pod or a container, which goes into a path or a selector.
fn check_name(what: &str, name: Option<&String>) -> Result<(), Refusal> {
    let is_name = |name: &String| {
        name.len() <= 253
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    match name.filter(|name| !is_name(name)) {
        Some(name) => Err(Refused::Invalid
            .because(format!("\"{name:.80}\" cannot name a {what}; use small letters, digits, '-' and '.'"))),
        None => Ok(()),
    }
}

/// `held` lasts as long as the reply. An empty line shows that the root is still there.
fn json_lines<T: Serialize + Send + 'static>(
    findings: impl Stream<Item = Finding<T>> + Send + 'static,
    held: impl Send + 'static,
) -> Response {
    let batches = Box::pin(findings.ready_chunks(LINES_PER_WRITE));
    let lines = stream::unfold((batches, held), |(mut batches, held)| async {
        let mut lines = Vec::new();
        match timeout(KEEP_ALIVE, batches.next()).await {
            Ok(batch) => batch?.iter().for_each(|finding| {
                append_json(finding, &mut lines);
                lines.push(b'\n');
            }),
            Err(_) => lines.push(b'\n'),
        }
        Some((Ok::<_, Infallible>(lines), (batches, held)))
    });
    typed(JSON_LINES, Body::from_stream(lines))
}
