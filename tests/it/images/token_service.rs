//! A registry as the public ones are: with a token service, and with storage on another host that breaks downloads off.
//! The real registry has neither without further servers, so these are scripted.

use std::{
    fs,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use crate::support::*;

#[test]
fn the_password_goes_only_to_the_token_service_and_storage_gets_no_token() {
    let (layer, generation) = (random_bytes(1, 500_000), Arc::new(AtomicUsize::new(0)));
    let (bytes, issued, accepted) = (layer.clone(), generation.clone(), generation.clone());
    let storage = Service::start(move |request, stream| match request.header("range") {
        _ if request.uri.contains("login") => {
            write!(stream, "HTTP/1.1 401 \r\nWWW-Authenticate: Basic realm=\"storage\"\r\nContent-Length: 0\r\n\r\n")
        }
        None => {
            write!(stream, "HTTP/1.1 200 \r\nContent-Length: {}\r\n\r\n", bytes.len())?;
            stream.write_all(&bytes[..200_000])
        }
        Some(range) => {
            let from: usize = range["bytes=".len()..range.len() - 1].parse().unwrap();
            let (last, left) = (bytes.len() - 1, bytes.len() - from);
            write!(stream, "HTTP/1.1 206 \r\nContent-Range: bytes {from}-{last}/*\r\nContent-Length: {left}\r\n\r\n")?;
            stream.write_all(&bytes[from..])
        }
    });
    let tokens = Service::start(move |request, stream| match request.header("authorization") {
        // "ann:secret"
        Some("Basic YW5uOnNlY3JldA==") => {
            respond(stream, 200, format!(r#"{{"token": "t{}"}}"#, issued.load(SeqCst)).as_bytes())
        }
        _ => respond(stream, 401, b""),
    });
    let (realm, elsewhere) = (format!("http://{tokens}/token?a=b"), storage.to_string());
    let registry = Service::start(move |request, stream| {
        let head = match request.header("authorization") == Some(&format!("Bearer t{}", accepted.load(SeqCst))) {
            // As Amazon's public registry answers a token that has expired.
            false if request.header("authorization").is_some() => "400 ".to_owned(),
            false => format!(
                "401 \r\nWWW-Authenticate: Bearer realm=\"{realm}\",service=\"a, b\",scope=\"repository:x:push\""
            ),
            true if request.uri.contains("busy") => "429 ".to_owned(),
            true if request.uri.contains("loop") => format!("307 \r\nLocation: {}", request.uri),
            true if request.uri.contains("/blobs/") => {
                format!("307 \r\nLocation: http://{elsewhere}{}?signature=1", request.uri)
            }
            true => "200 ".to_owned(),
        };
        write!(stream, "HTTP/1.1 {head}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
    });
    let root = Controller::root(&[]);
    let password = root.scratch().join("password");
    fs::write(&password, "\u{feff}secret\r\n").unwrap();
    let add = ["--plain-http", "--username", "ann", "--password-file", password.to_str().unwrap()];
    assert_eq!(root.cli(&[&["registry", "add", &registry.to_string()], &add[..]].concat()).stderr, "");
    let shop = MirrorSite::join(&root, "shop", &root.tunnel, &[]);

    shop.layer(&registry, "login", &layer).fails(503, "UNAVAILABLE", "which answered 401");
    shop.layer(&registry, "busy", &layer).fails(429, "TOOMANYREQUESTS", "429 Too Many Requests");
    shop.layer(&registry, "loop", &layer).fails(503, "UNAVAILABLE", "redirects more than 5 times");
    shop.layer(&registry, "app", &layer).is(&layer);
    // A token that has expired is replaced.
    generation.fetch_add(1, SeqCst);
    shop.layer(&registry, "app", b"another").fails(502, "DIGEST_INVALID", "have another digest");

    // Another registry's word that it has a blob gives no right to the copy that the root holds.
    let impostor = Service::start(|_, stream| respond(stream, 200, &[0; 500_000]));
    root.cli(&["registry", "add", &impostor.to_string(), "--plain-http"]).ok();
    shop.layer(&impostor, "app", &layer).fails(502, "DIGEST_INVALID", "have another digest");

    let for_app =
        tokens.requests().into_iter().filter(|it| it.uri == "/token?a=b&service=a%2C+b&scope=repository%3Aapp%3Apull");
    assert_eq!(for_app.count(), 2);
    assert!(storage.requests().len() == 5 && storage.requests().iter().all(|it| it.header("authorization").is_none()));
    assert!(registry.requests().iter().all(|it| it.header("authorization").is_none_or(|it| it.starts_with("Bearer"))));
}
