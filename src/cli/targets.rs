//! TARGETS: which clusters a command means.

use std::str::FromStr;

use super::{client, values::joined};
use crate::{
    api::types,
    daemon::Usage,
    message::ClusterName,
    selector::{LabelSelector, NameList},
};

const HEADING: &str = "Targets";

#[derive(clap::Args)]
pub struct Targets {
    /// Exact names, globs such as 'shop-*' and /regular expressions/, with commas between
    #[arg(short, long, value_name = "LIST", value_parser = well_formed::<NameList>, help_heading = HEADING)]
    clusters: Vec<String>,
    /// A Kubernetes label selector, such as region=eu,tier!=test
    #[arg(short, long, value_name = "LABELS", value_parser = well_formed::<LabelSelector>, help_heading = HEADING)]
    labels: Vec<String>,
    /// Every cluster but the root
    #[arg(long, conflicts_with_all = ["clusters", "labels"], help_heading = HEADING)]
    all: bool,
}

/// Checks the syntax, so that a typo is reported without a call to the root.
pub fn well_formed<T: FromStr>(text: &str) -> Result<String, T::Err> {
    text.parse::<T>().map(|_| text.to_owned())
}

impl Targets {
    pub fn optional(&self) -> Result<Option<types::Targets>, Usage> {
        let targets = types::Targets { clusters: joined(&self.clusters), labels: joined(&self.labels), all: self.all };
        Ok((targets != types::Targets::default()).then_some(targets))
    }

    pub fn required(&self) -> Result<types::Targets, Usage> {
        self.optional()?.ok_or_else(|| Usage("no cluster is named; give -c LIST, -l LABELS or --all".to_owned()))
    }

    /// Whether the call can only ever mean one cluster, however the fleet grows.
    pub fn is_one_name(&self) -> bool {
        matches!(&self.clusters[..], [list] if list.trim().parse::<ClusterName>().is_ok())
    }

    /// The route that lists these clusters, or with no targets the whole fleet.
    pub fn listing(&self) -> Result<String, Usage> {
        self.narrowing(types::CLUSTERS, &[])
    }

    /// `route` with these targets, if any, and the `filters` that have a value.
    pub fn narrowing(&self, route: &str, filters: &[(&str, Option<&str>)]) -> Result<String, Usage> {
        let types::Targets { clusters, labels, all } = self.optional()?.unwrap_or_default();
        let query = [("clusters", clusters.as_deref()), ("labels", labels.as_deref()), ("all", all.then_some("true"))];
        Ok(client::with_query(route, &[&query, filters].concat()))
    }
}
