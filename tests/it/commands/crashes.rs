//! A thousand queued tasks, while the root, the relay and the site are killed at random.

use std::{sync::mpsc, time::Duration};

use serde_json::json;

use super::uris;
use crate::support::*;

const TASKS: usize = 1000;
const KILLS: usize = 18;
const SEED: u64 = 7;

/// Submits every task in order, and again under the same id until the root has said yes.
///
/// It uses the API with a client that keeps its connection, as a thousand commands would take most of the test's time.
fn submit_all(kubeconfig: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let kubeconfig = kube::config::Kubeconfig::from_yaml(kubeconfig).unwrap();
    let mut config = runtime.block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default())).unwrap();
    config.proxy_url = None;
    let client = kube::Client::try_from(config).unwrap();
    for number in 0..TASKS {
        let request = json!({"destination": "web", "method": "POST", "uri": format!("/{number}")});
        let task = json!({"id": format!("t{number}"), "targets": {"clusters": "site"}, "request": request});
        eventually(&format!("task {number} to be accepted"), || {
            runtime
                .block_on(client.request_text(http::Request::post("/v1/tasks").body(task.to_string().into()).unwrap()))
        });
    }
}

fn runs(service: &Service) -> Vec<usize> {
    uris(service).iter().map(|uri| uri[1..].parse().unwrap()).collect()
}

#[test]
fn a_thousand_tasks_run_once_and_in_order_through_crashes() {
    let (started, starts) = mpsc::channel();
    let service = Service::start(move |request, stream| {
        let _ = started.send(request.uri[1..].parse::<usize>().unwrap());
        respond(stream, 200, request.uri.as_bytes())
    });
    let root = Controller::root(&[]);
    let relay = root.join_relay("relay", &root, &[]);
    let site = root.join("site", &relay, &["--expose", &format!("web={service}")]);
    let kubeconfig = std::fs::read_to_string(root.data_dir().join("admin.kubeconfig")).unwrap();
    let submitter = std::thread::spawn(move || submit_all(&kubeconfig));

    let (mut random, mut controllers) = (fastrand::Rng::with_seed(SEED), [root, relay, site]);
    let mut victims: Vec<_> = (0..KILLS).map(|kill| kill % controllers.len()).collect();
    random.shuffle(&mut victims);
    // For each death of the site, the last task that had reached the service by then.
    let mut site_deaths = Vec::new();
    for (kill, victim) in victims.into_iter().enumerate() {
        let due = kill * (TASKS / KILLS) + random.usize(..TASKS / KILLS / 2);
        while starts.recv_timeout(PATIENCE).expect("tasks go on running") < due {}
        // Not a wait for anything: it spreads the kills over the steps of a task.
        std::thread::sleep(Duration::from_micros(random.u64(..6000)));
        controllers[victim].kill();
        if controllers[victim].name == "site" {
            site_deaths.push(*runs(&service).last().unwrap());
        }
        controllers[victim].start();
    }
    submitter.join().unwrap();

    let root = &controllers[0];
    root.wait_ready();
    super::ended(root, &format!("t{}", TASKS - 1));
    let (tasks, runs) = (root.json(&["task", "list"]), runs(&service));
    assert!(runs.is_sorted_by(|earlier, later| earlier < later), "a task ran twice or out of order: {runs:?}");
    assert_eq!(tasks.as_array().unwrap().len(), TASKS);
    for (number, task) in tasks.as_array().unwrap().iter().enumerate() {
        assert_eq!(task["id"], format!("t{number}"));
        if task["state"] == "done" {
            assert!(runs.binary_search(&number).is_ok(), "it is done and never ran: {task}");
            continue;
        }
        // In flight at a death was the last task to start, or else the first after it that was still open.
        let in_flight =
            |last: &usize| *last <= number && (last + 1..number).all(|skipped| tasks[skipped]["state"] == "unknown");
        let death = site_deaths.iter().position(in_flight).filter(|_| task["state"] == "unknown");
        site_deaths.remove(death.unwrap_or_else(|| panic!("no death of the site in {site_deaths:?} explains {task}")));
    }
}
