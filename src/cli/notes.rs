//! What there is to say of some clusters on standard error. Those with the same note share a line.

use std::collections::BTreeMap;

use super::output;
use crate::{
    api::types::{Notice, NoticeKind},
    message::ClusterName,
    text,
};

/// Stands for a cluster's own name, so that notes which differ only in that are one.
const IT: &str = "it ";

#[derive(Default)]
pub struct Notes {
    warnings: BTreeMap<String, Vec<ClusterName>>,
    without_kubernetes: Vec<ClusterName>,
    has_failed: bool,
}

impl Notes {
    /// A failure.
    pub fn add(&mut self, cluster: ClusterName, text: String) {
        self.take(Notice { cluster, notice: NoticeKind::Failed, text });
    }

    pub fn pass_over(&mut self, cluster: ClusterName) {
        self.without_kubernetes.push(cluster);
    }

    pub fn take(&mut self, Notice { cluster, notice, text }: Notice) {
        self.has_failed |= notice == NoticeKind::Failed;
        let text = text.strip_prefix(&format!("{cluster} ")).map_or(text.clone(), |rest| format!("{IT}{rest}"));
        match notice {
            NoticeKind::NoKubernetes => self.pass_over(cluster),
            NoticeKind::Waiting => self.warnings.entry(format!("waiting, as {text}")).or_default().push(cluster),
            _ => self.warnings.entry(text).or_default().push(cluster),
        }
    }

    /// Prints what has not been said yet, and gives whether anything has failed so far.
    pub fn say(&mut self) -> bool {
        if !self.without_kubernetes.is_empty() {
            let clusters = output::some_of(&std::mem::take(&mut self.without_kubernetes));
            output::note(format_args!("passed over, as there is no Kubernetes: {clusters}"));
        }
        for (text, mut clusters) in std::mem::take(&mut self.warnings) {
            clusters.sort();
            output::note(format_args!("{}: {}", output::some_of(&clusters), text::line(&text)));
        }
        self.has_failed
    }
}
