//! Wires a root together.

use tokio::net::TcpListener;

use super::Context;

pub async fn run(_context: Context, _api: TcpListener) -> anyhow::Result<()> {
    anyhow::bail!("this build cannot run a root")
}
