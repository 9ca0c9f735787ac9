//! `get images`.

use std::collections::{BTreeMap, BTreeSet};

use super::{Format, csv, remarks};
use crate::{
    api::types::{ImageListing, Timestamp},
    cli::output::{self, Table},
};

const FIELDS: [&str; 7] = ["cluster", "namespace", "image", "digest", "pods", "stale", "asOf"];

pub fn show(ImageListing { notes, rows, .. }: ImageListing, output: Format) -> anyhow::Result<()> {
    match output {
        Format::Json => output::print_json(&rows)?,
        Format::Csv => output::print_bytes(&csv(&FIELDS, &rows)?)?,
        Format::Text if rows.is_empty() => output::note("no running images found"),
        Format::Text => {
            // A row for each version, so that the few clusters with another stand out.
            let mut versions = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
            for row in &rows {
                let (pods, clusters) = versions.entry((&row.image, &row.digest)).or_default();
                *pods += u64::from(row.pods);
                clusters.insert(&row.cluster);
            }
            let mut table = Table::new(["IMAGE", "DIGEST", "PODS", "COUNT", "CLUSTERS"]);
            for ((image, digest), (pods, clusters)) in versions {
                let (count, names) = (clusters.len().to_string(), output::some_of(&Vec::from_iter(clusters)));
                table.row([image.clone(), digest.clone().unwrap_or_default(), pods.to_string(), count, names]);
            }
            output::print(table)?;
        }
    }
    remarks("images", &notes, Timestamp::now()).into_iter().for_each(output::note);
    Ok(())
}
