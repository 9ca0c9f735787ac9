//! Delays a path update that changes only the cluster's siblings, so that a run of them reaches the children as one.
//!
//! When a parent restarts, its relays return one by one, and each changes the siblings of four others. Without the
//! delay, every child of those would get several lists in a few seconds, and write each to its disk.

use std::time::{Duration, Instant};

use crate::message::payload::Path;

/// For each whole hundred of children.
const DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct PathDebounce {
    held: Option<(Instant, Box<Path>)>,
}

impl PathDebounce {
    /// Returns `new` if it must be sent at once. `current` is the path that the children have.
    pub fn handle_path(&mut self, new: Path, current: &Path, children: usize, now: Instant) -> Option<Path> {
        let delay = (DELAY * (children / 100) as u32).min(MAX_DELAY);
        let due = self.held.take().map_or(now + delay, |(due, _)| due);
        if due <= now || new != (Path { siblings: new.siblings.clone(), ..current.clone() }) {
            return Some(new);
        }
        self.held = Some((due, Box::new(new)));
        None
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.held.as_ref().map(|(due, _)| *due)
    }

    pub fn handle_deadline(&mut self, now: Instant) -> Option<Path> {
        self.held.take_if(|(due, _)| *due <= now).map(|(_, path)| *path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::payload::Candidate;

    fn path(top: &str, sibling: &str) -> Path {
        let siblings = vec![Candidate { name: sibling.parse().unwrap(), address: "a:1".parse().unwrap() }];
        Path { names: vec![top.parse().unwrap()], siblings, ..Path::default() }
    }

    #[test]
    fn many_children_get_a_run_of_new_siblings_as_one_and_any_other_news_at_once() {
        let (mut debounce, current, start) = (PathDebounce::default(), path("root", "a"), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert_eq!(debounce.handle_path(path("root", "b"), &current, 99, at(0)), Some(path("root", "b")));

        assert_eq!(debounce.handle_path(path("root", "b"), &current, 1000, at(0)), None);
        assert_eq!(debounce.handle_path(path("root", "c"), &current, 1000, at(5)), None);
        assert_eq!((debounce.poll_deadline(), debounce.handle_deadline(at(9))), (Some(at(10)), None));
        assert_eq!(debounce.handle_deadline(at(10)), Some(path("root", "c")));

        assert_eq!(debounce.handle_path(path("root", "d"), &current, 10_000, at(20)), None);
        assert_eq!(debounce.poll_deadline(), Some(at(50)));
        assert_eq!(debounce.handle_path(path("relay", "e"), &current, 10_000, at(21)), Some(path("relay", "e")));
        assert_eq!(debounce.poll_deadline(), None);
    }
}
