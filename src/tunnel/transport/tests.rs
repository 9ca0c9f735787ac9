//! Both ends of a transport over loopback. Real proxies and ingresses are in the process tests.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::atomic::{AtomicUsize, Ordering},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use super::*;
use crate::net::proxy::ProxyRules;

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn failure(dialer: &Dialer, parent: &str) -> Reason {
    dialer.connect(&parent.parse().unwrap()).await.err().expect("the dial fails")
}

/// Answers one request with `response`, and returns the request.
async fn answer_once(listener: &TcpListener, response: &str) -> String {
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = Vec::new();
    while !request.ends_with(b"\r\n\r\n") {
        request.push(stream.read_u8().await.unwrap());
    }
    stream.write_all(response.as_bytes()).await.unwrap();
    String::from_utf8(request).unwrap()
}

/// A listener whose accept queue is full, so that the kernel drops every further SYN.
async fn black_hole(address: SocketAddr) -> (TcpListener, TcpStream) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(address).unwrap();
    let listener = socket.listen(0).unwrap();
    let filler = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (listener, filler)
}

#[tokio::test]
async fn bytes_pass_both_ways_directly_and_inside_a_websocket() {
    let (listener, address) = listen().await;
    let mut sent = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut sent);
    sent[0] = 0x16;
    for parent in [format!("{address}"), format!("ws://{address}/any/prefix/"), format!("ws://{address}/access/x")] {
        let echo = async {
            let Ok(Accepted::Fleet(mut io)) = accept(listener.accept().await.unwrap().0).await else { panic!() };
            let mut received = vec![0; sent.len()];
            io.read_exact(&mut received).await.unwrap();
            io.write_all(&received).await.unwrap();
            io.shutdown().await.unwrap();
        };
        let child = async {
            let mut transport = Dialer::direct().connect(&parent.parse().unwrap()).await.unwrap();
            assert_eq!(transport.local_ip, address.ip());
            transport.io.write_all(&sent).await.unwrap();
            transport.io.flush().await.unwrap();
            let mut received = Vec::new();
            transport.io.read_to_end(&mut received).await.unwrap();
            received
        };
        assert!(tokio::join!(echo, child).1 == sent, "{parent}");
    }
}

#[tokio::test]
async fn anything_else_on_the_port_is_refused_and_told_why() {
    let (listener, address) = listen().await;
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                   Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
    let ours = format!("Sec-WebSocket-Protocol: {}\r\n", websocket::PROTOCOL);
    for (request, code, told) in [
        (String::new(), Code::CONNECTION_LOST, ""),
        ("\0\0\0\0".into(), Code::PROTOCOL, ""),
        ("GET / HT".into(), Code::PROTOCOL, ""),
        (format!("GET /{}", "a".repeat(16 * 1024 - 5)), Code::PROTOCOL, ""),
        ("GET / HTTP/1.1\r\nHost: x\r\n\r\n".into(), Code::UPGRADE, "tunnel port"),
        (format!("GET / HTTP/1.0\r\n{ours}\r\n"), Code::UPGRADE, "426"),
        (format!("GET /other HTTP/1.1\r\n{upgrade}\r\n"), Code::UPGRADE, "tunnel port"),
    ] {
        let mut peer = TcpStream::connect(address).await.unwrap();
        peer.write_all(request.as_bytes()).await.unwrap();
        peer.shutdown().await.unwrap();
        let reason = match accept(listener.accept().await.unwrap().0).await {
            Ok(Accepted::Foreign(upgrade)) => upgrade.decline().await,
            accepted => accepted.err().unwrap(),
        };
        let mut answer = String::new();
        peer.read_to_string(&mut answer).await.unwrap();
        assert!(reason.code == code && answer.contains(told), "{request:?}: {reason:?}, {answer:?}");
    }

    let mut peer = TcpStream::connect(address).await.unwrap();
    let forged_length = [0x82, 0xff, 0, 0, 1, 0, 0, 0, 0, 0, 1, 2, 3, 4];
    peer.write_all(&[format!("GET / HTTP/1.1\r\n{upgrade}{ours}\r\n").as_bytes(), &forged_length].concat())
        .await
        .unwrap();
    let Ok(Accepted::Fleet(mut io)) = accept(listener.accept().await.unwrap().0).await else { panic!() };
    assert!(io.read_u8().await.unwrap_err().to_string().contains("too long"));
}

#[tokio::test]
async fn dns_that_is_silent_then_fails_then_moves_is_asked_afresh_each_time() {
    let (first, address) = listen().await;
    let second = TcpListener::bind(("127.0.0.2", address.port())).await.unwrap();
    let lookups = AtomicUsize::new(0);
    let dialer = Dialer::direct().with_resolver(move |_| {
        let lookup = lookups.fetch_add(1, Ordering::SeqCst);
        async move {
            match lookup {
                0 => std::future::pending().await,
                1 => Err(io::Error::other("no such host")),
                n => Ok(vec![IpAddr::from([127, 0, 0, n as u8 - 1])]),
            }
        }
    });
    let parent = format!("hub.test:{}", address.port());

    tokio::time::pause();
    for cause in ["DNS gave no answer for hub.test in 15 s", "no such host"] {
        let reason = failure(&dialer, &parent).await;
        assert!(reason.code == Code::DNS && reason.to_string().contains(cause), "{reason}");
    }
    tokio::time::resume();
    for listener in [first, second] {
        let _transport = dialer.connect(&parent.parse().unwrap()).await.unwrap();
        tokio::time::timeout(Duration::from_secs(30), listener.accept()).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_hung_or_refusing_address_gives_way_to_the_next() {
    let (listener, address) = listen().await;
    let _hole = black_hole(([127, 0, 0, 2], address.port()).into()).await;
    let dialer = Dialer::direct().with_resolver(|_| async { Ok([2, 3, 1].map(|n| [127, 0, 0, n].into()).to_vec()) });
    let _transport = dialer.connect(&format!("hub.test:{}", address.port()).parse().unwrap()).await.unwrap();
    listener.accept().await.unwrap();

    let refused = failure(&dialer, &format!("127.0.0.3:{}", address.port())).await;
    assert!(refused.code == Code::TCP && refused.to_string().contains("connection refused"), "{refused}");
    tokio::time::pause();
    let hung = failure(&dialer, &format!("127.0.0.2:{}", address.port())).await;
    assert!(hung.code == Code::TCP && hung.to_string().contains("timed out after 10 s"), "{hung}");
}

#[tokio::test]
async fn a_proxy_gets_the_name_unresolved_and_its_refusals_are_explained() {
    let (listener, address) = listen().await;
    for (user, response, told) in [
        ("", "HTTP/1.1 407 x\r\n\r\n", "wants a password"),
        ("me:hunter2@", "HTTP/1.1 407 hunter2\r\n\r\nhunter2", "refused the user and password"),
        ("me:hunter2@", "HTTP/1.0 403 x\r\n\r\n", "allow CONNECT"),
        ("me:hunter2@", "HTTP/1.1 502 x\r\n\r\n", "add hub.test to NO_PROXY"),
        ("me:hunter2@", "SSH-2.0-OpenSSH\r\n", "not HTTP"),
        ("me:hunter2@", "", "closed the connection"),
    ] {
        let rules = ProxyRules::from_variables(|name| (name == "HTTPS_PROXY").then(|| format!("{user}{address}")));
        let dialer = Dialer::new(rules.unwrap());
        let (request, reason) = tokio::join!(answer_once(&listener, response), failure(&dialer, "hub.test"));
        assert!(request.starts_with("CONNECT hub.test:8287 HTTP/1.1\r\n"), "{request}");
        assert_eq!(request.contains("Proxy-Authorization: Basic bWU6aHVudGVyMg==\r\n"), !user.is_empty());
        let text = reason.to_string();
        assert!(reason.code == Code::PROXY && text.contains(told) && !text.contains("hunter2"), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_meets_the_deadline_of_its_phase() {
    let parent: ParentAddress = "ws://hub.test/".parse().unwrap();
    let rules = ProxyRules::from_variables(|name| (name == "HTTPS_PROXY").then(|| "proxy.test".into())).unwrap();
    let mut peers = Vec::new();
    let mut silent = || {
        let (ours, theirs) = tokio::io::duplex(4096);
        peers.push(theirs);
        Box::new(ours) as Box<dyn Io>
    };
    let proxy = proxy::tunnel(&mut silent(), rules.proxy_for("hub.test", 80).unwrap(), parent.address()).await.err();
    let ingress = ingress::upgrade(silent(), &parent).await.err();
    for (reason, code) in [(proxy.unwrap(), Code::PROXY), (ingress.unwrap(), Code::UPGRADE)] {
        assert!(reason.code == code && reason.to_string().contains("in 20 s"), "{reason}");
    }
}
