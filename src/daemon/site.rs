//! Wires a site together.

use super::Context;

pub async fn run(_context: Context) -> anyhow::Result<()> {
    anyhow::bail!("this build cannot run a site")
}
