//! Webhooks, into a real Alertmanager and into a server that records what it gets.

use std::{
    fs,
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::{Value, json};

use super::{join, words};
use crate::{apps, roots::home::*, support::*};

const SECRET: &str = "/T000/secret-path";

struct Receiver {
    service: Service,
    taken: Arc<parking_lot::Mutex<Vec<Value>>>,
    is_up: Arc<AtomicBool>,
}

impl Receiver {
    fn start() -> Self {
        let (taken, is_up) = (Arc::<parking_lot::Mutex<Vec<_>>>::default(), Arc::new(AtomicBool::new(true)));
        let (kept, takes) = (taken.clone(), is_up.clone());
        let service = Service::start(move |request, stream| {
            if !takes.load(Relaxed) {
                return respond(stream, 503, request.uri.as_bytes());
            }
            if String::from_utf8_lossy(&request.body).contains("indigestible") {
                return respond(stream, 413, b"");
            }
            kept.lock().push(serde_json::from_slice(&request.body)?);
            respond(stream, 200, b"ok")
        });
        Self { service, taken, is_up }
    }

    fn add(&self, root: &Controller, name: &str, options: &str) {
        root.cli(&words(&format!("webhook add {name} http://{}{SECRET} {options}", self.service))).ok();
    }

    /// Once each, as a message may be repeated after a crash.
    fn alerts(&self) -> Vec<Value> {
        let mut alerts = Vec::<Value>::new();
        for alert in self.taken.lock().iter().flat_map(|message| message["alerts"].as_array().unwrap()) {
            if !alerts.contains(alert) {
                alerts.push(alert.clone());
            }
        }
        alerts
    }

    #[track_caller]
    fn wait(&self, summary: &str) -> Value {
        eventually(&format!("an alert with {summary:?}"), || {
            let alerts = self.alerts();
            alerts.iter().find(|alert| alert["summary"].as_str().unwrap().contains(summary)).cloned().ok_or(alerts)
        })
    }
}

#[test]
fn a_dead_relay_is_one_alert_in_a_real_alertmanager_until_it_returns() {
    let (root, port, downstream) = (Controller::root(&[]), Port::claim(), Receiver::start());
    let receivers = json!([{"name": "nobody"}, {"name": "north", "webhook_configs": [{"url": format!("http://{}", downstream.service)}]}]);
    let routes = json!([{"receiver": "north", "matchers": ["label_region=north"]}]);
    let route = json!({"receiver": "nobody", "group_wait": "0s", "group_interval": "1s", "routes": routes});
    fs::write(root.scratch().join("alertmanager.yml"), json!({"route": route, "receivers": receivers}).to_string())
        .unwrap();
    let flags = format!(
        "--config.file=alertmanager.yml --storage.path=silences --cluster.listen-address= --web.listen-address={port}"
    );
    let _alertmanager = Process::spawn(tool("prometheus-alertmanager").current_dir(root.scratch()).args(words(&flags)));
    eventually("Alertmanager to listen", || TcpStream::connect(port.address()));

    let mut relay = join(&root, "relay", &root.tunnel, "tier=hub", &[]);
    let [mut a, _b, _c] = ["a", "b", "c"].map(|name| {
        join(&root, name, &relay.tunnel, &format!("shop={name} region=north tier=shop"), &["--failover=configured"])
    });
    let (chat, of_a, of_nobody) = (Receiver::start(), Receiver::start(), Receiver::start());
    root.cli(&words(&format!("webhook add am http://{port} --format alertmanager --for 1s"))).ok();
    chat.add(&root, "chat", "--format slack --for 1s");
    of_a.add(&root, "of-a", "-l shop=a --for 1s");
    of_nobody.add(&root, "of-nobody", "-l shop=z --for 1s");
    relay.terminate().ok();

    let notified = |status: &str| {
        eventually(&format!("Alertmanager to say {status}"), || {
            downstream.alerts().into_iter().find(|it| it["status"] == status)
        })
    };
    let labels = json!({"alertname": "ClusterOffline", "cluster": "relay", "label_region": "north", "label_tier": "hub", "severity": "warning"});
    let firing = notified("firing");
    assert_eq!((&firing["labels"], &firing["annotations"]["behind"]), (&labels, &json!("3")));
    let active = || serde_json::from_str::<Vec<Value>>(&http_get(port.address(), "/api/v2/alerts").unwrap().1).unwrap();
    assert_eq!(active().len(), 1);
    assert_eq!(of_a.wait("relay is offline, with 1 cluster cut off behind it: a")["behind"], 1);

    relay.start();
    assert_eq!(notified("resolved")["labels"], labels);
    of_a.wait("relay is online again");
    root.wait_answers("a,b,c");
    eventually("the end to reach the chat", || chat.taken.lock().len() > 1);
    let texts = Vec::from_iter(
        chat.taken.lock().iter().map(|it| it["text"].as_str().unwrap().split(" `").next().unwrap().to_owned()),
    );
    assert_eq!(
        texts,
        ["[FIRING] relay is offline, with 3 clusters cut off behind it: a, b, c", "[RESOLVED] relay is online again"]
    );
    assert!(active().is_empty() && of_nobody.alerts().is_empty());
    root.cli(&words("webhook test am")).ok();
    assert_eq!(active()[0]["labels"]["alertname"], "WebhookTest");

    // While a cluster has yet to follow its relay, there is no all-clear.
    let fresh = Receiver::start();
    fresh.add(&root, "fresh", "--for 0s");
    relay.terminate().ok();
    fresh.wait("relay is offline");
    a.kill();
    relay.start();
    root.wait_answers("b,c");
    let witness = join(&root, "witness", &root.tunnel, "", &[]);
    witness.kill();
    fresh.wait("witness is offline");
    root.cli(&words("cluster remove witness")).ok();
    fresh.wait("witness was removed");
    assert!(fresh.alerts().iter().all(|alert| alert["summary"] != "relay is online again"));
    a.start();
    fresh.wait("relay is online again");
}

#[test]
fn an_api_a_rollout_and_a_task_each_have_an_alert_and_its_end_and_maintenance_has_none() {
    let (lab, root, receiver, (work, gate)) =
        (Lab::shared(0), Controller::root(&[]), Receiver::start(), Service::gated());
    let api = Tap::start(lab.address());
    let mut shop =
        join(&root, "shop", &root.tunnel, "", &["-k", &lab.kubeconfig_via(&api), "--expose", &format!("work={work}")]);
    let refit = join(&root, "refit", &root.tunnel, "", &[]);
    // One that never answers is first by name.
    let silent = Server::start(|stream| std::io::copy(&mut &stream, &mut std::io::sink()).map(drop));
    root.cli(&words(&format!("webhook add hangs http://{silent} --for 0s"))).ok();
    receiver.add(&root, "ops", "--for 1s");
    root.cli(&words("cluster set refit --maintenance 1h")).ok();
    refit.kill();

    let broken = "{apiVersion: v1, kind: ConfigMap, metadata: {name: Not_A_Name}}";
    apps::deploy(&root, "alerted", broken, &["-c", "shop"]).fails(1, "");
    let stop = receiver.wait("the rollout of alerted has stopped");
    assert!(stop["app"] == "alerted" && stop["cause"].as_str().unwrap().contains("it failed at shop"), "{stop}");
    apps::deploy(&root, "alerted", &apps::config_map("alerted", "1"), &[]).ok();
    assert_eq!(receiver.wait("the rollout of alerted is no longer stopped")["id"], stop["id"]);

    api.refuse();
    assert_eq!(receiver.wait("the Kubernetes API of shop does not answer")["kind"], "api_down");
    api.resume();
    assert_eq!(receiver.wait("the Kubernetes API of shop answers again")["status"], "resolved");

    let (held, task) = (gate.lock(), root.cli(&words("request --queue -c shop -d work --timeout 10m /")).ok());
    eventually("the task to start", || work.requests().len() == 1);
    shop.restart();
    drop(held);
    assert_eq!(receiver.wait(&format!("unknown whether the task {task} has run at shop"))["task"], task);
    root.cli(&["task", "retry", &task]).ok();
    receiver.wait(&format!("the task {task} was retried"));

    assert!(receiver.alerts().iter().all(|alert| alert["cluster"] != "refit"));
    root.cli(&words("cluster set refit --maintenance off")).ok();
    receiver.wait("refit is offline");
    root.cli(&words("cluster set refit --maintenance 1h")).ok();
    receiver.wait("refit is in maintenance");
    eventually("the hanging one to be named", || {
        root.cli(&words("webhook list")).ok().contains("gave no answer in 10 s")
    });
}

#[test]
fn messages_wait_for_a_webhook_through_a_change_of_leader_and_its_url_is_never_shown() {
    let (home, receiver) = (Home::start(), Receiver::start());
    let first = home.root(&STEADY).started();
    first.wait_ready();
    let second = home.root(&STEADY).started();
    let (mut shop, gone) = (
        join(&first, "shop", &first.tunnel, "", &["-p", &second.tunnel.to_string()]),
        join(&first, "gone", &first.tunnel, "", &[]),
    );
    let url = format!("http://ann:p%40ss@{}{SECRET}?key=secret-query\r\n", receiver.service);
    let added = run_with_input(&mut first.operator(&words("webhook add ops - --for 1s")), url.as_bytes());
    added.ok();
    shop.kill();
    let firing = receiver.wait("shop is offline");
    let request = &receiver.service.requests()[0];
    assert_eq!(
        (request.header("authorization"), &*request.uri),
        (Some("Basic YW5uOnBAc3M="), &*format!("{SECRET}?key=secret-query"))
    );

    receiver.is_up.store(false, Relaxed);
    gone.kill();
    eventually("a message to wait", || first.json(&words("webhook list"))[0]["error"].is_string());
    eventually("the metric to show it", || first.metric("webhook_waiting_messages") == 1.0);
    let mut shown = vec![added, first.cli(&words("webhook test ops")), first.cli(&words("webhook list"))];
    shown[1].fails(1, "answers 503");
    for line in [
        format!("webhook add http://a{SECRET} ops"),
        format!("webhook add b ftp://a{SECRET}"),
        format!("webhook add b http://a:b/c@a{SECRET}"),
    ] {
        shown.push(first.cli(&words(&line)));
        assert_eq!(shown.last().unwrap().code, 2, "{line}");
    }
    first.terminate().ok();
    home.wait_leader(&[&second]);
    receiver.is_up.store(true, Relaxed);
    receiver.wait("gone is offline");
    shop.start();
    assert_eq!(receiver.wait("shop is online again")["id"], firing["id"]);
    assert_eq!(receiver.alerts().len(), 3, "{:?}", receiver.alerts());

    shown.extend([second.cli(&words("audit")), second.cli(&words("webhook list -o json"))]);
    for text in shown.into_iter().map(|run| run.stdout + &run.stderr).chain([first.log(), second.log()]) {
        assert!(!text.contains("secret-") && !text.contains("ann:"), "{text}");
    }
    second.cli(&words("webhook remove ops")).ok();
    second.cli(&words("webhook test ops")).fails(1, "there is no webhook named ops");
}

#[test]
fn a_message_that_is_rejected_holds_up_no_later_one_and_is_counted() {
    let (root, receiver) = (Controller::root(&[]), Receiver::start());
    let [first, second] = ["indigestible", "shop"].map(|name| join(&root, name, &root.tunnel, "", &[]));
    receiver.add(&root, "ops", "--for 0s");
    let listed = |fields: Value| {
        eventually("the webhook's counts", || {
            let webhook = root.json(&words("webhook list"))[0].take();
            (json!([webhook["waiting"], webhook["dropped"], webhook["error"].is_string()]) == fields)
                .then_some(())
                .ok_or(webhook)
        });
    };
    first.kill();
    listed(json!([1, 0, true]));
    second.kill();
    receiver.wait("shop is offline");
    listed(json!([0, 1, false]));
    root.cli(&words("webhook add typo http://127.0.0.1:1 -l regoin=north")).fails(0, "match no cluster");
}
