//! The reconnect storm: 500 real sites below one parent that restarts, and then accepts and closes at once.

use std::{net::IpAddr, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::*;
use crate::net::ListenAddress;

const SITES: usize = 500;

type Dials = Arc<Mutex<Vec<Vec<Instant>>>>;

fn take(dials: &Dials) -> Vec<Vec<Instant>> {
    std::mem::replace(&mut dials.lock(), vec![Vec::new(); SITES])
}

#[tokio::test]
async fn five_hundred_children_spread_their_dials_back_off_and_all_return() {
    crate::daemon::raise_file_limit();
    // The port stays bound throughout, so that nothing else can take it.
    let port = "127.0.0.1:0".parse::<ListenAddress>().unwrap().bind().unwrap().into_std().unwrap();
    let listener = || TcpListener::from_std(port.try_clone().unwrap()).unwrap();
    let address: Address = format!("parent.test:{}", port.local_addr().unwrap().port()).parse().unwrap();
    let (authority, dials) = (Authority::generate(), Dials::default());
    take(&dials);
    let mut root = Root::start(&authority, listener()).await;
    let start_site = |number: usize| {
        let dials = dials.clone();
        let dialer = Dialer::direct().with_resolver(move |_| {
            dials.lock()[number].push(Instant::now());
            async { Ok(vec![IpAddr::from([127, 0, 0, 1])]) }
        });
        site(&authority, &format!("shop-{number}"), &address, None, dialer)
    };
    let _sites: Vec<_> = (0..SITES).map(start_site).collect();
    root.await_online(SITES).await;

    take(&dials);
    root.stop().await;
    let mut root = Root::start(&authority, listener()).await;
    while root.online.is_empty() {
        root.step().await;
    }
    let first = root.online.first().unwrap().clone();
    assert_eq!(root.ask(first.as_str(), Kind::PROBE, Bytes::new()).await.head.kind, Kind::ANSWER);
    root.await_online(SITES).await;
    let first_dials: Vec<_> = take(&dials).iter().map(|times| times[0]).collect();
    let spread = *first_dials.iter().max().unwrap() - *first_dials.iter().min().unwrap();
    assert!(spread > Duration::from_millis(200), "{spread:?}");

    root.stop().await;
    let slamming = listener();
    let every_site_has_failed_four_times = async {
        while dials.lock().iter().any(|times| times.len() < 4) {
            let _ = tokio::time::timeout(Duration::from_millis(100), slamming.accept()).await;
        }
    };
    tokio::time::timeout(PATIENCE, every_site_has_failed_four_times).await.unwrap();
    // A busy machine can only lengthen a wait, so these bounds hold on any.
    for times in take(&dials) {
        for (failures, pair) in times.windows(2).enumerate().take(3) {
            assert!(pair[1] - pair[0] >= Duration::from_millis(250 << failures), "{times:?}");
        }
    }
    Root::start(&authority, slamming).await.await_online(SITES).await;
}
