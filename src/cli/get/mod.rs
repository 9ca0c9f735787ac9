//! `get`: the inventory and events, as a table, JSON or CSV. What is stale or missing in the inventory is said on
//! standard error, and is no failure.

mod cells;
mod events;
mod images;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use super::{client::Connection, output, targets::Targets, values};
use crate::{
    api::types::{Coverage, EVENTS, INVENTORY, InventoryNote, Listing, Row, Timestamp},
    message::inventory::{Facts, Resource},
    text,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Clone, Copy)]
enum Kind {
    Inventory(Resource),
    Images,
    Events,
}

fn kind(name: &str) -> Result<Kind, &'static str> {
    match name {
        "images" | "image" => Ok(Kind::Images),
        "events" | "event" | "ev" => Ok(Kind::Events),
        _ => name.parse().map(Kind::Inventory).map_err(|_| {
            "it is not in the inventory; use nodes, pods, services or deployments, images or events, and `clustercontroller kubectl` for any other"
        }),
    }
}

#[derive(clap::Args)]
pub struct Arguments {
    /// nodes, pods, services or deployments; the images that run; or the sites' recent warning events
    #[arg(value_parser = kind)]
    kind: Kind,
    /// Only this namespace
    #[arg(short, long, value_parser = values::namespace)]
    namespace: Option<String>,
    /// Every namespace, as without -n
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only what has a problem
    #[arg(long)]
    unhealthy: bool,
    /// Text for people, JSON for scripts, or CSV for spreadsheets
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { kind, namespace, unhealthy, output, targets, connection, .. } = arguments;
    let filters = [("namespace", namespace.as_deref()), ("unhealthy", unhealthy.then_some("true"))];
    let (client, inventory) =
        (connection.open()?, |kind: &str| targets.narrowing(&format!("{INVENTORY}/{kind}"), &filters));
    match kind {
        // Each of them is a warning, so --unhealthy narrows nothing.
        Kind::Events => return events::run(&client, &targets.narrowing(EVENTS, &filters[..1])?, output).await,
        Kind::Images => images::show(client.get(&inventory("images")?).await?, output)?,
        Kind::Inventory(kind) => show(kind, client.get(&inventory(kind.name())?).await?, unhealthy, output)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show(kind: Resource, Listing { notes, rows, .. }: Listing, unhealthy: bool, output: Format) -> anyhow::Result<()> {
    let now = Timestamp::now();
    match output {
        Format::Json => output::print_json(&rows)?,
        Format::Csv => output::print_bytes(&csv(&cells::fields(kind), &rows)?)?,
        Format::Text if rows.is_empty() => {
            output::note(format_args!("no {}{kind} found", if unhealthy { "unhealthy " } else { "" }));
        }
        Format::Text => output::print(cells::table(kind, &rows, now))?,
    }
    remarks(kind.name(), &notes, now).into_iter().for_each(output::note);
    let is_blind = |row: &&Row| matches!(&row.facts, Facts::Deployment(it) if it.rollout.is_none());
    let blind = Vec::from_iter(BTreeSet::from_iter(rows.iter().filter(is_blind).map(|row| &row.cluster)));
    if !blind.is_empty() {
        let clusters = output::some_of(&blind);
        output::note(format_args!(
            "{clusters}: a stuck rollout may look healthy, as rollouts are not reported from there; upgrade to 0.2.0"
        ));
    }
    Ok(())
}

/// With these fields of each row's JSON.
fn csv(fields: &[&str], rows: &[impl serde::Serialize]) -> anyhow::Result<Vec<u8>> {
    // Every cell is quoted, or a spreadsheet that splits at semicolons would find a formula inside one.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(Vec::new());
    writer.write_record(fields)?;
    for row in rows {
        let row = serde_json::to_value(row)?;
        writer.write_record(fields.iter().map(|field| cells::inert(&cells::flat(&row[field]))))?;
    }
    Ok(writer.into_inner()?)
}

/// Clusters with the same remark share one line.
fn remarks(kind: &str, notes: &[InventoryNote], now: Timestamp) -> Vec<String> {
    let mut groups = BTreeMap::<_, (Vec<_>, Option<Timestamp>)>::new();
    for InventoryNote { cluster, tally } in notes {
        let what = match tally.state {
            Coverage::Off => "left out",
            _ if tally.stale && (tally.as_of.is_some() || tally.total > 0) => "stale",
            _ if tally.total > 0 => "incomplete",
            _ => "missing",
        };
        let (clusters, oldest) = groups.entry((what, tally.note.as_deref().unwrap_or_default())).or_default();
        clusters.push(cluster);
        *oldest = oldest.iter().copied().chain(tally.as_of).min();
    }
    let line = |((what, note), (clusters, oldest)): ((&str, &str), (Vec<_>, Option<Timestamp>))| {
        let up_to = if clusters.len() > 1 { "up to " } else { "" };
        let age = oldest.map(|oldest| format!(" by {up_to}{}", output::span(now.since(oldest)))).unwrap_or_default();
        format!("{}: {kind} are {what}{age}: {}", output::some_of(&clusters), text::line(note))
    };
    groups.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::inventory::PodFacts;

    fn row(name: &str, facts: Facts) -> Row {
        let (cluster, name) = ("a".parse().unwrap(), name.to_owned());
        Row { cluster, namespace: Some("n".into()), name, problem: None, stale: false, as_of: None, facts }
    }

    #[test]
    fn no_cell_becomes_a_formula_or_acts_on_a_terminal() {
        for (name, cell) in [
            ("web-1", "web-1"),
            ("=1+1", "'=1+1"),
            ("+1", "'+1"),
            ("-1", "'-1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("  =1", "'  =1"),
            ("＝1", "'＝1"),
            ("\t=1", "\\t=1"),
            ("a\r\n=1\x1b[2J", "a\\n=1\\u{1b}[2J"),
            ("a\",=1", "a\",'=1"),
            ("a;=1", "a;'=1"),
            ("a;\"=1", "a;'\"=1"),
        ] {
            let rows = [row(name, Facts::Pod(PodFacts::default()))];
            let written = csv(&cells::fields(Resource::Pods), &rows).unwrap();
            let records: Vec<_> = csv::Reader::from_reader(&written[..]).into_records().map(Result::unwrap).collect();
            assert_eq!((records.len(), &records[0][2]), (1, cell));
            let shown = cells::table(Resource::Pods, &rows, Timestamp::default());
            assert_eq!(shown.matches(text::is_unsafe).count(), 1, "{shown}");
        }
    }

    #[test]
    fn csv_has_every_field_of_the_json() {
        let facts = [
            Facts::Node(Box::default()),
            Facts::Pod(Default::default()),
            Facts::Service(Default::default()),
            Facts::Deployment(Default::default()),
        ];
        for (kind, facts) in Resource::ALL.into_iter().zip(facts) {
            let (json, mut fields) = (json!(row("x", facts.clone())), cells::fields(kind));
            assert_eq!(serde_json::from_value::<Row>(json.clone()).unwrap().facts, facts);
            let mut keys: Vec<_> = json.as_object().unwrap().keys().collect();
            fields.sort_unstable();
            keys.sort_unstable();
            assert_eq!(keys, fields);
        }
    }
}
