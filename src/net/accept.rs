//! Accepting connections on a listener that reports no errors of its own.

use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// Waits through errors. They most likely mean that descriptors have run out, which the tunnel's listener reports.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}
