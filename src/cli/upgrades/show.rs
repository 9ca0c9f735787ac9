//! Releases and upgrades as text.

use crate::{
    api::types::{BuildInfo, ReleaseId, ReleaseInfo, Timestamp, UpgradeStatus},
    cli::{
        output::{self, Table},
        rollouts::{Overview, Row, Status, Subject, show},
    },
    text,
};

impl Status for UpgradeStatus {
    fn overview(&self) -> Overview<'_> {
        Overview {
            subject: Subject::Upgrade { release: self.revision, version: &self.version },
            state: self.state,
            reason: self.reason.as_deref(),
            wave: self.wave,
            waves: self.waves,
            targets: &self.targets,
            rollout: &self.rollout,
            user: &self.user,
            started: self.started,
            counts: &self.counts,
            wave_counts: &self.wave_counts,
        }
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let binary = |release: Option<ReleaseId>| Some(release.map_or("installed".to_owned(), |id| id.to_string()));
        self.clusters.iter().map(move |it| Row {
            cluster: &it.cluster,
            state: it.state,
            revision: binary(it.revision),
            wanted: binary(it.wanted),
            wave: it.wave,
            error: it.error.as_deref(),
            note: it.note.clone(),
        })
    }
}

pub fn status(upgrade: &UpgradeStatus, now: Timestamp) -> String {
    let release = format!("{} ({})", upgrade.revision, upgrade.version);
    show::status(upgrade, &[("Release", release), ("Started", show::origin(&upgrade.overview(), now))], &[])
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

pub fn added(release: &ReleaseInfo) -> String {
    let build = |BuildInfo { architecture, commit, bytes, signed, .. }: &BuildInfo| {
        let commit = if commit.is_empty() { String::new() } else { format!(", commit {commit}") };
        let signed = if *signed { "signed" } else { "not signed" };
        text::line(&format!("{architecture}: {}{commit}, {signed}", megabytes(*bytes)))
    };
    let builds: String = release.builds.iter().map(|it| format!("\n  {}", build(it))).collect();
    format!("the root has release {} of version {}{builds}", release.id, text::line(&release.version))
}

pub fn releases(releases: &[ReleaseInfo], now: Timestamp) -> Table<9> {
    let mut table =
        Table::new(["RELEASE", "VERSION", "COMMIT", "ARCHITECTURES", "BINARIES", "SIGNED", "CLUSTERS", "AGE", "USER"]);
    for release in releases {
        let each = |cell: fn(&BuildInfo) -> &str| {
            let mut cells = Vec::from_iter(release.builds.iter().map(cell));
            cells.dedup();
            cells.join(",")
        };
        let signed = release.builds.iter().filter(|build| build.signed).count();
        let signed = match signed {
            0 => "no",
            _ if signed == release.builds.len() => "yes",
            _ => "partly",
        };
        table.row([
            release.id.to_string(),
            release.version.clone(),
            each(|build| &build.commit),
            each(|build| &build.architecture),
            each(|build| build.sha256.get(..output::SHORT_DIGEST_DIGITS).unwrap_or_default()),
            signed.to_owned(),
            release.clusters.to_string(),
            output::span(now.since(release.added)),
            release.user.clone(),
        ]);
    }
    table
}
