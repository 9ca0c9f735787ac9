//! One endless transfer through a tunnel, whose receiver compares every byte.

use std::{
    fmt,
    io::{Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::backend::Backend;

const CHUNK_BYTES: usize = 256 * 1024;
/// A prime, so that no lost or repeated buffer leaves the stream in step.
const PERIOD: usize = 65_521;

#[derive(Clone, Copy)]
pub enum Direction {
    FromSite,
    ToSite,
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FromSite => "from the site",
            Self::ToSite => "to the site",
        })
    }
}

/// The stream's next bytes from `offset` on.
fn pattern(offset: u64) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let period = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(PERIOD));
        period.repeat(CHUNK_BYTES / PERIOD + 2)
    });
    &BYTES[(offset % PERIOD as u64) as usize..][..CHUNK_BYTES]
}

pub struct Transfer {
    ends: [Arc<TcpStream>; 2],
    threads: [JoinHandle<()>; 2],
    received: Arc<AtomicU64>,
}

impl Transfer {
    pub fn start(backend: &Backend, entry: SocketAddr, direction: Direction) -> Self {
        let (near, far) = backend.connect_through(entry);
        let ends = match direction {
            Direction::FromSite => [far, near],
            Direction::ToSite => [near, far],
        };
        let (ends, received) = (ends.map(Arc::new), Arc::<AtomicU64>::default());
        let ([sender, receiver], count) = (ends.clone(), received.clone());
        let send = move || {
            let _ = (0..).step_by(CHUNK_BYTES).try_for_each(|offset| (&*sender).write_all(pattern(offset)));
        };
        let receive = move || {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = (&*receiver).read(&mut buffer) {
                let offset = count.fetch_add(length as u64, Ordering::Relaxed);
                assert!(buffer[..length] == pattern(offset)[..length], "wrong bytes after {offset}");
            }
        };
        Self { ends, threads: [thread::spawn(send), thread::spawn(receive)], received }
    }

    pub fn received(&self) -> f64 {
        self.received.load(Ordering::Relaxed) as f64
    }

    /// Panics if it had broken off, or carried a wrong byte.
    pub fn stop(self) {
        assert!(!self.threads.iter().any(JoinHandle::is_finished), "the transfer broke off");
        for end in self.ends {
            // A reset, so that what is still in the buffers does not weigh on the next measurement.
            socket2::SockRef::from(&*end).set_linger(Some(Duration::ZERO)).unwrap();
            let _ = end.shutdown(Shutdown::Both);
        }
        self.threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
}
