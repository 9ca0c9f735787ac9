//! `image pull|cancel|list`.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use bytesize::ByteSize;
use http::Method;
use tokio::time::{Instant, sleep};

use crate::{
    api::types::{IMAGES, ImageInfo, ImageState, NewPull, Ordered},
    cli::{
        client::{Client, Connection, Refused},
        output::{self, Output, Table},
        targets::Targets,
        values,
    },
    message::ClusterName,
    oci::ImageRef,
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Each look costs every site's link a little.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const GONE: &str = "its pull was cancelled, or the cache has evicted it";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Fill the sites' mirrors ahead of need; one that is offline pulls on its return
    Pull {
        /// As a pod names it, such as nginx:1.27 or ghcr.io/team/app@sha256:...
        #[arg(value_name = "REF", required = true)]
        images: Vec<ImageRef>,
        #[command(flatten)]
        targets: Targets,
        /// Show progress until each site has the images or has failed; exit 0 only if all have them
        #[arg(long)]
        wait: bool,
        /// Stop waiting after this long; the pulls go on
        #[arg(long, value_name = "DURATION", requires = "wait", value_parser = values::duration)]
        timeout: Option<Duration>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
    /// End pulls that wait, run or have failed; what has arrived stays in the caches
    Cancel {
        /// As it was given to `image pull`
        #[arg(value_name = "REF", required = true)]
        images: Vec<ImageRef>,
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show which images each site's mirror holds, and how far its pulls have come
    List {
        #[command(flatten)]
        targets: Targets,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: Connection,
    },
}

pub async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List { targets, output, connection } => {
            let rows: Vec<ImageInfo> = connection.open()?.get(&targets.narrowing(IMAGES, &[])?).await?;
            output.show(&rows, || table(&rows)).map(|()| ExitCode::SUCCESS)
        }
        Command::Cancel { images, targets, connection } => {
            let (new, route) = (NewPull { images, targets: targets.required()? }, format!("{IMAGES}/cancel"));
            let Ordered { clusters, .. } = connection.open()?.call(Method::POST, &route, &new).await?;
            output::note(format_args!("cancelled at {}", output::count(clusters.len(), "site")));
            Ok(ExitCode::SUCCESS)
        }
        Command::Pull { images, targets, wait, timeout, output, connection } => {
            let (new, client) = (NewPull { images, targets: targets.required()? }, connection.open()?);
            let Ordered { clusters: sites, warnings } = client.call(Method::POST, IMAGES, &new).await?;
            warnings
                .iter()
                .for_each(|warning| output::note(format_args!("warning: the sites keep trying, but {warning}")));
            let pull = Pull { route: targets.narrowing(IMAGES, &[])?, sites, images: new.images.into_iter().collect() };
            let rows = if wait { pull.wait(&client, timeout).await? } else { pull.look(&client).await? };
            output.show(&rows, || table(&rows))?;
            let is_bad =
                |row: &ImageInfo| if wait { row.state != ImageState::Ready } else { row.state == ImageState::Failed };
            Ok(if rows.iter().any(is_bad) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
        }
    }
}

struct Pull {
    route: String,
    sites: Vec<ClusterName>,
    images: BTreeSet<ImageRef>,
}

impl Pull {
    /// One row for each site and image.
    async fn look(&self, client: &Client) -> anyhow::Result<Vec<ImageInfo>> {
        let listed: Vec<ImageInfo> = client.get(&self.route).await?;
        let mut rows = Vec::new();
        for cluster in &self.sites {
            let start = listed.partition_point(|row| row.cluster < *cluster);
            let own = || listed[start..].iter().take_while(|row| row.cluster == *cluster);
            for image in &self.images {
                let unknown = || own().find(|row| row.image.is_none());
                let row = own().find(|row| row.image.as_ref() == Some(image)).or_else(unknown).cloned();
                let gone = || ImageInfo::empty(cluster, ImageState::Failed, Some(GONE.to_owned()));
                rows.push(ImageInfo { image: Some(image.clone()), ..row.unwrap_or_else(gone) });
            }
        }
        Ok(rows)
    }

    async fn wait(&self, client: &Client, timeout: Option<Duration>) -> anyhow::Result<Vec<ImageInfo>> {
        let (started, mut shown, mut rows) = (Instant::now(), String::new(), self.look(client).await?);
        let is_open =
            |row: &ImageInfo| matches!(row.state, ImageState::Waiting | ImageState::Pulling | ImageState::Unknown);
        while rows.iter().any(is_open) {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
            if left.is_zero() {
                output::note("stopped waiting; the pulls go on, and `image list` shows them");
                break;
            }
            sleep((started.elapsed() / 4).clamp(FIRST_PAUSE, LONGEST_PAUSE).min(left)).await;
            let progress = match self.look(client).await {
                Ok(latest) => {
                    rows = latest;
                    progress(&rows)
                }
                Err(error) if error.downcast_ref::<Refused>().is_some_and(|it| it.status.is_client_error()) => {
                    return Err(error);
                }
                Err(error) => format!("waiting for the root: {error}"),
            };
            if progress != shown {
                output::note(&progress);
                shown = progress;
            }
        }
        Ok(rows)
    }
}

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

fn progress(rows: &[ImageInfo]) -> String {
    let ready = rows.iter().filter(|row| row.state == ImageState::Ready).count();
    let sum = |part: fn(&ImageInfo) -> u64| size(rows.iter().map(part).fold(0, u64::saturating_add));
    let held_up = rows.iter().find_map(|row| Some(format!("; {}: {}", row.cluster, row.error.as_ref()?)));
    let (bytes, total) = (sum(|row| row.bytes), sum(|row| row.total_bytes));
    format!("{ready} of {} ready, {bytes} of {total}{}", rows.len(), held_up.unwrap_or_default())
}

fn remark(state: ImageState) -> &'static str {
    if state == ImageState::Partial { "the rest was evicted, or no node asked for it" } else { "" }
}

fn table(rows: &[ImageInfo]) -> Table<7> {
    let mut table = Table::new(["CLUSTER", "IMAGE", "DIGEST", "STATE", "HELD", "SIZE", "NOTE"]);
    for ImageInfo { cluster, image, digest, state, bytes, total_bytes, error } in rows {
        let known = |text: String| if *total_bytes > 0 { text } else { String::new() };
        table.row([
            cluster.to_string(),
            image.as_ref().map(ToString::to_string).unwrap_or_default(),
            digest.map(|digest| format!("{:.12}", digest.0.to_string())).unwrap_or_default(),
            format!("{state:?}").to_lowercase(),
            known(format!("{}%", u128::from(*bytes) * 100 / u128::from(*total_bytes).max(1))),
            known(size(*total_bytes)),
            error.clone().unwrap_or_else(|| remark(*state).to_owned()),
        ]);
    }
    table
}
