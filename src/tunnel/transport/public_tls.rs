//! TLS to an ingress or a proxy, checked by host name against the system's CAs, as curl would.

use std::time::Duration;

use rustls::pki_types::ServerName;

use super::{Io, within};
use crate::{
    identity::external::{Authorities, ServerKind, TlsClient},
    message::{Code, Reason},
    net::Address,
};

const DEADLINE: Duration = Duration::from_secs(15);

pub async fn connect(io: Box<dyn Io>, server: &Address, code: Code) -> Result<Box<dyn Io>, Reason> {
    let handshake = async {
        let name = ServerName::try_from(server.host().to_owned())
            .map_err(|_| format!("no TLS certificate can name {}; use a DNS name or an IP address", server.host()))?;
        // Read on each dial, so that a CA installed after a failure is used without a restart.
        let client = tokio::task::spawn_blocking(|| TlsClient::new(ServerKind::Ingress, Authorities::System, None));
        match client.await.map_err(|error| error.to_string())??.connect(name, io).await {
            Ok(stream) => Ok(Box::new(stream) as Box<dyn Io>),
            Err(fault) => Err(format!("TLS to {server} failed: {fault}")),
        }
    };
    within(DEADLINE, code, handshake, |late| {
        format!("{server} did not finish the TLS handshake in {late}; check that it serves TLS, and the path's MTU")
    })
    .await
}
