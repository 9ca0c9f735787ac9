//! `forward` to exposed services.

use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    os::fd::OwnedFd,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc,
    },
};

use socket2::SockRef;

use super::tools::*;
use crate::support::*;

pub fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn reset(stream: TcpStream) -> io::Result<()> {
    SockRef::from(&stream).set_linger(Some(std::time::Duration::ZERO))
}

#[track_caller]
pub fn assert_reset(connected: io::Result<TcpStream>) {
    let read = connected.and_then(|stream| stream.set_read_timeout(Some(PATIENCE)).and(io::read_to_string(stream)));
    assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

/// A real sshd for each connection, as inetd would start it, which lets in the key `user`.
fn sshd(folder: &Path) -> Server {
    for key in ["host", "user"] {
        run(tool("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(folder.join(key))).ok();
    }
    // Its privilege separation needs this folder, which the package leaves to its service to make.
    let _ = std::fs::create_dir_all("/run/sshd");
    let settings = format!("HostKey {0}/host\nAuthorizedKeysFile {0}/user.pub\nStrictModes no\n", folder.display());
    let config = write(folder, "sshd_config", settings);
    Server::start(move |stream| {
        let mut sshd = tool("/usr/sbin/sshd");
        sshd.args(["-i", "-f", &config]).stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream));
        sshd.status().map(drop)
    })
}

#[test]
fn ssh_and_http_work_and_the_port_outlives_a_lost_link_or_root() {
    let folder = tempfile::tempdir().unwrap();
    let (sshd, web) =
        (sshd(folder.path()), Service::start(|request, stream| respond(stream, 200, request.uri.as_bytes())));
    let mut tree = Tree::start(&[&format!("--expose=ssh={sshd}"), &format!("--expose=web={web}")]);
    let admin = tree.admin();

    let (_forward, address) = admin.forward("ssh");
    let mut ssh = tool("ssh");
    ssh.args([
        "-F",
        "none",
        "-o",
        "StrictHostKeyChecking=no",
        "-o",
        "UserKnownHostsFile=/dev/null",
        "-o",
        "BatchMode=yes",
    ]);
    ssh.arg("-i").arg(folder.path().join("user")).args(["-p", &address.port().to_string(), "127.0.0.1", "cat; exit 7"]);
    let session = run_with_input(&mut ssh, &noise(3_000_000));
    assert!(session.code == 7 && session.bytes == noise(3_000_000), "{}: {}", session.code, session.stderr);

    // The manual's recipe, with this host's key and this build's path.
    let manual = std::fs::read_to_string(source("docs/gateway.md")).unwrap();
    let recipe = manual.split("```ssh-config\n").nth(1).unwrap().split("```").next().unwrap();
    let recipe = recipe.replace("shop-*", SITE).replace("clustercontroller", BINARY);
    let settings = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nBatchMode yes\n";
    let config = write(folder.path(), "ssh_config", recipe + settings);
    let mut ssh = tool("ssh");
    ssh.env("CLUSTERCONTROLLER_DATA_DIR", tree.root.data_dir())
        .args(["-F", &config, "-i"])
        .arg(folder.path().join("user"));
    let session = run_with_input(ssh.args([SITE, "cat; exit 7"]), &noise(3_000_000));
    assert!(session.code == 7 && session.bytes == noise(3_000_000), "{}: {}", session.code, session.stderr);
    let stdio = |target| {
        run_with_input(&mut admin.command(&["forward", SITE, target, "--stdio"]), b"GET /last HTTP/1.1\r\n\r\n")
    };
    assert!(stdio("web").ok().ends_with("\r\n\r\n/last"));
    assert_eq!(stdio("absent").fails(1, "has no destination \"absent\"").stdout, "");

    let (forward, address) = admin.forward("web");
    let get = || run(tool("curl").args(["-sSf", &format!("http://{address}/page")]));
    assert_eq!(get().ok(), "/page");
    let idle = connect(address);
    assert_eq!(get().ok(), "/page");
    tree.link.refuse();
    let idle_from = format!("the connection from {} was reset", idle.local_addr().unwrap());
    assert_reset(Ok(idle));
    assert_holds(forward.wait_for_log(&idle_from), SITE);
    tree.root.wait_offline(SITE);
    assert_reset(TcpStream::connect(address));
    forward.wait_for_log("offline");
    let (early, early_address) = admin.forward("web");
    early.wait_for_log("offline");
    tree.link.resume();
    assert_eq!(eventually("the link to come back", || get().success()).stdout, "/page");
    assert_eq!(http_get(early_address, "/early").unwrap(), (200, "/early".into()));

    tree.root.kill();
    assert_reset(TcpStream::connect(address));
    tree.root.start();
    eventually("the root to come back", || get().success());
    assert_eq!(forward.terminate().code, 0);
}

#[test]
fn half_closes_and_resets_arrive_as_what_they_are() {
    let (heard, hearing) = mpsc::channel();
    let service = Server::start(move |mut stream| {
        let mut order = [0];
        stream.read_exact(&mut order)?;
        stream.write_all(b"!")?;
        match &order {
            b"r" => return stream.read_exact(&mut order).and_then(|()| reset(stream)),
            b"h" => stream.shutdown(Shutdown::Write)?,
            _ => {}
        }
        let mut rest = Vec::new();
        let _ = heard.send(stream.read_to_end(&mut rest).map_err(|error| error.kind()));
        stream.write_all(&rest)
    });
    let closed = Port::claim();
    let tree = Tree::start(&[&format!("--expose=raw={service}"), &format!("--expose=closed={closed}")]);
    let admin = tree.admin();
    let (forward, address) = admin.forward("raw");
    let ordered = |order: &[u8]| {
        let mut stream = connect(address);
        stream.write_all(order).and_then(|()| stream.read_exact(&mut [0])).unwrap();
        stream
    };
    let service_heard = || hearing.recv_timeout(PATIENCE).unwrap();

    let (mut stream, sent, mut echoed) = (ordered(b"e"), noise(5_000_000), Vec::new());
    stream.write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
    stream.read_to_end(&mut echoed).unwrap();
    assert!(echoed == sent && service_heard() == Ok(sent.len()));

    let mut stream = ordered(b"h");
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    stream.write_all(b"after").unwrap();
    drop(stream);
    assert_eq!(service_heard(), Ok(5));

    let mut stream = ordered(b"r");
    stream.write_all(b"!").unwrap();
    assert_reset(Ok(stream));
    reset(ordered(b"e")).unwrap();
    assert_eq!(service_heard(), Err(ErrorKind::ConnectionReset));

    let stream = ordered(b"e");
    forward.kill();
    assert_reset(Ok(stream));
    assert_eq!(service_heard(), Err(ErrorKind::ConnectionReset));

    let (forward, address) = admin.forward("closed");
    assert_reset(TcpStream::connect(address));
    forward.wait_for_log("cannot reach closed");

    let refused =
        |user: &User, cluster, target| run(&mut user.command(&["forward", cluster, target, "--listen=127.0.0.1:0"]));
    refused(&admin, SITE, "db").fails(1, "has no destination \"db\"");
    refused(&admin, SITE, "127.0.0.1:22").fails(2, "is not a target");
    refused(&admin, SITE, "svc/default/db:80").fails(1, "without Kubernetes");
    refused(&admin, "sho", "raw").fails(1, "sho");
    refused(&tree.user("vera", "viewer"), SITE, "raw").fails(1, "viewer");

    // The relay is outside her labels, and an error that hid its name would tell her that there is such a cluster.
    tree.root.cli(&["cluster", "label", SITE, "team=a"]).ok();
    let olga = tree.root.cli(&["user", "add", "olga", "--role", "operator", "-l", "team=a"]).ok();
    let olga = write(tree.root.scratch(), "olga", olga);
    run(binary().args(["forward", SITE, "relay", "--listen=127.0.0.1:0", "--credentials", &olga]))
        .fails(1, "has no destination \"relay\"");
}

#[test]
fn each_connection_is_audited_whether_it_shares_a_link_or_is_a_call_of_its_own() {
    let (web, closed) = (Service::start(|request, stream| respond(stream, 200, request.uri.as_bytes())), Port::claim());
    let greeter = Server::start(|mut stream| {
        let mut name = [0; 3];
        stream.read_exact(&mut name).and_then(|()| stream.write_all(&[b"hello ", &name[..]].concat()))
    });
    let exposed = format!("--expose=web={web},greeter={greeter},closed={closed}");
    let tree = Tree::start(&[&exposed]);
    let admin = tree.admin();

    let (_forward, address) = admin.forward("web");
    for path in ["/a", "/b", "/c"] {
        assert_eq!(http_get(address, path).unwrap(), (200, path.into()));
    }
    let by_hand = |target: &str| {
        let call = format!(
            "GET /v1/clusters/{SITE}/forward?target={target} HTTP/1.1\r\nHost: root\r\nConnection: Upgrade\r\n\
             Upgrade: clustercontroller-forward\r\n\r\nann"
        );
        let reply = run_with_input(&mut admin.s_client(), call.as_bytes()).stdout;
        assert!(reply.starts_with("HTTP/1.1 101"), "{reply}");
        reply.split_once("\r\n\r\n").unwrap().1.to_owned()
    };
    assert_eq!(by_hand("greeter"), "200\nhello ann");
    assert_holds(by_hand("closed"), "502 cannot reach closed");

    let trail = run(&mut admin.curl("/v1/audit", &[])).ok();
    let count = |detail: &str| trail.matches(&format!("\"detail\":\"{detail}\"")).count();
    assert_eq!(["link for web", "web", "greeter", "closed"].map(count), [1, 3, 1, 1], "{trail}");
}

#[test]
fn the_audit_trail_tells_a_forward_that_was_stopped_from_one_that_was_lost_or_cut_off() {
    let web = Service::start(|_, stream| respond(stream, 200, b""));
    let tree = Tree::start(&[&format!("--expose=web={web}")]);
    let users = ["ann", "bob", "eve"];
    let [stopped, lost, _cut_off] = users.map(|user| {
        let (forward, address) = tree.user(user, "operator").forward("web");
        http_get(address, "/").unwrap();
        forward
    });
    assert_eq!(stopped.terminate().code, 0);
    lost.kill();
    tree.root.cli(&["user", "remove", "eve"]).ok();
    let [stopped, lost, cut_off] = users.map(|user| {
        eventually("the link's entry to be completed", || {
            let trail = tree.root.json(&["audit", "--user", user]);
            let link = trail.as_array().unwrap().iter().find(|entry| entry["detail"] == "link for web")?;
            link["outcome"].as_str().map(str::to_owned)
        })
    });
    assert_eq!([stopped, cut_off], ["done", "the user's session has ended"]);
    assert_holds(lost, "the connection");
}

#[test]
fn a_forward_that_is_stopped_resets_its_connections_without_a_warning() {
    let service = Server::start(|mut stream| stream.write_all(b"!").and_then(|()| stream.read(&mut [0])).map(drop));
    let tree = Tree::start(&[&format!("--expose=raw={service}")]);
    let (forward, address) = tree.admin().forward("raw");
    let mut stream = connect(address);
    stream.read_exact(&mut [0]).unwrap();
    let stopped = forward.terminate();
    assert_eq!((stopped.code, stopped.stderr.contains("warning")), (0, false), "{}", stopped.stderr);
    assert_reset(Ok(stream));
}

#[test]
fn a_user_has_a_share_of_a_sites_streams_and_loses_them_when_removed() {
    let open = Arc::new(AtomicUsize::new(0));
    let (counter, (kept, keeping)) = (open.clone(), mpsc::channel());
    let service = Server::start(move |mut stream| {
        counter.fetch_add(1, Ordering::SeqCst);
        if stream.write_all(b"!").and_then(|()| stream.read(&mut [0])).is_ok_and(|read| read > 0) {
            let _ = stream.read(&mut [0]).map(|_| kept.send(stream));
        }
        counter.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    });
    let tree = Tree::start(&[&format!("--expose=raw={service}")]);
    let ((forward, hers), (_forward, admins)) =
        (tree.user("olga", "operator").forward("raw"), tree.admin().forward("raw"));
    let greeted = |address| {
        let mut stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_exact(&mut [0])).map(|()| stream)
    };

    let mut streams: Vec<_> = (0..250).map(|_| eventually("a stream", || greeted(hers))).collect();
    assert_reset(greeted(hers));
    forward.wait_for_log("olga at shop has 250 streams open");
    drop(greeted(admins).unwrap());
    streams.pop();
    streams.push(eventually("the closed stream to be given back", || greeted(hers)));

    // Nothing reads this one any more, and the service stays quiet.
    streams[0].write_all(b"k").and_then(|()| streams[0].shutdown(Shutdown::Write)).unwrap();
    let _quiet = keeping.recv_timeout(PATIENCE).unwrap();

    tree.root.cli(&["user", "remove", "olga"]).ok();
    assert_reset(greeted(hers));
    streams.into_iter().for_each(|stream| assert_reset(Ok(stream)));
    eventually("the site to close them too", || open.load(Ordering::SeqCst) == 0);
}

#[test]
fn forward_and_kubectl_reach_each_new_leader() {
    let lab = Lab::start();
    lab.kubectl(&["run", "pending", "--image=none"]).ok();
    let (heard, hearing) = mpsc::channel();
    let service = Server::start(move |mut stream| {
        stream.write_all(b"first").and_then(|()| stream.shutdown(Shutdown::Write))?;
        heard.send(io::read_to_string(stream)?).map_err(io::Error::other)
    });
    let root = |mode| Controller::root(&["-e", "-k", lab.kubeconfig(), "--follower-mode", mode]);
    let (leader, followers) = (root("redirect"), [root("redirect"), root("proxy")]);
    let parents = [&leader, &followers[0], &followers[1]].map(|root| root.tunnel.to_string()).join(",");
    let site = Controller::site(SITE, parents, &leader.token(&[]));
    let _site = leader.admit(site.with(&[&format!("--expose=raw={service}"), "-k", lab.kubeconfig()]));
    let users = followers.each_ref().map(User::admin);
    let forwards = users.each_ref().map(|user| user.forward("raw"));
    let first = User::admin(&leader);
    eventually("the leader to know the others", || {
        run(&mut first.curl("/v1/fleet", &[])).json()["roots"].as_array().is_some_and(|roots| roots.len() == 3)
    });
    let (_forward, through_the_first) = first.forward("raw");
    let carries = |address| {
        let mut stream = eventually("the service's half-close", || {
            let stream = TcpStream::connect(address)?;
            assert_eq!(io::read_to_string(&stream)?, "first");
            io::Result::Ok(stream)
        });
        stream.write_all(b"last").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        assert_eq!(hearing.recv_timeout(PATIENCE).unwrap(), "last");
    };
    let all_work = || {
        carries(through_the_first);
        for (user, (_, address)) in users.iter().zip(&forwards) {
            carries(*address);
            // `forward` can find the new leader by itself, while this follower still names the old one.
            let ready = || run(&mut user.kubectl(&lab, &["get", "--raw", "/readyz"])).success();
            assert_eq!(eventually("the follower to know its leader", ready).ok(), "ok");
            // Only the API server says this, so the request to upgrade got there.
            run(&mut user.kubectl(&lab, &["exec", "pending", "--", "id"])).fails(1, "does not have a host assigned");
        }
    };
    all_work();
    leader.terminate();
    all_work();
}
