//! Bad bytes on the tunnel port cost their own connection and nothing else.

use std::{
    io::{ErrorKind, Read, Write},
    net::{Shutdown, TcpStream},
};

use crate::support::{Controller, PATIENCE, Process, http_get, tool};

const UPGRADE: &str = "GET /access/site HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                       Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

#[test]
fn garbage_a_truncated_record_or_a_forged_length_closes_that_connection_alone() {
    let root = Controller::root(&[]);
    let site = root.join("site", &root, &[]);
    let mut random = fastrand::Rng::with_seed(7);
    let mut noise = |length| std::iter::repeat_with(|| random.u8(..)).take(length).collect::<Vec<_>>();

    for start in [&b""[..], b"\x16", b"\x16\x03\x01\xff\xff", b"\x16\x03\x01\x02\x00\x01\xff\xff\xff", b"GET /"] {
        for length in [0, 3, 600, 100_000] {
            let mut peer = TcpStream::connect(root.tunnel.address()).unwrap();
            peer.set_read_timeout(Some(PATIENCE)).unwrap();
            // The root may hang up before it has had everything.
            let _ = peer.write_all(&[start, &noise(length)].concat()).and_then(|()| peer.shutdown(Shutdown::Write));
            let end = peer.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
            assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{start:?} and {length} bytes: {end:?}");
        }
    }

    // Past TLS and the upgrade, under the name of the site: a frame of a terabyte, a hello of noise, and no frame.
    let forged = b"\x82\xff\x00\x00\x01\x00\x00\x00\x00\x00mask".to_vec();
    for bytes in [forged, [b"\x82\xc0mask", &noise(64)[..]].concat(), vec![0xff; 64]] {
        let peer = Process::spawn(tool("openssl").args(["s_client", "-quiet", "-connect", &root.tunnel.to_string()]));
        let mut input = peer.stdin();
        input.write_all(UPGRADE.as_bytes()).unwrap();
        peer.wait_for_stdout("101");
        input.write_all(&bytes).unwrap();
        peer.finish();
    }

    let (code, told) = http_get(root.tunnel.address(), "/").unwrap();
    assert!(code == 426 && told.contains("tunnel port"), "{code}: {told}");
    assert_eq!(root.request(&["-c", "site", "-d", "status", "/"])[0]["code"], 200);
    assert_eq!(site.metric("link_closes_total"), 0.0);
    assert!(!root.log().contains("panicked"));
}
