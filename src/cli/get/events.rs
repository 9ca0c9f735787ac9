//! `get events`.

use std::process::ExitCode;

use http::Method;

use super::{Format, csv};
use crate::{
    api::types::{Event, Finding, Timestamp},
    cli::{
        client::{Client, Lines},
        notes::Notes,
        output::{self, Table},
    },
};

const FIELDS: [&str; 8] = ["cluster", "namespace", "object", "type", "reason", "message", "count", "time"];

pub async fn run(client: &Client, route: &str, output: Format) -> anyhow::Result<ExitCode> {
    let (mut lines, mut events, mut notes) =
        (Lines::new(client.fetch(Method::GET, route, None).await?), Vec::new(), Notes::default());
    while let Some(finding) = lines.next::<Finding<Event>>().await? {
        match finding {
            Finding::Found(event) => events.push(event),
            Finding::Notice(notice) => notes.take(notice),
        }
    }
    events.sort_by(|a, b| (a.time, &a.cluster).cmp(&(b.time, &b.cluster)));
    let has_none = events.is_empty() && matches!(output, Format::Text);
    match output {
        Format::Json => output::print_json(&events)?,
        Format::Csv => output::print_bytes(&csv(&FIELDS, &events)?)?,
        Format::Text if events.is_empty() => {}
        Format::Text => {
            let (mut table, now) =
                (Table::new(["CLUSTER", "NAMESPACE", "AGE", "COUNT", "REASON", "OBJECT", "MESSAGE"]), Timestamp::now());
            for Event { cluster, namespace, object, reason, message, count, time, .. } in events {
                let age = time.map(|time| output::span(now.since(time))).unwrap_or_default();
                table.row([
                    cluster.to_string(),
                    namespace,
                    age,
                    count.to_string(),
                    reason,
                    object,
                    message.trim().to_owned(),
                ]);
            }
            output::print(table)?;
        }
    }
    let has_failed = notes.say();
    if has_none && !has_failed {
        output::note("no warnings found");
    }
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
