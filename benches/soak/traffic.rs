//! Requests, queued tasks and forwarded streams, each checked against what its site must have done.
//!
//! A request or a stream may fail only while its own site is disturbed. A task may not fail at all, except as
//! `unknown` where the site itself was killed.

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::atomic::Ordering::SeqCst,
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    Run,
    client::Client,
    site::Site,
    support::{PATIENCE, eventually},
};

pub const ANSWERS: &str = "request results: answered";
pub const TASKS: &str = "tasks";
pub const DONE: &str = "task results: done";
pub const WHOLE_STREAMS: &str = "streams: whole";

const REQUEST_PAUSE: Duration = Duration::from_millis(50);
const TASK_PAUSE: Duration = Duration::from_millis(1500);
const TASKS_AT_ONCE: usize = 3;
const STREAM_PAUSE: Duration = Duration::from_millis(400);
const STREAM_PIECES: usize = 8;

/// One in twenty is too large for a message, and travels as a stream.
fn body(random: &mut fastrand::Rng) -> String {
    let length = if random.u8(..20) == 0 { random.usize(..100_000) } else { random.usize(..300) };
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

fn order(sites: &[&Site], uri: &str, body: &str) -> Value {
    let names = Vec::from_iter(sites.iter().map(|site| site.name)).join(",");
    json!({"targets": {"clusters": names}, "request": {"destination": "web", "method": "POST", "uri": uri, "body": body}})
}

fn some_of<'a>(sites: &'a [Site], random: &mut fastrand::Rng) -> Vec<&'a Site> {
    let count = random.usize(1..=sites.len());
    random.choose_multiple(sites, count)
}

/// The one result for each of `sites`, in their order.
fn one_each<'a>(sites: &[&Site], results: &'a [Value]) -> Option<Vec<&'a Value>> {
    let found = sites.iter().map(|site| results.iter().find(|result| result["cluster"] == site.name));
    found.collect::<Option<_>>().filter(|_| results.len() == sites.len())
}

pub fn warm_up(client: &Client, calls: usize) {
    let request = json!({"targets": {"clusters": "root"}, "request": {"destination": "status", "uri": "/"}});
    (0..calls).for_each(|_| assert_eq!(client.call("/v1/requests", Some(&request)).unwrap()[0]["code"], 200));
}

pub fn requests(run: &Run, client: &Client, all: &[Site]) {
    let mut random = fastrand::Rng::with_seed(2);
    for number in (0u64..).take_while(|_| run.goes_on()) {
        sleep(REQUEST_PAUSE);
        let (sites, uri, body) = (some_of(all, &mut random), format!("/request/{number}"), body(&mut random));
        let [watches, all_watches] =
            [sites.clone(), all.iter().collect()].map(|sites| Vec::from_iter(sites.into_iter().map(Site::watch)));
        let results = match client.call("/v1/requests", Some(&order(&sites, &uri, &body))) {
            Ok(results) => results,
            // Only a kill of the root disturbs every site.
            Err(_) if all_watches.iter().all(|was_disturbed| was_disturbed()) => {
                run.add("requests while the root was down", 1);
                continue;
            }
            Err(error) => {
                run.fail(format!("{uri} failed: {error}"));
                continue;
            }
        };
        let Some(results) = one_each(&sites, &results) else {
            run.fail(format!("{uri} did not get one result for each of its {} clusters: {results:?}", sites.len()));
            continue;
        };
        for ((site, was_disturbed), result) in sites.iter().zip(watches).zip(results) {
            match result["outcome"].as_str() {
                Some("answered") if result["code"] == 200 && result["body"] == site.answer(&uri, &body) => {
                    run.add(ANSWERS, 1);
                }
                Some("not-sent") if was_disturbed() => {
                    site.note_unsent(&uri);
                    run.add("request results: not sent, behind a kill", 1);
                }
                Some("unknown") if was_disturbed() => run.add("request results: unknown, behind a kill", 1),
                _ => run.fail(format!("{uri}: {result}")),
            }
        }
    }
}

/// Gives the counts that each task ended with, by its id.
pub fn tasks(run: &Run, client: &Client, all: &[Site]) -> BTreeMap<String, Value> {
    let (mut random, mut ended) = (fastrand::Rng::with_seed(3), BTreeMap::new());
    while run.goes_on() {
        let submitted = Vec::from_iter((ended.len()..).take(TASKS_AT_ONCE).map(|number| {
            let (sites, uri, body) = (some_of(all, &mut random), format!("/task/{number}"), body(&mut random));
            let (id, mut task) = (format!("t{number}"), order(&sites, &uri, &body));
            let kills = Vec::from_iter(sites.iter().map(|site| site.kills.load(SeqCst)));
            task["id"] = id.as_str().into();
            eventually("a task to be accepted", || client.call("/v1/tasks", Some(&task)));
            run.add(TASKS, 1);
            (id, sites, kills, uri, body)
        }));
        for (id, sites, kills, uri, body) in submitted {
            let mut task = eventually(&format!("the task {id} to end"), || {
                let task = client.call(&format!("/v1/tasks/{id}?wait=10s"), None)?.remove(0);
                if task["state"] == "pending" { Err(task.to_string()) } else { Ok(task) }
            });
            ended.insert(id, task["counts"].take());
            let Some(results) = one_each(&sites, task["results"].as_array().unwrap()) else {
                run.fail(format!("{uri} did not get one result for each of its {} clusters: {task}", sites.len()));
                continue;
            };
            for ((site, kills), result) in sites.iter().zip(kills).zip(results) {
                match result["state"].as_str() {
                    Some("done") if result["body"] == site.answer(&uri, &body) => run.add(DONE, 1),
                    Some("unknown") if site.kills.load(SeqCst) != kills => {
                        run.add("task results: unknown, as the site was killed", 1);
                    }
                    _ => run.fail(format!("{uri}: {result}")),
                }
            }
        }
        sleep(TASK_PAUSE);
    }
    ended
}

/// No kill of the root may have lost a task, or changed a result that it had shown.
pub fn check_kept(run: &Run, client: &Client, ended: &BTreeMap<String, Value>) {
    let list = eventually("the list of tasks", || client.call("/v1/tasks?brief=true", None)).remove(0);
    let kept = BTreeMap::from_iter(list.as_array().unwrap().iter().map(|task| (task["id"].as_str(), &task["counts"])));
    for (id, counts) in ended.iter().filter(|(id, counts)| kept.get(&Some(id)) != Some(counts)) {
        run.fail(format!("the task {id} had ended with {counts}, and now has {:?}", kept.get(&Some(id))));
    }
}

pub fn streams(run: &Run, site: &Site, forward: SocketAddr) {
    let mut random = fastrand::Rng::with_seed(site.name.bytes().map(u64::from).sum());
    while run.goes_on() {
        let mut sent = vec![0; random.usize(1..1 << 20)];
        random.fill(&mut sent);
        // Some last for seconds, and so meet kills and moves. Some are dropped halfway by their client.
        let pause = Duration::from_millis(if random.u8(..10) == 0 { 500 } else { 0 });
        let wanted = if random.u8(..10) == 0 { sent.len() / 2 } else { usize::MAX };
        let (was_disturbed, mut echoed) = (site.watch(), Vec::new());
        let ending = echo(forward, &sent, pause, wanted, &mut echoed);
        run.add("stream bytes checked", echoed.len() as u64);
        match ending {
            _ if !sent.starts_with(&echoed) => run.fail(format!("a stream to {} carried wrong bytes", site.name)),
            _ if echoed.len() == wanted => run.add("streams: dropped by their client", 1),
            Ok(()) if echoed.len() == sent.len() => run.add(WHOLE_STREAMS, 1),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock && was_disturbed() => {
                run.add("streams: reset, behind a kill", 1);
            }
            ending => {
                let (name, got, all) = (site.name, echoed.len(), sent.len());
                run.fail(format!("a stream to {name} ended after {got} of {all} bytes: {ending:?}"));
            }
        }
        sleep(STREAM_PAUSE);
    }
}

/// Sends all of `sent`, and reads to the end or until it has `wanted` bytes.
fn echo(address: SocketAddr, sent: &[u8], pause: Duration, wanted: usize, echoed: &mut Vec<u8>) -> io::Result<()> {
    let stream = &TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for piece in sent.chunks(sent.len().div_ceil(STREAM_PIECES)) {
                sleep(pause);
                (&*stream).write_all(piece)?;
            }
            stream.shutdown(Shutdown::Write)
        });
        let read = stream.take(wanted as u64).read_to_end(echoed);
        if echoed.len() == wanted {
            let _ = stream.shutdown(Shutdown::Both);
        }
        // The kernel tells only one of the two of a reset.
        let written = writer.join().unwrap();
        read.and(written)
    })
}
