//! Three roots on a real API server: handovers, both follower modes, two leaders, and an outage.

use super::home::*;
use crate::support::*;

#[test]
fn sites_operators_and_tasks_follow_the_leader_through_sigterm_and_kill() {
    let home = Home::start();
    let mut first = home.root(&STEADY).started();
    first.wait_ready();
    let (redirecting, proxying) = (
        home.root(&QUICK).with(&["--insecure"]).started(),
        home.root(&QUICK).with(&["--follower-mode=proxy"]).started(),
    );
    assert_eq!(home.wait_leader(&[&first, &redirecting, &proxying]), 0);
    let record = home.record();
    assert!(record["holderIdentity"].as_str().unwrap().ends_with(&format!("_{}", first.tunnel)), "{record}");
    assert_eq!((&record["leaseDurationSeconds"], &record["leaderTransitions"]), (&3600.into(), &0.into()));

    // Each site and each operator knows one follower only. What is redirected leaves its tap, and the rest stays.
    let (to_redirecting, to_proxying) = (Tap::start(&redirecting.tunnel), Tap::start(&proxying.tunnel));
    let (service, gate) = Service::gated();
    let sent = Controller::site("sent", &to_redirecting, &redirecting.token(&[]));
    let _sent = redirecting.admit(sent.with(&["--expose", &format!("work={service}")]));
    let _carried = proxying.admit(Controller::site("carried", &to_proxying, &proxying.token(&[])));
    let carried_before = to_proxying.bytes();
    to_redirecting.refuse();
    proxying.wait_answers("sent,carried");
    assert!(to_proxying.bytes() > carried_before);
    to_redirecting.resume();
    for (follower, code) in [(&redirecting, "307"), (&proxying, "200")] {
        assert_eq!(status_of_get(follower), code);
    }
    // The redirect comes long before the upload's end, and must not be lost to a reset.
    let mut upload = redirecting.operator(&["request", "-c", "sent", "-d", "absent", "--body", "-", "-o", "json", "/"]);
    assert_eq!(run_with_input(&mut upload, &vec![b'x'; 6 << 20]).json()["code"], 404);
    // A link to the dashboard leads where its session will hold.
    for (follower, door) in [(&redirecting, &first.api), (&proxying, &proxying.api)] {
        let link = follower.cli(&["ui"]).ok();
        let code = link.strip_prefix(&format!("https://{door}/#/sign-in/")).expect(&link);
        let (header, route) = (format!("authorization: Link {code}"), format!("https://{door}/ui/session"));
        run(tool("curl").args(["-sSkf", "-X", "POST", "-H", &header, &route])).ok();
    }

    first.cli(&["cluster", "import", "cloud", "-k", Lab::shared(0).kubeconfig()]).ok();

    // One task is running, and the others wait behind it, through every change below.
    let (held, uris) = (gate.lock(), ["/1", "/2", "/3"]);
    let queue = |uri| first.cli(&["request", "--queue", "-c", "sent", "-d", "work", "--timeout", "10m", uri]).ok();
    let tasks = uris.map(queue);
    eventually("the first task to start", || service.requests().len() == 1);

    crate::plain::assert_redirects(&redirecting, &first);

    // A restart in place need not wait out its own lease.
    first.restart();
    assert_eq!(home.wait_leader(&[&first, &redirecting, &proxying]), 0);
    first.wait_answers("sent,carried");

    first.terminate().ok();
    let others = [&redirecting, &proxying];
    let leader = home.wait_leader(&others);
    others[1 - leader].wait_answers("sent,carried,cloud");
    // A lease this short can lapse on a busy machine, and a request then fails.
    eventually("the import to answer", || {
        others[1 - leader].cli(&["request", "-c", "cloud", "/api/v1/namespaces"]).success()
    });

    // Both sites have been told of the first root, so its return gives them a way in whichever root is killed.
    first.start();
    first.wait_ready();
    others[leader].kill();
    home.wait_leader(&[&first, others[1 - leader]]);
    first.wait_answers(if leader == 0 { "sent,carried" } else { "sent" });
    assert!(home.record()["leaderTransitions"].as_u64().unwrap() >= 2);

    drop(held);
    for task in &tasks {
        let task = eventually("the task to be done", || first.cli(&["task", "wait", task, "-o", "json"]).success());
        assert_eq!(task.json()["results"][0]["body"], "ran");
    }
    assert_eq!(service.requests().iter().map(|request| &request.uri).collect::<Vec<_>>(), uris);
}

/// The status code of a call by a client that follows no redirect.
fn status_of_get(root: &Controller) -> String {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let (credentials, pem) = (root.data_dir().join("admin.kubeconfig"), root.scratch().join("admin.pem"));
    let credentials = std::fs::read_to_string(credentials).unwrap();
    let parts = credentials.lines().filter_map(|line| line.trim().strip_prefix("client-")?.split_once("-data: "));
    std::fs::write(&pem, parts.flat_map(|(_, part)| STANDARD.decode(part).unwrap()).collect::<Vec<_>>()).unwrap();
    let mut curl = tool("curl");
    curl.args(["-sk", "-o", "/dev/null", "-w", "%{http_code}", "--cert"]).arg(pem);
    run(curl.arg(format!("https://{}/v1/fleet", root.api))).ok()
}

/// A root with a tap on its way to the API server, and one on the address that it gives to sites.
struct Tapped {
    root: Controller,
    api_server: Tap,
    door: Tap,
}

fn tapped(home: &Home) -> Tapped {
    let (root, api_server) = (Controller::new("root").with(&QUICK), Tap::start(home.address()));
    let door = Tap::start(&root.tunnel);
    let root = root.with(&["-k", &home.account_via(&api_server), "--advertise", &door.to_string()]);
    Tapped { root, api_server, door }
}

fn leader_of<'a>(home: &Home, roots: &[&'a Tapped]) -> (&'a Tapped, Vec<&'a Tapped>) {
    let mut others = roots.to_vec();
    (others.remove(home.wait_leader(&roots.iter().map(|tapped| &tapped.root).collect::<Vec<_>>())), others)
}

#[test]
fn a_deposed_leader_starts_no_work_and_an_outage_ends_with_one_leader() {
    let home = Home::start();
    let mut roots = [(); 3].map(|()| tapped(&home));

    // Released together onto an empty store, the three race to make the CA.
    for tapped in &mut roots {
        tapped.api_server.refuse();
        tapped.root.start();
        tapped.root.wait_unready("waiting for the store");
        tapped.api_server.pause();
    }
    let roots = roots.each_ref();
    roots.iter().for_each(|tapped| tapped.api_server.resume());
    leader_of(&home, &roots);
    assert!(roots.iter().all(|tapped| ca_of(&tapped.root) == ca_of(&roots[0].root)));

    let (service, gate) = Service::gated();
    let token = eventually("a token", || roots[0].root.cli(&["token", "create"]).success()).ok();
    let parents = roots.map(|tapped| tapped.door.to_string()).join(",");
    let site = |name| Controller::site(name, &parents, &token).with(&["--expose", &format!("work={service}")]);
    let sites = ["a", "b"].map(|name| roots[0].root.admit(site(name)));

    for paused in [true, false] {
        // The second site is asked only once the first has answered, which is after the takeover.
        let (held, before) = (gate.lock(), service.requests().len());
        let (old, others, request) = eventually("a request to be under way", || {
            let (old, others) = leader_of(&home, &roots);
            old.root.wait_answers("a,b");
            let request = ["request", "-c", "a,b", "-d", "work", "--concurrency", "1", "--timeout", "10m", "/"];
            let request = Process::spawn(&mut old.root.operator(&request));
            eventually("its start", || service.requests().len() > before || !request.is_running());
            request.is_running().then_some((old, others, request))
        });
        let started = service.requests().len();
        if paused {
            old.root.pause();
        } else {
            old.api_server.pause();
        }
        leader_of(&home, &others);
        drop(held);
        old.root.resume();
        assert_ne!(request.finish().code, 0);
        old.root.wait_for_log("stepping down");
        others[0].root.wait_answers("a,b");
        assert_eq!(service.requests().len(), started, "the old leader dispatched (paused: {paused})");
        old.api_server.resume();
        old.root.wait_answers("a,b");
    }

    for (fault, cause) in [(Tap::refuse as fn(&Tap), "cannot reach the Kubernetes API"), (Tap::pause, "gave no answer")]
    {
        let logged = roots.map(|tapped| tapped.root.log().len());
        leader_of(&home, &roots);
        roots.iter().for_each(|tapped| fault(&tapped.api_server));
        roots.iter().for_each(|tapped| drop(tapped.root.wait_unready(cause)));
        sites.iter().for_each(|site| eventually("the site to lose its link", || site.readiness().is_err()));
        eventually("the leader to say why it left", || {
            roots.iter().zip(logged).any(|(tapped, logged)| tapped.root.log()[logged..].contains("not renewed in time"))
        });
        throughout(2 * LEASE, || {
            assert!(roots.iter().all(|tapped| tapped.root.is_running() && tapped.root.readiness().is_err()));
        });
        roots.iter().for_each(|tapped| tapped.api_server.resume());
        leader_of(&home, &roots);
        eventually("exactly one root to serve", || {
            roots.iter().filter(|tapped| tapped.root.metric("leader ") == 1.0).count() == 1
        });
        roots.iter().for_each(|tapped| tapped.root.wait_answers("a,b"));
    }
}
