//! The limits of registries, manifests, pulls and a mirror's port.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::json;

use crate::support::*;

const MIB: usize = 1 << 20;

/// The real registry takes no manifest of over 4 MiB, so this one is scripted.
#[test]
fn a_manifest_has_4_mib_a_fleet_256_registries_and_a_site_256_waiting_pulls() {
    let manifest = |length: usize| format!("{{{}}}", " ".repeat(length - 2));
    let registry = Service::start(move |request, stream| {
        let tag = request.uri.rsplit('/').next().unwrap();
        let layers = |count| json!({"layers": vec![json!({"digest": sha256(b""), "size": 0}); count]}).to_string();
        let body = match tag.strip_prefix("layers-") {
            Some(count) => layers(count.parse().unwrap()),
            None => manifest(tag.parse().unwrap_or(2)),
        };
        write!(stream, "HTTP/1.1 200 \r\nContent-Type: {MANIFEST_TYPE}\r\nConnection: close\r\n\r\n")?;
        stream.write_all(if request.method == "HEAD" { b"" } else { body.as_bytes() })
    });
    let root = Controller::root(&[]);
    let mut api = Wire::connect(&root, &root.admin_tls());
    let mut add = |path: &str| {
        api.post("/v1/registries", &json!({"registry": format!("{registry}/{path}"), "plainHttp": true}).to_string());
        api.reply()
    };
    (0..256).for_each(|number| assert_eq!(add(&format!("p{number}")).0, 200));
    assert!(add("one-more").1.contains("at most 256 registries") && add("p0").0 == 200);

    let shop = MirrorSite::join(&root, "shop", &root.tunnel, &[]);
    shop.get(&registry, &format!("p0/manifests/{}", 4 * MIB), &[]).is(manifest(4 * MIB).as_bytes());
    shop.get(&registry, &format!("p0/manifests/{}", 4 * MIB + 1), &[]).fails(502, "MANIFEST_INVALID", "4194304 bytes");

    assert_eq!(shop.get(&registry, "p0/manifests/layers-4096", &[]).status, 200);
    shop.get(&registry, "p0/manifests/layers-4097", &[]).fails(502, "MANIFEST_INVALID", "over 4096 layers");

    shop.site.kill();
    root.wait_offline("shop");
    let images = Vec::from_iter((0..256).map(|number| format!("{registry}/p0:v{number}")));
    let pull = ["image", "pull", "-c", "shop"].into_iter().chain(images.iter().map(String::as_str));
    assert_eq!(root.json(&Vec::from_iter(pull)).as_array().unwrap().len(), 256);
    root.cli(&["image", "pull", "-c", "shop", &format!("{registry}/p0:more")]).fails(1, "256 images wait for shop");
}

#[test]
fn a_mirror_takes_256_connections_and_the_next_waits_for_one_to_end() {
    let root = Controller::root(&[]);
    let shop = MirrorSite::join(&root, "shop", &root.tunnel, &[]);
    let ask = || {
        let mut stream = TcpStream::connect(shop.mirror.address()).unwrap();
        stream.write_all(b"GET /v2/ HTTP/1.1\r\nHost: mirror\r\n\r\n").unwrap();
        stream
    };
    let is_answered = |mut stream: &TcpStream, within| {
        stream.set_read_timeout(Some(within)).unwrap();
        stream.read(&mut [0]).is_ok_and(|length| length > 0)
    };
    let mut held = Vec::from_iter(std::iter::repeat_with(ask).take(256).filter(|it| is_answered(it, PATIENCE)));
    let next = ask();
    assert!(held.len() == 256 && !is_answered(&next, Duration::from_millis(300)));
    held.pop();
    assert!(is_answered(&next, PATIENCE));
}
