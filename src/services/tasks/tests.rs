use std::time::{Duration, Instant};

use super::{
    journal::{Decision, Journal, MAX_ENTRIES, Pages},
    *,
};
use crate::{
    channel::ClusterMessage,
    message::{
        ClusterName, Code, Route,
        payload::{NoAnswer, Request},
        task::{Attempt, Kept, Order, Terms, Ticket},
    },
    services::{Services, read_response},
    shim::{self, Shim},
    store::SiteStore,
};

fn attempt(number: u32) -> Attempt {
    Attempt { task: "t".parse().unwrap(), number }
}

fn run(number: u32, ticket: Ticket) -> Order {
    let terms = Terms {
        ticket,
        serial: number.into(),
        start_within_millis: 600_000,
        timeout_millis: 600_000,
        keep_bytes: 4096,
    };
    let (destination, method, uri) = ("status".into(), "GET".into(), "/".into());
    Order::Run(
        attempt(number),
        terms,
        Request { destination, method, uri, headers: Vec::new(), body: Bytes::new(), user: None },
    )
}

fn ticket(journal: &mut Journal, number: u32, now: Instant) -> Ticket {
    match journal.handle_order(&Order::Ask(attempt(number)), now) {
        Decision::Reply(Reply::Ready { ticket, .. }) => ticket,
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_order_that_was_held_up_past_its_ttl_does_not_start() {
    let (mut journal, now) = (Journal::new(Pages::default(), 1), Instant::now());
    let order = run(1, ticket(&mut journal, 1, now));
    let decision = journal.handle_order(&order, now + Duration::from_secs(600));
    assert!(matches!(decision, Decision::Reply(Reply::Declined(_))), "{decision:?}");
    assert_eq!(*journal.pages(), Pages::default());
}

#[test]
fn the_journal_holds_a_bounded_number_of_entries_and_one_body() {
    let (mut journal, now, last) = (Journal::new(Pages::default(), 1), Instant::now(), 3 * MAX_ENTRIES as u32);
    let ending = |body: &[u8], truncated| Ending {
        result: Ok(Kept { code: 200, body: body.to_vec().into(), truncated }),
        millis: 1,
    };
    for number in 1..=last {
        let order = run(number, ticket(&mut journal, number, now));
        assert_eq!(journal.handle_order(&order, now), Decision::Start);
        assert_eq!(journal.handle_order(&Order::Ask(attempt(number + 1)), now), Decision::Wait);
        journal.handle_ended(ending(&[0xff; 3000], false));
    }
    let stored = serde_json::to_vec(journal.pages()).unwrap();
    assert!(stored.len() < 24 * KIB, "{}", stored.len());
    let mut journal = Journal::new(serde_json::from_slice(&stored).unwrap(), 2);
    let mut ask = |number| journal.handle_order(&Order::Ask(attempt(number)), now);
    assert_eq!(ask(last), Decision::Reply(Reply::Ended(ending(&[0xff; 3000], false))));
    assert_eq!(ask(last - 1), Decision::Reply(Reply::Ended(ending(b"", true))));
    assert!(matches!(ask(1), Decision::Reply(Reply::Ready { forgotten, .. }) if forgotten == 2 * MAX_ENTRIES as u64));
}

fn services(store: &SiteStore) -> Services {
    let name: ClusterName = "site".parse().unwrap();
    Services::new(
        Shim::new(shim::Config { name, kube: None, exposed: Default::default(), max_answer: 4096 }),
        store.clone(),
    )
}

async fn send(site: &Services, request: &Order) -> Result<Reply, NoAnswer> {
    let answer = site.answer(ClusterMessage::new(RunTask::KIND, 7, Route::Hop, request)).await;
    read_response::<RunTask>(answer).await.map(|response| response.value)
}

#[tokio::test]
async fn a_damaged_empty_or_newer_journal_is_named_and_left_as_it_is() {
    let store = SiteStore::temporary();
    let (path, site) = (store.path_of::<Pages>(), services(&store));
    let Ok(Reply::Ready { ticket, .. }) = send(&site, &Order::Ask(attempt(1))).await else { panic!() };
    let result = send(&site, &run(1, ticket)).await;
    assert!(matches!(&result, Ok(Reply::Ended(Ending { result: Ok(Kept { code: 200, .. }), .. }))), "{result:?}");

    let whole = std::fs::read_to_string(&path).unwrap();
    let newer = whole.replacen("\"version\":1", "\"version\":2", 1);
    for content in ["", &whole[..1], &whole[..whole.len() / 2], "{}", &newer] {
        std::fs::write(&path, content).unwrap();
        let site = services(&store);
        let refusal = send(&site, &Order::Ask(attempt(1))).await.unwrap_err();
        assert_eq!((refusal.may_have_run, refusal.reason.code), (false, Code::STORAGE));
        assert!(refusal.reason.to_string().contains("journal.json"), "{refusal:?}");
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);

        std::fs::write(&path, &whole).unwrap();
        assert_eq!(send(&site, &Order::Ask(attempt(1))).await, result);
    }
}
