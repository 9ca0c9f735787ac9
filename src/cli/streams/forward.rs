//! `forward`: each connection to a local port becomes one call to the root, so none outlives a fault to affect the next.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    net::TcpStream,
};

use super::roots::Roots;
use crate::{
    api::{gateway::FORWARD_PROTOCOL, types::CLUSTERS},
    cli::{
        client::{self, Connection, Refused},
        output::{self, Output},
    },
    daemon::StopSignals,
    message::{
        ClusterName, Code, ListenAddress, Reason,
        pipe::Pipe,
        stream::{Target, splice},
        text,
    },
};

const MAX_OUTCOME_BYTES: u64 = 4096;
/// After a failed accept, such as for want of a file descriptor, which trying again at once would not cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster, by its exact name
    cluster: ClusterName,
    /// A NAME that the site exposes, or svc/NAMESPACE/NAME:PORT
    target: Target,
    /// Where to listen, such as 127.0.0.1:2222; port 0 picks one. Whoever can connect acts as you
    #[arg(long, value_name = "ADDR")]
    listen: ListenAddress,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { cluster, target, listen, output, connection }: Arguments) -> anyhow::Result<()> {
    let client = connection.open()?;
    let route = format!("{}/forward", client::below(CLUSTERS, cluster.as_str()));
    let route = client::with_query(&route, &[("target", Some(&target.to_string()))]);
    let cannot_listen = |error| anyhow::anyhow!("cannot listen on {listen}: {error}; choose another --listen");
    let listener = listen.bind().map_err(cannot_listen)?;
    if let Err(error) = client.fetch(Method::GET, &route, None).await {
        // A site that is offline, or a Service with no pod yet, may well be there by the first connection.
        if error.downcast_ref::<Refused>().is_none_or(|refused| refused.status != StatusCode::SERVICE_UNAVAILABLE) {
            return Err(error);
        }
        output::note(format_args!("warning: {error}"));
    }

    let roots = Arc::new(Roots::new(client));
    roots.learn().await;
    let learning = roots.clone();
    tokio::spawn(async move { learning.keep_learning().await });

    let mut signals = StopSignals::catch()?;
    let address = listener.local_addr()?;
    output.show(&json!({"listen": address, "cluster": cluster, "target": target}), || address)?;
    output::note(format_args!("forwarding {address} to {target} at {cluster}"));
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = signals.next() => return Ok(()),
        };
        match accepted {
            Ok((tcp, peer)) => drop(tokio::spawn(serve(roots.clone(), route.clone(), tcp, peer))),
            Err(error) => {
                output::note(format_args!("warning: cannot accept a connection: {error}"));
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(roots: Arc<Roots>, route: String, tcp: TcpStream, peer: SocketAddr) {
    splice::tune(&tcp);
    let (near, far) = Pipe::pair();
    let (roots, route) = (&*roots, &*route);
    let to_root = async move { carry(roots, route, &far).await };
    // Each side drops its end of the pipe as it ends, which is how the other learns of a failure.
    let (carried, _) = tokio::join!(to_root, async move { splice::splice_tcp(&near, tcp).await });
    let cause = match carried {
        Ok(()) => return,
        // The connection's bytes leave no room for a cause, but one that lasts also fails the check of the target.
        Err(error) if error.downcast_ref::<Reason>().is_some_and(|reason| *reason == cut()) => {
            roots.get(route).await.err().unwrap_or(error)
        }
        Err(error) => error,
    };
    output::note(format_args!("warning: the connection from {peer} was reset: {}", text::causes(cause.as_ref())));
}

fn cut() -> Reason {
    let text = "the service broke it off, or the way to it was down for a moment; the root's audit trail has the cause";
    Reason::new(Code::CONNECTION_LOST, text)
}

async fn carry(roots: &Roots, route: &str, pipe: &Pipe) -> anyhow::Result<()> {
    let request = Request::get(route).header(header::CONNECTION, "Upgrade").header(header::UPGRADE, FORWARD_PROTOCOL);
    let response = roots.call(request.body(Bytes::new())?).await?;
    let upgraded = hyper::upgrade::on(response).await.context("the root did not upgrade the connection")?;
    let (reader, mut writer) = tokio::io::split(TokioIo::new(upgraded));
    let inward = async {
        // Reads larger than this buffer go past it.
        let mut reader = BufReader::with_capacity(256, reader);
        outcome(&mut reader).await?;
        splice::into_pipe(&mut reader, pipe).await.map_err(|_| cut())
    };
    Ok(splice::both_ways(pipe, inward, splice::out_of_pipe(pipe, &mut writer)).await?)
}

async fn outcome(reader: &mut BufReader<impl AsyncRead + Unpin>) -> Result<(), Reason> {
    let mut line = String::new();
    reader.take(MAX_OUTCOME_BYTES).read_line(&mut line).await.map_err(splice::broken)?;
    match line.trim_end().split_once(' ') {
        None if line == "200\n" => Ok(()),
        None => Err(Reason::new(Code::PROTOCOL, "the root gave no outcome")),
        Some((_, why)) => Err(Reason::new(Code::DESTINATION, why)),
    }
}
