//! The relay forges, changes, cuts, reorders and replays streams.

use super::*;
use crate::{
    message::stream::{Open, Tcp},
    services::OpenStream,
};

fn to_echo() -> Open {
    Open::Tcp(Tcp { target: "echo".parse().unwrap(), user: None, dry_run: false })
}

/// The root's end of a connection to the destination `echo`.
pub async fn open(root: &RealRoot) -> Pipe {
    let (near, far) = Pipe::pair();
    root.fleet.dispatch.notify::<OpenStream>(&Caller::admin().owner(), &name("shop"), &to_echo(), Some(far)).await;
    near
}

/// Sends a notice down with a stream of the relay's own, and returns the relay's end of that.
async fn pass_on(relay: &Relay, notice: &ClusterMessage) -> Pipe {
    let (near, far) = Pipe::pair();
    relay.send_down(ClusterMessage { stream: Some(far), ..notice.copy() }).await;
    near
}

/// Three records: two of text, and the end.
async fn upload(root_end: &Pipe, from_root: &Pipe) -> Vec<Bytes> {
    let mut records = Vec::new();
    for text in ["one", "two"] {
        root_end.push(text.into());
        records.extend(patiently(from_root.recv()).await.unwrap());
    }
    root_end.finish();
    records.push(read_all(from_root).await.unwrap().into());
    records
}

fn deliver(pipe: &Pipe, records: Vec<Bytes>) {
    records.into_iter().for_each(|record| pipe.push(record));
    pipe.finish();
}

/// Each takes three records, the last of which is the end.
const TAMPERINGS: [fn(&mut Vec<Bytes>); 8] = [
    |records| records[1] = flip(&records[1], 2),
    |records| records[1] = flip(&records[1], 0),
    |records| records.swap(0, 1),
    |records| records.insert(1, records[0].clone()),
    |records| drop(records.remove(1)),
    |records| records.truncate(2),
    |records| records[2].truncate(17),
    |records| *records = vec!["forged".into()],
];

#[tokio::test]
async fn a_stream_that_it_changes_cuts_or_reorders_never_looks_complete() {
    let (root, mut relay, shop) = scene().await;
    for (done, tamper) in TAMPERINGS.into_iter().enumerate() {
        for is_upload in [true, false] {
            let root_end = open(&root).await;
            let mut notice = relay.next_caught().await;
            let (from_root, from_site) = (notice.stream.take().unwrap(), pass_on(&relay, &notice).await);
            let reply = patiently(from_site.recv()).await.unwrap().unwrap();
            let mut records = upload(&root_end, &from_root).await;
            if is_upload {
                tamper(&mut records);
                deliver(&from_site, records);
                until(|| shop.uploads.lock().len() > 2 * done).await;
                assert_eq!(
                    (shop.uploads.lock()[2 * done].clone(), shop.rejections.count(Rejection::Forged)),
                    (None, done as u64 + 1)
                );
            } else {
                deliver(&from_site, records);
                let mut echo = Bytes::from(read_all(&from_site).await.unwrap());
                let mut records = vec![reply, echo.split_to(echo.len() - 18), echo];
                tamper(&mut records);
                deliver(&from_root, records);
                assert_eq!(read_all(&root_end).await.unwrap_err().code, Code::SEAL);
                assert_eq!(root.rejections.count(Rejection::Forged), done as u64 + 1);
            }
        }
    }
}

#[tokio::test]
async fn it_cannot_reflect_a_stream_or_pass_its_own_reset_off_as_the_sites() {
    let (root, mut relay, _shop) = scene().await;
    let root_end = open(&root).await;
    let from_root = relay.next_caught().await.stream.unwrap();
    deliver(&from_root, upload(&root_end, &from_root).await);
    assert_eq!(read_all(&root_end).await.unwrap_err().code, Code::SEAL);

    for (said, heard) in [
        (Code::CANCELLED, Code::CONNECTION_LOST),
        (Code::FORBIDDEN, Code::CONNECTION_LOST),
        (Code::SEALED_RESET, Code::SEAL),
        (Code::OFFLINE, Code::OFFLINE),
    ] {
        let root_end = open(&root).await;
        relay.next_caught().await.refuse(Reason::new(said, "AAAA"));
        assert_eq!(read_all(&root_end).await.unwrap_err().code, heard);
    }
}

#[tokio::test]
async fn it_cannot_forge_or_replay_the_opening_of_a_stream() {
    let (mut root, mut relay, mut shop) = scene().await;
    let root_end = open(&root).await;
    let mut notice = relay.next_caught().await;
    let records = upload(&root_end, &notice.stream.take().unwrap()).await;
    let try_it = async |relay: &Relay, notice: &ClusterMessage| {
        let from_site = pass_on(relay, notice).await;
        deliver(&from_site, records.clone());
        read_all(&from_site).await.map(drop).map_err(|reason| reason.to_string())
    };
    let is_refused =
        |outcome: Result<(), String>, why: Rejection| outcome.is_err_and(|it| it.contains(&why.to_string()));

    let changed = ClusterMessage { payload: flip(&notice.payload, 0), ..notice.copy() };
    assert!(is_refused(try_it(&relay, &changed).await, Rejection::Forged));
    let forged = ClusterMessage::raw(Kind::STREAM, notice.head.id, notice.head.route.clone(), to_echo().encode());
    assert!(is_refused(try_it(&relay, &forged).await, Rejection::Unsealed));
    let mut as_request = notice.copy();
    as_request.head.route = Route::Request(vec![name("shop")]);
    shop.refuses(&mut relay, as_request, Rejection::Forged).await;

    assert_eq!(try_it(&relay, &notice).await, Ok(()));
    assert!(is_refused(try_it(&relay, &notice).await, Rejection::Replayed));
    root = root.restart().await;
    root.await_online("shop", true).await;
    tokio::join!(root.call("shop", request("status", "/", "")), relay.carry()).0.unwrap();
    assert!(is_refused(try_it(&relay, &notice).await, Rejection::OldKey));

    let root_end = open(&root).await;
    let notice = relay.next_caught().await;
    shop.restart(&root).await;
    assert!(is_refused(try_it(&relay, &notice).await, Rejection::OldKey));
    drop(root_end);
    assert_eq!(*shop.uploads.lock(), [Some(b"onetwo".to_vec())]);
}
