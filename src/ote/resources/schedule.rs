//! When each `Cluster` object may be written. One that is written again and again waits ever longer, whatever the
//! cause, and holds up no other.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{FIRST_RETRY, LAST_RETRY};
use crate::message::ClusterName;

/// An object that has not been written for this long starts again with the shortest pause.
const QUIET: Duration = LAST_RETRY.saturating_mul(2);

#[derive(Default)]
pub struct Schedule {
    /// The objects that may be out of date, by when to look at each.
    queue: BTreeSet<(Instant, ClusterName)>,
    queued: HashSet<ClusterName>,
    /// The time of each object's last write, and the pause that follows it.
    written: HashMap<ClusterName, (Instant, Duration)>,
}

impl Schedule {
    pub fn add(&mut self, name: ClusterName, now: Instant) {
        if self.queued.insert(name.clone()) {
            self.queue.insert((now, name));
        }
    }

    pub fn poll_deadline(&self) -> Option<Instant> {
        self.queue.first().map(|(due, _)| *due)
    }

    /// The object that has been due for longest.
    pub fn poll_due(&mut self, now: Instant) -> Option<ClusterName> {
        while self.poll_deadline()? <= now {
            let (_, name) = self.queue.pop_first()?;
            // The pause is looked up only now, because a write's own event may queue the object before the write ends.
            match self.written.get(&name).map(|(at, pause)| *at + *pause).filter(|until| *until > now) {
                Some(until) => drop(self.queue.insert((until, name))),
                None => return self.queued.take(&name),
            }
        }
        None
    }

    /// Counts a write, whether it failed or not. True for the one with which the pause reaches its longest.
    pub fn handle_write(&mut self, name: ClusterName, now: Instant) -> bool {
        if self.written.len() == self.written.capacity() {
            self.written.retain(|_, (at, _)| now - *at < QUIET);
        }
        let last = self.written.get(&name).filter(|(at, _)| now - *at < QUIET).map(|(_, pause)| *pause);
        let pause = last.map_or(FIRST_RETRY, |last| LAST_RETRY.min(last * 2));
        self.written.insert(name, (now, pause));
        pause == LAST_RETRY && last != Some(LAST_RETRY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_never_stays_right_backs_off_alone_and_recovers() {
        let [busy, calm] = ["busy", "calm"].map(|name| name.parse::<ClusterName>().unwrap());
        let (mut schedule, start) = (Schedule::default(), Instant::now());
        let (mut now, mut times, mut warnings) = (start, Vec::new(), 0);
        schedule.add(busy.clone(), now);
        while times.len() < 9 {
            now = schedule.poll_deadline().unwrap();
            if let Some(name) = schedule.poll_due(now) {
                schedule.add(name.clone(), now);
                warnings += usize::from(schedule.handle_write(name, now));
                times.push((now - start).as_millis());
            }
        }
        assert_eq!((times, warnings), (vec![0, 250, 750, 1750, 3750, 7750, 15_750, 25_750, 35_750], 1));

        schedule.add(calm.clone(), now);
        assert_eq!([schedule.poll_due(now), schedule.poll_due(now)], [Some(calm), None]);

        now += QUIET;
        assert_eq!(schedule.poll_due(now), Some(busy.clone()));
        schedule.handle_write(busy.clone(), now);
        schedule.add(busy.clone(), now);
        assert_eq!(schedule.poll_due(now + FIRST_RETRY), Some(busy));
    }
}
