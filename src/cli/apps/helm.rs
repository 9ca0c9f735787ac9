//! Renders a chart with the user's helm, and warns of what `helm template` does otherwise than `helm install`.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use flate2::read::GzDecoder;
use regex::bytes::Regex;
use tokio::process::Command;

use super::{capabilities::Capabilities, program, warn};
use crate::{
    api::types::{AppName, Targets},
    cli::{client::Client, file},
    manifest::{MAX_BYTES, Redactor},
};

const HEADING: &str = "Chart";
/// A shorter value of `--set`, such as `1` or `true`, is no password, and hiding it would spoil helm's message.
const MIN_SECRET_BYTES: usize = 6;

#[derive(clap::Args)]
pub struct ChartFlags {
    /// The version of a chart from a repository [default: the latest]
    #[arg(long, value_name = "V", help_heading = HEADING)]
    pub version: Option<String>,
    /// The repository that holds the chart
    #[arg(long, value_name = "URL", help_heading = HEADING)]
    repo: Option<String>,
    /// A file of values, or - for standard input; repeatable
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    values: Vec<PathBuf>,
    /// One value; repeatable
    #[arg(long, value_name = "K=V", help_heading = HEADING)]
    set: Vec<String>,
    /// One value that is always text; repeatable
    #[arg(long, value_name = "K=V", help_heading = HEADING)]
    set_string: Vec<String>,
    /// The Kubernetes to render for [default: that of the oldest target]
    #[arg(long, value_name = "V", help_heading = HEADING)]
    kube_version: Option<String>,
    /// The APIs to render for, such as monitoring.coreos.com/v1 [default: those of an online target]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = HEADING)]
    api_versions: Option<Vec<String>>,
}

impl ChartFlags {
    pub async fn render(
        &self,
        chart: &str,
        app: &AppName,
        client: &Client,
        targets: &Targets,
        namespace: &str,
        limit: usize,
    ) -> anyhow::Result<String> {
        let scratch = private_folder().context("cannot make a temporary folder")?;
        let chart = self.fetch(chart, scratch.path()).await?;
        let values = self.values.iter().enumerate().map(|(index, path)| {
            rereadable(path, scratch.path().join(format!("values-{index}.yaml")))
                .with_context(|| format!("cannot read {}", path.display()))
        });
        let values = values.collect::<anyhow::Result<Vec<_>>>()?;
        let given = Capabilities { version: self.kube_version.clone(), apis: self.api_versions.clone() };
        let Capabilities { version, apis } = given.or_those_of(targets, client).await?;

        let template = || {
            let mut helm = Command::new("helm");
            helm.args(["template", "--include-crds", "--namespace", namespace]);
            helm.args(version.iter().map(|version| format!("--kube-version={version}")));
            helm.args(apis.iter().flatten().map(|api| format!("--api-versions={api}")));
            helm.args(values.iter().flat_map(|path| ["--values".as_ref(), path.as_os_str()]));
            helm.args(self.set.iter().map(|value| format!("--set={value}")));
            helm.args(self.set_string.iter().map(|value| format!("--set-string={value}")));
            helm.args(["--", app.as_str()]).arg(&chart);
            program::run(helm, limit, |text| self.redactor().redact(text))
        };
        let first = template().await?;
        first.show_messages();
        if let Some(template) = first_difference(&first.text, &template().await?.text) {
            warn(format!(
                "{template} renders differently each time, as with a random password or the time, so each apply makes \
                 a revision and changes it; set that value yourself"
            ));
        }
        if let Some(place) = user_of_lookup(&chart) {
            warn(format!("{place} uses lookup, which finds nothing here; set the values that it would look up"));
        }
        Ok(first.text)
    }

    /// The chart on this disk. One from elsewhere is fetched once, so that both renderings are of the same.
    async fn fetch(&self, chart: &str, folder: &Path) -> anyhow::Result<PathBuf> {
        if self.repo.is_none() && (Path::new(chart).exists() || chart.starts_with(['.', '/'])) {
            if self.version.is_some() {
                warn("--version has no effect on a chart from this disk");
            }
            return Ok(chart.into());
        }
        let mut helm = Command::new("helm");
        helm.args(["pull", "--destination"]).arg(folder);
        helm.args(self.version.iter().map(|version| format!("--version={version}")));
        helm.args(self.repo.iter().map(|repo| format!("--repo={repo}"))).args(["--", chart]);
        program::run(helm, MAX_BYTES, str::to_owned).await?;
        Ok(folder.read_dir()?.next().context("`helm pull` fetched no chart; check its name")??.path())
    }

    fn redactor(&self) -> Redactor {
        let items = self.set.iter().chain(&self.set_string).flat_map(|list| list.split(','));
        let values = items.map(|item| item.split_once('=').map_or(item, |(_, value)| value));
        values.filter(|value| value.len() >= MIN_SECRET_BYTES).map(Vec::from).collect()
    }
}

fn private_folder() -> io::Result<tempfile::TempDir> {
    tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()
}

/// A pipe, as from `<(sops -d values.yaml)`, would be empty for the second rendering, so it is copied.
fn rereadable(path: &Path, copy: PathBuf) -> io::Result<PathBuf> {
    let text = if path == "-" || path == "/dev/stdin" {
        file::read_text_up_to(io::stdin().lock(), MAX_BYTES)?
    } else if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
        file::read_text_up_to(File::open(path)?, MAX_BYTES)?
    } else {
        return Ok(path.to_owned());
    };
    fs::write(&copy, text).map(|()| copy)
}

/// The template in which two renderings first differ.
fn first_difference<'a>(first: &'a str, second: &str) -> Option<&'a str> {
    let same = first.lines().zip(second.lines()).take_while(|(one, other)| one == other);
    (first != second)
        .then(|| same.filter_map(|(line, _)| line.strip_prefix("# Source: ")).last().unwrap_or("the chart"))
}

/// A template or an archive that calls `lookup`. An archive is searched whole, as tar keeps its files as they are.
fn user_of_lookup(chart: &Path) -> Option<String> {
    let call = Regex::new(r#"(?-u)\{\{-?\s*(?:\(|[^-/}\s][^}]*?[\s(=|])?lookup\s+["($.]"#)
        .expect("the pattern is well formed");
    let calls = |path: &PathBuf| {
        let is_archive = path == chart || path.extension().is_some_and(|it| it == "tgz");
        let is_template = path.strip_prefix(chart).is_ok_and(|it| it.iter().any(|part| part == "templates"));
        let Some(Ok(file)) = (is_archive || is_template).then(|| File::open(path)) else { return false };
        let source: Box<dyn Read> = if is_archive { Box::new(GzDecoder::new(file)) } else { Box::new(file) };
        file::read_up_to(source, MAX_BYTES).ok().flatten().is_some_and(|text| call.is_match(&text))
    };
    let found = file::files_below(chart).ok()?.into_iter().find(calls)?;
    Some(if found == chart { "the chart".to_owned() } else { found.display().to_string() })
}
