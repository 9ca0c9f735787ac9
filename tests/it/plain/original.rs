//! A scripted OTE-Stack controller. It listens, routes and fails over as the source of commit afc7ae1 does.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{WebSocket, handshake::derive_accept_key, protocol::Role};

use super::peer::*;
use crate::support::*;

/// Names and their addresses, or their next hops.
type Table = BTreeMap<String, String>;
/// A child's name, the address that it listens on, and its link.
type Arrival = (String, String, Peer);
type Api = Box<dyn Fn(&Task) -> (i32, String) + Send>;

/// Dropping it cuts its links.
pub struct Original {
    node: Arc<Mutex<Node>>,
    pub tunnel: Port,
}

struct Node {
    name: String,
    listener: TcpListener,
    listen: String,
    api: Api,
    ran: Vec<String>,
    up: Option<Peer>,
    /// What it dials next. After a failover, it no longer knows the parent that it was started with.
    parent: String,
    failed: VecDeque<(String, Instant)>,
    /// Of the next dial or table.
    due: Instant,
    children: BTreeMap<String, (String, Peer)>,
    routes: Table,
    siblings: Table,
    parents_siblings: Table,
}

/// Serves one connection to a tunnel port, as Go's HTTP server and OTE-Stack's handler do.
pub fn listen(mut stream: TcpStream) -> io::Result<Option<Arrival>> {
    let mut reader = BufReader::new(stream.try_clone()?);
    if !reader.fill_buf()?.starts_with(b"GET ") {
        return respond(&mut stream, 400, b"400 Bad Request").map(|()| None);
    }
    let request = read_request(&mut reader)?;
    let Some(name) = request.uri.strip_prefix("/access/") else {
        return respond(&mut stream, 404, b"404 page not found\n").map(|()| None);
    };
    let Some(address) = request.header("listen-addr") else {
        return respond(&mut stream, 400, b"listenAddr is not specified, should set in header\n").map(|()| None);
    };
    let key = derive_accept_key(request.header("sec-websocket-key").unwrap().as_bytes());
    let head = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade";
    stream.write_all(format!("{head}\r\nSec-WebSocket-Accept: {key}\r\n\r\n").as_bytes())?;
    Ok(Some((name.into(), address.into(), Peer::start(WebSocket::from_raw_socket(stream, Role::Server, None)))))
}

impl Original {
    /// It answers each request with its own name.
    pub fn start(name: &'static str, parent: &impl Display) -> Self {
        Self::with_api(name, parent, move |_| (200, name.into()))
    }

    pub fn with_api(name: &str, parent: &impl Display, api: impl Fn(&Task) -> (i32, String) + Send + 'static) -> Self {
        let tunnel = Port::claim();
        let listener = TcpListener::bind(tunnel.address()).unwrap();
        listener.set_nonblocking(true).unwrap();
        let node = Arc::new(Mutex::new(Node {
            name: name.into(),
            listener,
            listen: tunnel.to_string(),
            api: Box::new(api),
            ran: Vec::new(),
            up: None,
            parent: parent.to_string(),
            failed: VecDeque::new(),
            due: Instant::now(),
            children: BTreeMap::new(),
            routes: Table::new(),
            siblings: Table::new(),
            parents_siblings: Table::new(),
        }));
        let weak = Arc::downgrade(&node);
        std::thread::spawn(move || {
            while weak.upgrade().map(|node| node.lock().unwrap().step()).is_some() {
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        Self { node, tunnel }
    }

    /// Hands over its port, on which nothing listens any more.
    pub fn stop(self) -> Port {
        // Unlike a close, this frees the port though a child that another test is forking holds a copy.
        socket2::SockRef::from(&self.node.lock().unwrap().listener).shutdown(Shutdown::Both).unwrap();
        self.tunnel
    }

    /// The paths of the requests that it has run.
    pub fn ran(&self) -> Vec<String> {
        self.node.lock().unwrap().ran.clone()
    }

    /// Waits until it would fail over to this address.
    #[track_caller]
    pub fn wait_knows(&self, address: &impl Display) {
        eventually(&format!("the way to {address} to be known"), || {
            let known = self.node.lock().unwrap().parents_siblings.clone();
            if known.values().any(|it| *it == address.to_string()) { Ok(()) } else { Err(known) }
        });
    }
}

impl Node {
    fn step(&mut self) {
        if let Ok(Some((name, address, link))) = self.listener.accept().and_then(|(stream, _)| listen(stream)) {
            self.announce(REGIST, &name, &address);
            self.routes.insert(name.clone(), name.clone());
            self.children.insert(name, (address, link));
            self.tell_children();
        }
        for (name, (address, _)) in Vec::from_iter(self.children.extract_if(.., |_, (_, link)| link.is_closed())) {
            self.announce(UNREGIST, &name, &address);
            self.routes.retain(|_, child| *child != name);
            self.tell_children();
        }
        let heard = self.children.iter().map(|(child, (_, link))| (child.clone(), link.take()));
        for (child, messages) in Vec::from_iter(heard) {
            messages.iter().for_each(|message| self.hear_child(&child, message));
        }
        for message in self.up.as_ref().map(Peer::take).unwrap_or_default() {
            self.hear_parent(&message);
        }
        if self.up.take_if(|up| up.is_closed()).is_some() || Instant::now() >= self.due {
            self.due = Instant::now() + Duration::from_secs(1);
            if self.up.is_none() {
                self.dial();
            }
            self.send_up(&Message::new(TABLE, &self.name, json!(self.routes)));
        }
    }

    /// After a failure it tries each sibling of its parent, and then those that failed over ten seconds ago.
    fn dial(&mut self) {
        let headers = [("name", self.name.as_str()), ("listen-addr", &self.listen)];
        self.up = Peer::dial(&self.parent, &format!("/access/{}", self.name), &headers).ok();
        if self.up.is_some() {
            return self.failed.clear();
        }
        if self.failed.iter().all(|(address, _)| *address != self.parent) {
            self.failed.push_back((self.parent.clone(), Instant::now()));
        }
        let untried = self.parents_siblings.values().find(|it| self.failed.iter().all(|(failed, _)| failed != *it));
        let rested = |(_, at): &mut (String, Instant)| at.elapsed() > Duration::from_secs(10);
        if let Some(next) = untried.cloned().or_else(|| Some(self.failed.pop_front_if(rested)?.0)) {
            (self.parent, self.due) = (next, Instant::now());
        }
    }

    fn send_up(&self, message: &Message) {
        self.up.iter().for_each(|up| up.send(message));
    }

    fn announce(&self, command: i32, name: &str, listen: &str) {
        let body = json!({"Name": name, "UserDefineName": name, "Listen": listen, "Time": 1, "ParentName": self.name});
        self.send_up(&Message::new(command, "", body));
    }

    fn tell_children(&self) {
        let children: BTreeMap<_, _> = self.children.iter().map(|(name, (address, _))| (name, address)).collect();
        let body = json!({"Childs": children, "Neighbor": self.siblings, "ParentNeighbor": self.parents_siblings});
        self.children.values().for_each(|(_, link)| link.send(&Message::new(NEIGHBOURS, "", &body)));
    }

    fn hear_child(&mut self, child: &str, message: &Message) {
        let name = || message.json()["Name"].as_str().unwrap().to_owned();
        match message.head.command {
            TABLE => {
                self.routes.retain(|name, via| via != child || name == child);
                let below = table(&message.json()).into_keys();
                return self.routes.extend(below.map(|name| (name, child.into())));
            }
            REGIST => drop(self.routes.insert(name(), child.into())),
            UNREGIST => drop(self.routes.remove(&name())),
            _ => {}
        }
        self.send_up(message);
    }

    fn hear_parent(&mut self, message: &Message) {
        if message.head.command == NEIGHBOURS {
            let siblings = table(&message.json()["Childs"]);
            if std::mem::replace(&mut self.siblings, siblings.clone()) != siblings {
                self.tell_children();
            }
            return self.parents_siblings = table(&message.json()["Neighbor"]);
        }
        for (child, (_, link)) in &self.children {
            let behind = self.routes.iter().filter(|(name, via)| *via == child && message.selects(name));
            let selector = behind.map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",");
            if !selector.is_empty() {
                link.send(&Message { head: Head { selector, ..message.head.clone() }, body: message.body.clone() });
            }
        }
        if message.selects(&self.name) {
            let (code, body) = (self.api)(&message.task());
            self.ran.push(message.task().uri);
            self.send_up(&message.answer(&self.name, code, &body));
        }
    }
}

fn table(value: &Value) -> Table {
    serde_json::from_value::<Option<Table>>(value.clone()).unwrap().unwrap_or_default()
}
