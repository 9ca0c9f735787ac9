//! Models of how the common deflate encoders choose their matches, so that a patch need only name one.
//!
//! A wrong prediction makes a patch larger, never wrong. But both sides must predict the same, so the models are part
//! of the format: a new one goes at the end of `ENCODERS`, and none may change.

mod chain;
mod go_fast;
mod klauspost;
mod klauspost_fast;
mod window;

use chain::{Chain, Family::*};
pub use window::Window;

use super::deflate::Match;

pub enum Encoder {
    Chain(Chain),
    GoFast,
    Pgzip,
    Klauspost1,
    Klauspost6,
}

/// The likelier ones come first, as they are tried in this order.
pub const ENCODERS: &[Encoder] = &[
    // The defaults of crane and kaniko; of Podman, Buildah and skopeo; of Docker and BuildKit; and of gzip and Java.
    Encoder::GoFast,
    Encoder::Pgzip,
    lazy(Go, 8, 16, 128, 128),
    lazy(Zlib, 8, 16, 128, 128),
    // Go 1.27 took its encoders from klauspost/compress. These are its fastest level and its default.
    Encoder::Klauspost1,
    Encoder::Klauspost6,
    // Level 9.
    lazy(Go, 32, 258, 258, 4096),
    lazy(Zlib, 32, 258, 258, 4096),
    // Go's levels 2 to 5, 7 and 8.
    greedy(Go, 5, 16, 8),
    greedy(Go, 6, 32, 32),
    lazy(Go, 4, 4, 16, 16),
    lazy(Go, 8, 16, 32, 32),
    lazy(Go, 8, 32, 128, 256),
    lazy(Go, 32, 128, 258, 1024),
    // zlib's levels 1 to 5, 7 and 8.
    greedy(Zlib, 4, 8, 4),
    greedy(Zlib, 5, 16, 8),
    greedy(Zlib, 6, 32, 32),
    lazy(Zlib, 4, 4, 16, 16),
    lazy(Zlib, 8, 16, 32, 32),
    lazy(Zlib, 8, 32, 128, 256),
    lazy(Zlib, 32, 128, 258, 1024),
];

const fn lazy(family: chain::Family, good: usize, lazy: usize, nice: usize, depth: usize) -> Encoder {
    Encoder::Chain(Chain { family, good, lazy, max_insert: usize::MAX, nice, depth })
}

const fn greedy(family: chain::Family, max_insert: usize, nice: usize, depth: usize) -> Encoder {
    Encoder::Chain(Chain { family, good: usize::MAX, lazy: 0, max_insert, nice, depth })
}

impl Encoder {
    /// The matches that this encoder would start in the window's segment.
    pub fn predict(&self, window: &Window) -> Vec<Match> {
        let mut matches = Vec::new();
        let emit = |at: usize, length, distance| {
            matches.extend(at.checked_sub(window.start).map(|at| Match::new(at, length, distance)));
        };
        match self {
            Self::Chain(chain) => chain.run(window, emit),
            Self::GoFast => go_fast::run(window, emit),
            Self::Pgzip => klauspost::run_pgzip(window, emit),
            Self::Klauspost1 => drop(klauspost_fast::run(window, emit)),
            Self::Klauspost6 => klauspost::run_level_6(window, emit),
        }
        matches
    }

    /// Ends the segment for which this encoder was chosen. Those that were only tried must leave nothing behind, since
    /// the other side does not try them.
    pub fn finish(&self, window: &mut Window) {
        window.checkpoint = matches!(self, Self::Klauspost1).then(|| klauspost_fast::run(window, |_, _, _| {}));
    }
}
