//! Faulty networks in user space: a TCP forwarder that can fail on demand, and an address that never connects.

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    sync::Arc,
};

use parking_lot::{Condvar, Mutex};
use socket2::{Domain, Socket, Type};

use super::{Port, Server};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Pass,
    Pause,
    Refuse,
}

struct Connection {
    sockets: [Arc<TcpStream>; 2],
    /// Nothing passes any more, not even a close.
    half_open: bool,
}

#[derive(Default)]
struct State {
    target: String,
    mode: Mode,
    connections: BTreeMap<u64, Connection>,
    accepted: u64,
    bytes: u64,
    discard_at: Option<u64>,
    refuses_next: bool,
}

impl State {
    fn discard(&mut self) {
        self.connections.values_mut().for_each(|connection| connection.half_open = true);
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

/// Shows as the address to dial in place of its target.
pub struct Tap {
    server: Server,
    shared: Arc<Shared>,
}

impl Tap {
    pub fn start(target: impl fmt::Display) -> Self {
        let shared = Arc::new(Shared::default());
        shared.state.lock().target = target.to_string();
        let serving = shared.clone();
        Self { server: Server::start(move |client| serving.forward(client)), shared }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock());
        self.shared.changed.notify_all();
    }

    /// Holds all bytes back, on new connections too, and loses none.
    pub fn pause(&self) {
        self.change(|state| state.mode = Mode::Pause);
    }

    /// Closes every connection, and each new one at once, until [`resume`](Self::resume).
    pub fn refuse(&self) {
        self.change(|state| state.mode = Mode::Refuse);
        self.cut();
    }

    /// Closes the next new connection at once, and no other.
    pub fn refuse_next(&self) {
        self.change(|state| state.refuses_next = true);
    }

    pub fn resume(&self) {
        self.change(|state| state.mode = Mode::Pass);
    }

    /// Closes the connections that are open now.
    pub fn cut(&self) {
        for socket in self.shared.state.lock().connections.values().flat_map(|connection| &connection.sockets) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// The connections that are open now lose all bytes for ever, and neither end hears the other close.
    pub fn discard(&self) {
        self.change(State::discard);
    }

    /// [`discard`](Self::discard), once this many more bytes have passed.
    pub fn discard_after(&self, bytes: u64) {
        self.change(|state| state.discard_at = Some(state.bytes + bytes));
    }

    /// How many connections have had their bytes discarded, and not yet been closed by both ends.
    pub fn half_open(&self) -> usize {
        self.shared.state.lock().connections.values().filter(|connection| connection.half_open).count()
    }

    pub fn open(&self) -> usize {
        self.shared.state.lock().connections.len()
    }

    /// Passed so far, both ways together.
    pub fn bytes(&self) -> u64 {
        self.shared.state.lock().bytes
    }

    /// The bytes that `work` takes. The least of three tries leaves out a heartbeat or a pull that falls in one.
    pub fn cost(&self, mut work: impl FnMut()) -> u64 {
        let once = |_| {
            let before = self.bytes();
            work();
            self.bytes() - before
        };
        (0..3).map(once).min().unwrap()
    }

    /// Connections so far, refused ones too.
    pub fn accepted(&self) -> u64 {
        self.shared.state.lock().accepted
    }
}

impl Shared {
    fn forward(&self, client: TcpStream) -> io::Result<()> {
        let mut state = self.state.lock();
        state.accepted += 1;
        if std::mem::take(&mut state.refuses_next) || state.mode == Mode::Refuse {
            return Ok(());
        }
        // Under the lock, so that a cut cannot miss a connection that is half made. On loopback it takes no time.
        let server = TcpStream::connect(&state.target)?;
        server.set_nodelay(true)?;
        let (id, client, server) = (state.accepted, Arc::new(client), Arc::new(server));
        state.connections.insert(id, Connection { sockets: [client.clone(), server.clone()], half_open: false });
        drop(state);
        std::thread::scope(|scope| {
            scope.spawn(|| self.pump(id, &client, &server));
            self.pump(id, &server, &client);
        });
        self.state.lock().connections.remove(&id);
        Ok(())
    }

    fn pump(&self, id: u64, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let read = from.read(&mut buffer);
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |state| state.mode == Mode::Pause);
            if state.discard_at.is_some_and(|at| state.bytes >= at) {
                state.discard_at = None;
                state.discard();
            }
            match (read, state.connections[&id].half_open) {
                (Ok(0) | Err(_), true) => return,
                (Ok(_), true) => {}
                (Ok(0), false) => return drop(to.shutdown(Shutdown::Write)),
                (Err(_), false) => return drop(to.shutdown(Shutdown::Both)),
                (Ok(length), false) => {
                    state.bytes += length as u64;
                    drop(state);
                    if to.write_all(&buffer[..length]).is_err() {
                        return;
                    }
                }
            }
        }
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.refuse();
    }
}

impl fmt::Display for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.server.fmt(f)
    }
}

/// A listener with a full accept queue, so that a connect to it hangs. Shows as its address.
pub struct BlackHole {
    _sockets: (Socket, TcpStream),
    port: Port,
}

impl BlackHole {
    pub fn start() -> Self {
        let port = Port::claim();
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener.set_reuse_address(true).unwrap();
        listener.bind(&port.address().into()).and_then(|()| listener.listen(0)).unwrap();
        Self { _sockets: (listener, TcpStream::connect(port.address()).unwrap()), port }
    }
}

impl fmt::Display for BlackHole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}
