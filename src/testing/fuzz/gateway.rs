//! What crosses the gateway: no path or redirect leaves its cluster, and no client gets half a SPDY frame.

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::{Parser, accepted, texts};
use crate::{
    api::gateway::{kubernetes, reply, spdy},
    message::{ClusterName, Code, Reason, stream::Opened},
    pipe::Pipe,
    shim::guard::{self, Audience},
};

/// Asserts that `uri` stays below `prefix` for a reader that decodes it up to twice, takes a backslash for a slash,
/// drops what follows a `;` in a segment, and then resolves dots.
#[track_caller]
fn assert_below(prefix: &[&str], uri: &str) {
    let mut path = uri.split(['?', '#']).next().unwrap_or_default().to_owned();
    for _ in 0..3 {
        let mut resolved = Vec::new();
        for segment in path.split(['/', '\\']).skip(1).filter_map(|segment| segment.split(';').next()) {
            match segment {
                "." => {}
                ".." => assert!(resolved.pop().is_some() && resolved.len() >= prefix.len(), "{uri:?} climbs"),
                segment => resolved.push(segment),
            }
        }
        assert!(path.starts_with('/') && resolved.starts_with(prefix), "{uri:?} leads to {resolved:?}");
        path = percent_decode_str(&path).decode_utf8_lossy().into_owned();
    }
}

/// What follows `/clusters/` in a request line.
pub const PATH: Parser = Parser {
    check: |input| {
        let Ok(request) = http::Request::get(&[b"/clusters/", input].concat()[..]).body(()) else { return };
        let head = request.into_parts().0;
        let (name, uri) = kubernetes::split(&head.uri);
        let Some(name) = accepted(name.parse::<ClusterName>()) else { return };
        for audience in [Audience::Kubernetes, Audience::Service] {
            let Some(sent) = accepted(guard::request(audience, "GET", &uri, std::iter::empty())) else { continue };
            let sent = sent.uri().to_string();
            assert!(sent == uri && !sent.bytes().any(|byte| byte <= b' '), "{uri:?} is sent as {sent:?}");
            assert_below(&["clusters", name.as_str()], &head.uri.to_string());
            assert_below(&["base"], &format!("/base{sent}"));
        }
    },
    seeds: || {
        texts(&[
            "shop/api/v1/pods?watch=1&a=..%2F",
            "shop/api/v1/namespaces/a/services/b:80/proxy/c%2Fd//e",
            "shop/%252e%2E/relay;x/..\\y",
            "shop%2f../api",
        ])
    },
};

/// The path that was asked for, and on a second line the `Location` that the site answers with.
pub const LOCATION: Parser = Parser {
    check: |input| {
        let Some((path, location)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n')) else { return };
        let Ok(asked) = guard::path(Audience::Kubernetes, path) else { return };
        let opened = Opened { code: 307, headers: vec![("location".into(), location.to_owned().into())] };
        if let Ok(response) =
            reply::head(opened, false).and_then(|head| reply::confine(head, "/clusters/shop", asked.path()))
        {
            // A browser drops tabs from a URL.
            let location = str::from_utf8(response.headers()["location"].as_bytes()).unwrap().replace('\t', "");
            assert_below(&["clusters", "shop"], &location);
        }
    },
    seeds: || texts(&["/logs\nlogs/", "/a/b\n/é?d#e", "/a/\n./%2e./x", "/a\n?q", "/\nhttps://other/", "/a\n.\t./b"]),
};

/// The length of each chunk, and then the bytes of a stream that breaks after them.
pub const SPDY: Parser = Parser {
    check: |input| {
        let Some((chunk_bytes, sent)) = input.split_first() else { return };
        let ((site, root), mut passed) = (Pipe::pair(), Vec::new());
        let send = async {
            for chunk in sent.chunks(usize::from(*chunk_bytes).max(1)) {
                site.push(Bytes::copy_from_slice(chunk));
                tokio::task::yield_now().await;
            }
            site.abort(Reason::new(Code::CONNECTION_LOST, "cut"));
        };
        let (mut client, word) = (tokio::io::empty(), |reason: Reason| reason.to_string());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let ending =
            runtime.block_on(async { tokio::join!(spdy::splice(&root, &mut client, &mut passed, &word), send).0 });

        let (mut rest, mut has_status) = (&passed[..], false);
        while let Some((head, after)) = rest.split_first_chunk::<8>() {
            let length = u32::from_be_bytes([0, head[5], head[6], head[7]]) as usize;
            let (at, is_status) = (passed.len() - rest.len(), head[..4] == [0, 0, 0, 1]);
            rest = after.get(length..).expect("a frame is whole");
            let is_the_sites = sent.starts_with(&passed[..at + 8 + length]);
            assert!(is_the_sites || (is_status && !has_status && rest.is_empty()), "a frame was made up");
            has_status |= is_status;
        }
        assert!(rest.is_empty(), "half a frame was passed");
        assert!(has_status || ending.unwrap_err().code == Code::PROTOCOL, "the command seems to have succeeded");
    },
    seeds: || texts(&["\x05\0\0\0\x03\0\0\0\x02hi\0\0\0\x05\0\0\0\x09half", "\x40\0\0\0\x01\x01\0\0\x02{}\0\0"]),
};
