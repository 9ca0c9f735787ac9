//! Real tunnels on loopback within one process, for peers that the binary cannot be made to play: other releases,
//! broken ones, hundreds at once, and a root that falls silent.

mod crowd;
mod golden;
mod services;
mod skew;
mod stolen_relay;
mod storm;
mod trust;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    channel::{ClusterMessage, Down, LinkId, Up, UpperHalf, halves},
    cluster::{self, TunnelServer},
    edge::{self, Edge},
    fleet::{self, Fleet, Keys},
    identity::{
        Authority, CertificateRequest, Issued, Member, Token, Trust, peek_advertisement,
        testing::{bundle, member},
        tls::Anchor,
        unix_now,
    },
    message::{
        Claim, ClusterName, Code, Kind, Reason, Route, SealKey,
        payload::{Delta, Path},
    },
    net::Address,
    services::Services,
    shim::{self, Shim},
    store::{EmbeddedStore, SiteStore, Store},
    testing::swarm::run_site,
    tunnel::{self, Connection, Event, Hello, HelloOutcome, Links, OutboundHandshake, transport::Dialer},
};

const PATIENCE: Duration = Duration::from_secs(120);
/// So that no link is judged by how busy the machine is.
const HEARTBEAT: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

fn name(name: &str) -> ClusterName {
    name.parse().unwrap()
}

async fn listen() -> (TcpListener, Address) {
    let listener = "127.0.0.1:0".parse::<crate::net::ListenAddress>().unwrap().bind().unwrap();
    let address = listener.local_addr().unwrap().into();
    (listener, address)
}

/// A real tunnel server and router, below a `fleet` that the test plays. It grants every certificate request, and like
/// release 0.1.0 it does not seal.
struct Root {
    authority: Authority,
    trust: Trust,
    half: UpperHalf,
    online: BTreeSet<ClusterName>,
    /// Attachments and departures so far.
    moves: usize,
    tells_time: bool,
    stop: CancellationToken,
    next_id: u64,
}

impl Root {
    async fn start(authority: &Authority, listener: TcpListener) -> Self {
        let (member, (half, lower), stop) = (member(authority, "root"), halves(), CancellationToken::new());
        member.trust().install_bundle(authority.sign_bundle(&bundle(authority, 1))).unwrap();
        let (trust, stopped) = (member.trust().clone(), stop.clone().cancelled_owned());
        tokio::spawn(async move {
            let tunnel_server = TunnelServer::start(listener, member.clone(), HEARTBEAT, tunnel::Metrics::default());
            let stop = async {
                stopped.await;
                Reason::new(Code::SHUTDOWN, "the root was stopped")
            };
            cluster::Driver::new(Some(&tunnel_server), member, cluster::Config::default()).run(lower, stop).await;
        });
        for down in [Down::Attached(LinkId(0)), Down::Path(Path { names: vec![name("root")], ..Path::default() })] {
            half.edge_to_cluster.send(down).await.unwrap();
        }
        let (authority, online) = (authority.clone(), BTreeSet::new());
        Self { authority, trust, half, online, moves: 0, tells_time: true, stop, next_id: 0 }
    }

    async fn stop(mut self) {
        self.stop.cancel();
        while self.half.cluster_to_edge.recv().await.is_some() {}
    }

    async fn send(&self, message: ClusterMessage) {
        self.half.edge_to_cluster.send(Down::Message(LinkId(0), message)).await.unwrap();
    }

    /// Serves the next message, and returns it if it is none of a fleet's routine.
    async fn step(&mut self) -> Option<ClusterMessage> {
        let next = tokio::time::timeout(PATIENCE, self.half.cluster_to_edge.recv()).await;
        let Up(_, message) = next.expect("nothing came up the tree").unwrap();
        let id = message.head.id;
        match (message.head.kind, message.head.route.clone()) {
            (Kind::ROUTES, _) => message.read::<Vec<Delta>>().unwrap().into_iter().for_each(|delta| {
                self.moves += 1;
                match delta {
                    Delta::Attached(signed) => self.online.insert(peek_advertisement(&signed).unwrap().0.name),
                    Delta::Gone(name, _) => self.online.remove(&name),
                };
            }),
            (Kind::CERTIFICATE_REQUEST, Route::Report(origin)) => {
                let CertificateRequest { name, key, .. } = CertificateRequest::open(&message.payload).unwrap();
                let certificate = self.authority.issue_cluster(&name, &key, unix_now(), DAY);
                let response = Ok::<_, Reason>(Issued { certificate, authorities: self.authority.lineage().to_vec() });
                self.send(ClusterMessage::new(Kind::CERTIFICATE_RESPONSE, id, Route::Notice(origin), &response)).await;
            }
            (Kind::ASK_TIME, Route::Report(origin)) if self.tells_time => {
                let time = self.authority.sign_time(1, unix_now(), Some(id), None);
                self.send(ClusterMessage::raw(Kind::TIME, id, Route::Notice(origin), time)).await;
            }
            _ => return Some(message),
        }
        None
    }

    async fn await_online(&mut self, count: usize) {
        while self.online.len() != count {
            self.step().await;
        }
    }

    async fn await_message(&mut self, wanted: impl Fn(&ClusterMessage) -> bool) -> ClusterMessage {
        loop {
            if let Some(message) = self.step().await.filter(&wanted) {
                return message;
            }
        }
    }

    async fn ask(&mut self, cluster: &str, kind: Kind, payload: Bytes) -> ClusterMessage {
        self.next_id += 1;
        let id = self.next_id;
        self.send(ClusterMessage::raw(kind, id, Route::Request(vec![name(cluster)]), payload)).await;
        self.await_message(|message| message.head.id == id).await
    }
}

/// Of a real root without Kubernetes, which always leads.
async fn fleet_config(store: Arc<dyn Store>, address: &Address) -> fleet::Config {
    let (exposed, max_answer) = (Default::default(), 1 << 20);
    let shim = Shim::new(shim::Config { name: name("root"), kube: None, exposed, max_answer });
    fleet::Config {
        keys: Keys::open(store.clone(), DAY, None).await.unwrap(),
        store,
        local: Services::new(shim, SiteStore::temporary()),
        advertise: None,
        api_advertise: address.clone(),
        max_answer,
        content: crate::testing::storage::MemoryStorage::default().content(),
        spool_dir: std::env::temp_dir(),
        link_budgets: Default::default(),
        leads: Arc::new(|| true),
        oidc: None,
        metrics: Default::default(),
    }
}

fn edge_config(own_name: &str, parent: &Address, token: &Token) -> edge::Config {
    edge::Config {
        name: Some(name(own_name)),
        parents: vec![parent.clone().into()],
        token: Some(token.clone()),
        failover: edge::FailoverPolicy::Configured,
        heartbeat: None,
        listen: None,
        advertise: None,
        dialer: Dialer::direct(),
        metrics: tunnel::Metrics::default(),
    }
}

/// A whole real site, which enrols and then runs until it is dropped.
fn site(
    authority: &Authority,
    own_name: &str,
    parent: &Address,
    listener: Option<TcpListener>,
    dialer: Dialer,
) -> AbortOnDropHandle<()> {
    site_then(authority, own_name, parent, listener, dialer, drop)
}

/// The same, with a look at the site once it has enrolled.
fn site_then(
    authority: &Authority,
    own_name: &str,
    parent: &Address,
    listener: Option<TcpListener>,
    dialer: Dialer,
    enrolled: impl FnOnce(Member) + Send + 'static,
) -> AbortOnDropHandle<()> {
    let bound = listener.as_ref().map(|listener| listener.local_addr().unwrap());
    let config =
        edge::Config { listen: bound, dialer, ..edge_config(own_name, parent, &Token::generate(authority, None)) };
    AbortOnDropHandle::new(tokio::spawn(async move {
        let store = SiteStore::temporary();
        let edge = Edge::open(config, store.clone()).await.unwrap();
        let open_tunnel_server = |member: Member| {
            enrolled(member.clone());
            Some(TunnelServer::start(listener?, member, HEARTBEAT, Default::default()))
        };
        run_site(edge, store, open_tunnel_server).await;
    }))
}

/// A root, and the relay `relay` below it, with the relay's address.
async fn root_and_relay() -> (Root, Address, AbortOnDropHandle<()>) {
    let (authority, (listener, root_address), (relay_listener, address)) =
        (Authority::generate(), listen().await, listen().await);
    let mut root = Root::start(&authority, listener).await;
    let relay = site(&authority, "relay", &root_address, Some(relay_listener), Dialer::direct());
    root.await_online(1).await;
    (root, address, relay)
}

async fn greet(
    fleet: &Authority,
    parent: &Address,
    shown: Option<&Member>,
    as_name: &str,
    hello: &Hello,
) -> Result<Connection, Reason> {
    let transport = Dialer::direct().connect(&parent.clone().into()).await?;
    let anchor = Anchor::Pin(fleet.fleet_id());
    let handshake = OutboundHandshake::secure(transport.io, anchor, shown, &tunnel::Metrics::default()).await?;
    let HelloOutcome::Linked(connection) = handshake.greet(&name(as_name), hello).await? else {
        panic!("it gave no link")
    };
    Ok(*connection)
}

/// A link whose messages the test sends and reads by itself.
struct ScriptedLink {
    sender: mpsc::UnboundedSender<ClusterMessage>,
    events: mpsc::UnboundedReceiver<Event>,
}

impl ScriptedLink {
    fn start(connection: Connection) -> Self {
        let ((sender, mut messages), (received, events)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let mut links = Links::new(Default::default(), &Default::default());
        links.insert(LinkId(1), connection);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(message) = messages.recv() => links.send(LinkId(1), message).unwrap(),
                    (_, event) = links.next_event() => drop(received.send(event)),
                }
            }
        });
        Self { sender, events }
    }

    /// Attaches as a child of `relay`.
    async fn attach(root: &mut Root, parent: &Address, own_name: &str, hello: &Hello) -> Self {
        let member = member(&root.authority, own_name);
        let link = Self::start(greet(&root.authority, parent, Some(&member), own_name, hello).await.unwrap());
        let (version, process, seal_key) = (hello.release.clone(), member.process(), Some(SealKey([9; 32])));
        let claim = Claim {
            name: name(own_name),
            parent: name("relay"),
            process,
            epoch: 1,
            version,
            address: None,
            seal_key,
            program: None,
        };
        link.send(ClusterMessage::new(Kind::ROUTES, 0, Route::Hop, &vec![Delta::Attached(member.sign_claim(&claim))]));
        root.await_online(root.online.len() + 1).await;
        link
    }

    fn send(&self, message: ClusterMessage) {
        self.sender.send(message).unwrap();
    }

    /// The next message that is not for the link itself, or why the link closed.
    async fn next(&mut self) -> Result<ClusterMessage, Reason> {
        loop {
            match tokio::time::timeout(PATIENCE, self.events.recv()).await.unwrap().unwrap() {
                Event::Message(message) if message.head.route == Route::Hop => {}
                Event::Message(message) => return Ok(message),
                Event::Closed(reason, _) => return Err(reason),
            }
        }
    }
}
