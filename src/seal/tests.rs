//! The two ends, face to face. `testing/peers/stolen_relay` puts a real relay between them.

mod compressed;

use std::{
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures::FutureExt;

use super::{session::KeyPair, *};
use crate::{
    channel::ClusterMessage,
    message::{ClusterName, Code, Kind, Reason, Route, SealKey},
    pipe::Pipe,
    text::hex,
};

const EXPIRES: Duration = Duration::from_secs(100);
const NOW: Option<Duration> = Some(Duration::ZERO);

impl SiteSeal {
    /// What a target of a request can do: encrypt another body with the same key.
    pub fn with_other_body(&self, request: ClusterMessage, body: &[u8]) -> ClusterMessage {
        let (key, ..) = self.unwrap_key(&request).unwrap();
        ClusterMessage { payload: SealedBody::with_key(body, key).ciphertext, ..request }
    }
}

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

fn root(secret: u8) -> RootSeal {
    RootSeal::with_pair(KeyPair::from_secret(&[secret; 32]), Rejections::default())
}

fn site(secret: u8, root: &RootSeal) -> SiteSeal {
    let mut site = SiteSeal::with_pair(name("shop"), KeyPair::from_secret(&[secret; 32]), Rejections::default());
    site.handle_root_key(Some(root.public_key()), false);
    site
}

fn target(site: &SiteSeal) -> Addressee {
    Addressee { name: name("shop"), key: site.public_key() }
}

fn request(root: &mut RootSeal, site: &SiteSeal) -> ClusterMessage {
    root.seal_request(Kind::REQUEST, 5, &SealedBody::with_key(b"ask", [3; 16]), &[target(site)], EXPIRES).0
}

/// `Err` holds the refusal's text.
fn open(site: &mut SiteSeal, message: &ClusterMessage, time: Option<Duration>) -> Result<Responder, String> {
    site.open(&mut message.copy(), &name("relay"), time).map_err(|why| why.reason.to_string())
}

#[track_caller]
fn assert_refused(outcome: Result<Responder, String>, why: Rejection) {
    assert!(outcome.as_ref().is_err_and(|text| text.contains(&why.to_string())), "{outcome:?}");
}

fn report(site: &mut SiteSeal) -> ClusterMessage {
    let mut report = ClusterMessage::raw(Kind::INVENTORY_NEWS, 0, Route::Report(name("shop")), "news".into());
    site.seal_report(&mut report, &name("relay"), NOW).unwrap();
    report
}

/// The root's end of a stream, its link's end, the site's link's end, and the site's.
fn stream(root: &mut RootSeal, site: &mut SiteSeal, first_hop: &str) -> [Pipe; 4] {
    stream_with(root, site, first_hop, 6, Pipe::skip_compression)
}

fn stream_with(root: &mut RootSeal, site: &mut SiteSeal, first_hop: &str, id: u64, prepare: fn(&Pipe)) -> [Pipe; 4] {
    let ((root_end, down), (up, site_end)) = (Pipe::pair(), Pipe::pair());
    prepare(&down);
    let notice = ClusterMessage::raw(Kind::STREAM, id, Route::Notice(name("shop")), Bytes::new());
    let notice = ClusterMessage { stream: Some(down), ..notice };
    let mut notice = root.seal_notice(notice, &SealedBody::new(&[]), &target(site), &name(first_hop), EXPIRES);
    let down = notice.stream.replace(site_end).unwrap();
    site.open(&mut notice, &name(if first_hop == "shop" { "root" } else { first_hop }), NOW).unwrap();
    [root_end, down, up, notice.stream.unwrap()]
}

fn next(pipe: &Pipe) -> Result<Option<Bytes>, Reason> {
    pipe.recv().now_or_never().expect("nothing has come")
}

/// These were worked out apart from this code, from `docs/protocol.md`. Every later release must write and read these, so no line here ever changes.
#[test]
fn the_released_forms_keep_their_bytes() {
    let wire = |message: &ClusterMessage| hex(&[&message.encode_head()[..], &message.payload].concat());
    let mut root = root(1);
    let mut site = site(2, &root);
    let request = request(&mut root, &site);
    let answer = ClusterMessage::raw(Kind::ANSWER, 5, Route::Answer(vec![name("shop")]), "reply".into());
    let answer = open(&mut site, &request, NOW).unwrap().seal(answer);
    let report = report(&mut site);
    let [root_end, down, up, site_end] = stream(&mut root, &mut site, "relay");
    root_end.push("down".into());
    let record = next(&down).unwrap().unwrap();
    site_end.finish();
    let end = next(&up).unwrap().unwrap();
    root_end.reset(Reason::new(Code::LOOP, "r"));
    let reset = next(&down).unwrap_err();
    assert_eq!(reset.code.label(), "sealed_reset");
    assert_eq!(
        [wire(&request), wire(&answer), wire(&report), hex(&record), hex(&end), reset.to_string()],
        [
            "fb09010501010473686f70004ea4e09292b651c27864010473686f70ce8d3ad1ccb633ec005ad05e306a921c5be42e0f47c5\
             719bffe2c403ddee07ef155b40150bd601258cf2818a1c52152d5a638f9e1eee3151e9f37de4bbf343",
            "fb09010502010473686f70001854b1fc5763c3bba47231e4fbe94fb603e951ad0c77e01d99",
            "fb090100050473686f70002ca4e09292b651c278ce8d3ad1ccb633ec0100fb080711695e99d497598ccbf6b03402536e5b1c\
             a639159459cd",
            "0004c4f9e3a15023750774f393f7defcdd867e136c26",
            "0000f695ad52bb4939fb4ece62db48745e21",
            "DCrirzWmL9QwzmVSgNH8oPNS8g==",
        ]
    );
}

#[test]
fn a_request_expires_by_the_roots_time() {
    let mut root = root(1);
    let mut site = site(2, &root);
    let request = request(&mut root, &site);
    for late in [None, Some(EXPIRES + Duration::from_secs(1))] {
        assert!(site.needs_root(&request, &name("relay"), late));
        assert_refused(open(&mut site, &request, late), Rejection::Expired);
    }
    open(&mut site, &request, Some(EXPIRES)).unwrap();
}

#[test]
fn a_key_of_the_root_that_is_brought_back_brings_no_request_back() {
    let mut first = root(1);
    let mut site = site(2, &first);
    let (old, fresh) = (request(&mut first, &site), request(&mut first, &site));
    open(&mut site, &old, NOW).unwrap();
    for key in [Some(root(3).public_key()), None, Some(first.public_key())] {
        assert!(site.handle_root_key(key, true));
    }
    assert_refused(open(&mut site, &old, NOW), Rejection::Expired);
    open(&mut site, &fresh, NOW).unwrap();
}

#[test]
fn a_process_of_the_site_that_is_brought_back_gets_new_numbers_and_brings_no_report_back() {
    let mut root = root(1);
    let (mut first, second) = (site(2, &root), site(3, &root));
    let key = Some(first.public_key());
    let asked = request(&mut root, &first);
    open(&mut first, &asked, NOW).unwrap();
    let old = report(&mut first);
    let take = |root: &mut RootSeal, report: &ClusterMessage| {
        root.open_report(&name("shop"), key, &mut report.copy(), EXPIRES)
    };
    assert_eq!([take(&mut root, &old), take(&mut root, &old)], [Ok(()), Err(Rejection::Replayed)]);

    request(&mut root, &second);
    let asked = request(&mut root, &first);
    open(&mut first, &asked, NOW).unwrap();
    assert_eq!([take(&mut root, &old), take(&mut root, &report(&mut first))], [Err(Rejection::OldKey), Ok(())]);
}

#[test]
fn a_report_is_refused_after_a_later_one_of_its_kind_and_once_it_has_expired() {
    let mut root = root(1);
    let mut site = site(2, &root);
    let (asked, key) = (request(&mut root, &site), Some(site.public_key()));
    open(&mut site, &asked, NOW).unwrap();
    let mut other_kind = ClusterMessage::raw(Kind::EDGE_REPORT, 0, Route::Report(name("shop")), Bytes::new());
    site.seal_report(&mut other_kind, &name("relay"), NOW).unwrap();
    let [first, second, third] = [(); 3].map(|()| report(&mut site));
    let taken = [(second, 0), (first, 0), (other_kind, 0), (third, 31)].map(|(mut report, minutes)| {
        root.open_report(&name("shop"), key, &mut report, Duration::from_secs(60 * minutes))
    });
    assert_eq!(taken, [Ok(()), Err(Rejection::Expired), Ok(()), Err(Rejection::Expired)]);
}

#[test]
fn a_site_reports_in_clear_only_to_a_root_that_has_proved_to_be_older() {
    let mut site = SiteSeal::new(name("shop"), Rejections::default());
    let is_sent = |site: &mut SiteSeal| {
        let mut report = ClusterMessage::raw(Kind::EDGE_REPORT, 0, Route::Report(name("shop")), Bytes::new());
        site.seal_report(&mut report, &name("relay"), NOW).is_ok()
    };
    assert!(!is_sent(&mut site));
    site.handle_root_key(None, false);
    assert!(site.is_in_doubt() && !is_sent(&mut site));
    site.handle_root_key(None, true);
    assert!(!site.is_in_doubt() && is_sent(&mut site));
    site.handle_root_key(Some(root(1).public_key()), false);
    assert!(!site.is_unsealed() && !is_sent(&mut site));
}

#[test]
fn a_key_that_shares_no_secret_seals_under_none_that_is_known() {
    let weak = [Addressee { name: name("shop"), key: SealKey([0; 32]) }];
    let keys = || root(1).seal_request(Kind::REQUEST, 5, &SealedBody::with_key(b"", [3; 16]), &weak, EXPIRES).0.keys;
    assert_ne!(keys(), keys());
}

#[test]
fn a_stream_to_the_roots_own_child_is_left_to_tls_and_taken_from_no_relay() {
    let mut root = root(1);
    let mut site = site(2, &root);
    let [root_end, down, ..] = stream(&mut root, &mut site, "shop");
    root_end.push("as it is".into());
    assert_eq!(next(&down), Ok(Some("as it is".into())));

    let notice = ClusterMessage::raw(Kind::STREAM, 7, Route::Notice(name("shop")), Bytes::new());
    let notice = ClusterMessage { stream: Some(Pipe::pair().0), ..notice };
    let mut notice = root.seal_notice(notice, &SealedBody::new(&[]), &target(&site), &name("shop"), EXPIRES);
    assert_eq!(notice.child, Some(name("shop")));
    assert!(site.open(&mut notice, &name("relay"), NOW).is_err());
}

#[test]
fn the_reason_of_a_reset_arrives_whatever_its_length() {
    for text in ["short".to_owned(), "é".repeat(1000)] {
        let mut root = root(1);
        let mut site = site(2, &root);
        let [root_end, down, up, site_end] = stream(&mut root, &mut site, "relay");
        site_end.reset(Reason::new(Code::FORBIDDEN, &text));
        down.reset(next(&up).unwrap_err());
        let reason = next(&root_end).unwrap_err();
        assert!(reason.code == Code::FORBIDDEN && text.starts_with(&reason.to_string()), "{reason:?}");
    }
}

#[test]
fn an_end_that_is_reset_for_a_bad_record_never_finishes_what_it_was_sending() {
    for finishes_first in [true, false] {
        let mut root = root(1);
        let mut site = site(2, &root);
        let [root_end, down, ..] = stream(&mut root, &mut site, "relay");
        root_end.push("unsent".into());
        finishes_first.then(|| root_end.finish());
        down.push(vec![0; 18].into());
        root_end.finish();
        assert_eq!(next(&down).unwrap_err().code, Code::SEALED_RESET);
    }
}

/// The window here is that of a link: the sender has credit only for what `take_consumed` has returned.
#[test]
fn any_window_and_any_cutting_into_pieces_carry_a_stream_whole_and_within_bounds() {
    let cx = &mut Context::from_waker(Waker::noop());
    for seed in 0..200 {
        let (mut random, mut root) = (fastrand::Rng::with_seed(seed), root(1));
        let mut site = site(2, &root);
        let [root_end, down, up, site_end] = stream(&mut root, &mut site, "relay");
        let sent = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(seed as usize * 300));
        sent.chunks(random.usize(1..40_000)).for_each(|chunk| root_end.push(Bytes::copy_from_slice(chunk)));
        root_end.finish();

        let window = random.usize(100..20_000);
        let (mut credit, mut at_relay, mut read, mut passed) = (window, Bytes::new(), Vec::new(), 0);
        for step in 0.. {
            assert!(step < 100_000, "seed {seed} is stuck");
            if at_relay.is_empty()
                && let Poll::Ready(Ok(Some(record))) = down.poll_take(cx, random.usize(..20_000))
            {
                at_relay = record;
            }
            let piece = at_relay.split_to(at_relay.len().min(credit).min(random.usize(1..20_000)));
            (credit, passed) = (credit - piece.len(), passed + piece.len());
            up.push(piece);
            if random.u8(..4) == 0 {
                match site_end.poll_take(cx, random.usize(1..20_000)) {
                    Poll::Ready(Ok(Some(chunk))) => read.extend(chunk),
                    Poll::Ready(end) => {
                        assert_eq!(end, Ok(None), "seed {seed}");
                        break;
                    }
                    Poll::Pending => {}
                }
            }
            credit += up.take_consumed(Waker::noop());
            // Beside the window, at most one record is held, and each record so far may have had the least content.
            assert!(credit <= window && passed <= read.len() + window + 16 * 1024 + 18 * (step + 1), "seed {seed}");
        }
        assert!(read == sent && credit + up.take_consumed(Waker::noop()) == window, "seed {seed}");
    }
}
