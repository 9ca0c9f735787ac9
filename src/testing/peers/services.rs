//! The service that `docs/development.md` adds, which nothing but the table of handlers knows.

use super::*;
use crate::{
    limits::{KIB, MIB},
    message::codec,
    services::{Service, example::Greet, read_response},
};

#[tokio::test]
async fn a_service_that_is_added_as_the_manual_says_answers_through_a_relay() {
    let words = |text: &str| text.split_whitespace().collect::<String>();
    let manual = words(include_str!("../../../docs/development.md"));
    let (_imports, definition) = include_str!("../../services/example.rs").split_once("use super").unwrap();
    assert!(manual.contains(&words(definition)), "the manual and src/services/example.rs differ");

    let (mut root, address, _relay) = root_and_relay().await;
    let _shop = site(&root.authority, "shop", &address, None, Dialer::direct());
    root.await_online(2).await;
    let mut greet = async |name: &str| {
        let answer = root.ask("shop", Greet::KIND, codec::encode(&name)).await;
        read_response::<Greet>(answer).await.map(|response| response.value).map_err(|why| why.reason.code)
    };
    for name in ["Ann".to_owned(), "n".repeat(100 * KIB)] {
        assert!(greet(&name).await == Ok(format!("shop greets {name}")));
    }
    assert_eq!(greet(&"n".repeat(MIB)).await, Err(Code::TOO_LARGE));
}
