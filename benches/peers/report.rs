//! The results as Markdown, and the verdict on each target.

use std::fmt;

use crate::{
    paths::{Contender, Side},
    trials::Measure,
};

/// One figure from each round. Shows as the median, and half of the range as a share of it.
#[derive(Clone, Default)]
pub struct Sample(pub Vec<f64>);

impl Sample {
    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        let decimals = [10.0, 100.0].iter().filter(|limit| median < **limit).count();
        write!(f, "{median:.decimals$}")?;
        match self.sorted()[..] {
            [least, .., most] => write!(f, " ±{:.0}%", 50.0 * (most - least) / median),
            _ => Ok(()),
        }
    }
}

pub struct Table {
    title: &'static str,
    /// The first is the head.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(title: &'static str, head: impl IntoIterator<Item: Into<String>>) -> Self {
        let mut table = Self { title, rows: Vec::new() };
        table.push(head);
        table
    }

    pub fn targets() -> Self {
        Self::new("Targets", ["what", "ours", "best peer", "times as good", "target", "holds"])
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item: Into<String>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }

    /// Prints nothing if it has only a head.
    pub fn print(&self) {
        let [head, rows @ ..] = &self.rows[..] else { return };
        if !rows.is_empty() {
            println!("### {}\n\n| {} |\n|{}", self.title, head.join(" | "), "---|".repeat(head.len()));
            rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
            println!();
        }
    }
}

pub fn verdict(holds: bool) -> &'static str {
    if holds { "yes" } else { "**no**" }
}

/// One row's table, from a sample of each measure for each contender. Its verdicts go to `targets`.
pub fn compare(
    title: &'static str,
    measures: &[Measure],
    results: &[(&Contender, Vec<Sample>)],
    targets: &mut Table,
) -> Table {
    let head = ["path", "processes", "encrypted hops"].into_iter().chain(measures.iter().map(|it| it.title.as_str()));
    let mut table = Table::new(title, head);
    for (contender, samples) in results {
        let path = [contender.title.to_owned(), contender.processes.to_string(), contender.encrypted_hops.to_string()];
        table.push(path.into_iter().chain(samples.iter().map(Sample::to_string)));
    }
    for (index, measure) in measures.iter().enumerate() {
        let merit = |sample: &Sample| if measure.more_is_better { sample.median() } else { 1.0 / sample.median() };
        let best = |side| {
            let samples = results.iter().filter(|(it, _)| it.side == side).map(|(it, samples)| (it, &samples[index]));
            samples.max_by(|(_, one), (_, other)| merit(one).total_cmp(&merit(other)))
        };
        if let (Some(target), Some((_, ours)), Some((peer, theirs))) =
            (measure.target, best(Side::Ours), best(Side::Peer))
        {
            let ratio = merit(ours) / merit(theirs);
            targets.push([
                format!("{}: {}", title.to_lowercase(), measure.title),
                ours.to_string(),
                format!("{theirs}, {}", peer.title),
                // Rounded down, so that a miss never shows as its target.
                format!("{:.2}", (ratio * 100.0).floor() / 100.0),
                format!("{target:.2}"),
                verdict(ratio >= target).into(),
            ]);
        }
    }
    table
}
