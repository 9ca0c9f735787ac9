//! Where an app's objects come from: files and folders, a kustomization, or a chart.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use regex::Regex;
use tokio::process::Command;

use super::{helm::ChartFlags, program, warn};
use crate::{
    api::types::{AppName, Targets},
    cli::{client::Client, file, output},
    daemon::Usage,
    manifest::{MAX_BYTES, Manifests, Reader},
};

const HEADING: &str = "Source";
/// YAML has comments and indentation that its JSON does not.
const MAX_TEXT_BYTES: usize = 4 * MAX_BYTES;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("objects").required(true).args(["files", "kustomize", "chart"]))]
pub struct Source {
    /// YAML or JSON: a file, a folder with all below it, or - for standard input; repeatable
    #[arg(short, long = "filename", alias = "file", value_name = "FILE|DIR|-", help_heading = HEADING)]
    #[arg(conflicts_with = "ChartFlags")]
    files: Vec<PathBuf>,
    /// A kustomization, which your kubectl renders
    #[arg(short, long, value_name = "DIR", conflicts_with = "ChartFlags", help_heading = HEADING)]
    kustomize: Option<String>,
    /// A chart, which your helm renders: a folder, an archive, REPO/NAME or a URL
    #[arg(long, help_heading = HEADING)]
    chart: Option<String>,
    #[command(flatten)]
    chart_flags: ChartFlags,
}

impl Source {
    pub async fn read(
        &self,
        app: &AppName,
        client: &Client,
        targets: &Targets,
        namespace: &str,
    ) -> anyhow::Result<Manifests> {
        let mut reader = Reader::default();
        let mut add = |name: &str, text: &str| reader.read(name, text).map_err(|error| Usage(error.to_string()));
        if let Some(chart) = &self.chart {
            let rendered = self.chart_flags.render(chart, app, client, targets, namespace, MAX_TEXT_BYTES).await?;
            // helm names the template above each document.
            for (index, part) in format!("\n{rendered}").split("\n---\n# Source: ").enumerate() {
                let (template, text) =
                    if index == 0 { ("helm", part) } else { part.split_once('\n').unwrap_or((part, "")) };
                add(&format!("the output of {template}"), text)?;
            }
        } else if let Some(folder) = &self.kustomize {
            add("the output of kustomize", &kustomize(folder).await?)?;
        }
        for given in &self.files {
            let mut objects = 0;
            for path in manifests_in(given)? {
                let (name, text) = read_file(&path, MAX_TEXT_BYTES)?;
                objects += add(&name, &text)?;
            }
            // Also beside other sources: if a generator has failed, its objects would be deleted everywhere.
            if objects == 0 {
                let hint = if given.is_dir() { ", of which only *.yaml, *.yml and *.json are read" } else { "" };
                let remedy = "check the source, or to remove the app use `app delete`";
                return Err(Usage(format!("there is no object in {}{hint}; {remedy}", name_of(given))).into());
            }
        }
        reader.warnings().iter().for_each(warn);
        Ok(reader.finish(&self.description(), namespace).map_err(|error| Usage(error.to_string()))?)
    }

    /// For the history. It holds no value of `--set`, and no password or query of a URL.
    pub fn description(&self) -> String {
        let description = match (&self.chart, &self.kustomize) {
            (Some(chart), _) => format!("chart {chart} {}", self.chart_flags.version.as_deref().unwrap_or_default()),
            (_, Some(folder)) => format!("kustomization {folder}"),
            _ => output::some_of(&Vec::from_iter(self.files.iter().map(|path| name_of(path)))),
        };
        let private = Regex::new(r"(://)[^/\s]*@|\?\S*").expect("the pattern is well formed");
        format!("{:.200}", private.replace_all(description.trim_end(), "$1"))
    }
}

async fn kustomize(folder: &str) -> anyhow::Result<String> {
    let mut kubectl = Command::new("kubectl");
    kubectl.args(["kustomize", "--", folder]);
    // Its error for a faulty generator lists all of that one's literals, which may be a Secret's.
    let literals = Regex::new(r"(?s)literal sources \[.*").expect("the pattern is well formed");
    let redact = |text: &str| {
        literals.replace(text, "a generator's literals are not all KEY=VALUE, or repeat a key").into_owned()
    };
    let finished = program::run(kubectl, MAX_TEXT_BYTES, redact).await?;
    finished.show_messages();
    Ok(finished.text)
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn unreadable(path: &Path, error: &io::Error) -> Usage {
    Usage(format!("cannot read {}: {error}", name_of(path)))
}

/// Its name for messages, and its text.
pub fn read_file(path: &Path, limit: usize) -> Result<(String, String), Usage> {
    let text = if path == "-" {
        file::read_text_up_to(io::stdin().lock(), limit)
    } else {
        File::open(path).and_then(|file| file::read_text_up_to(file, limit))
    };
    Ok((name_of(path), text.map_err(|error| unreadable(path, &error))?))
}

/// A file itself, or the manifests in a folder.
fn manifests_in(given: &Path) -> Result<Vec<PathBuf>, Usage> {
    if given == "-" || !given.is_dir() {
        return Ok(vec![given.to_owned()]);
    }
    let mut files = file::files_below(given).map_err(|error| unreadable(given, &error))?;
    for path in &files {
        let (name, folder) = (path.file_name().unwrap_or_default(), path.parent().unwrap_or(given).display());
        if name == "Chart.yaml" {
            return Err(Usage(format!("{folder} is a Helm chart; give it with --chart in place of -f")));
        } else if KUSTOMIZATIONS.iter().any(|known| name == *known) {
            return Err(Usage(format!("{folder} is a kustomization; give it with --kustomize in place of -f")));
        }
    }
    files.retain(|path| {
        path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)))
    });
    Ok(files)
}
