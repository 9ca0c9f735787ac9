//! The loop that tells rollouts of the fleet and the time, saves what they decide, and then has it sent.

use std::time::Duration;

use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    fleet::{Writer, subscription::Subscription},
    message::ClusterName,
};

const TICK: Duration = Duration::from_secs(1);
/// Changes gather for this long, so that they share a write.
const PAUSE: Duration = Duration::from_millis(10);
/// A look at the waves passes over every cluster. The next comes after this many times as long as the last took.
const REST_FACTOR: u32 = 50;

pub trait Driver {
    /// Names one of its rollouts.
    type Key;

    fn has_rollouts(&self) -> bool;
    /// Fires when a site has answered or has news, and after a command.
    fn changed(&self) -> &Notify;
    fn handle_clusters(&self, changed: &[ClusterName]);
    /// Once a second.
    fn handle_tick(&self);
    fn ask_sites_with_news(&self);
    fn advance(&self);
    /// The saves that orders wait for.
    fn poll_saves(&self) -> Vec<(Self::Key, u64)>;
    fn handle_saved(&self, tickets: Vec<(Self::Key, u64)>);
    fn wake_sites(&self);
}

pub async fn drive(driver: impl Driver, mut changes: Subscription, writer: Writer) {
    let (mut next_tick, mut next_look, mut owes_look) = (Instant::now(), Instant::now(), false);
    loop {
        tokio::select! {
            names = changes.next() => driver.handle_clusters(&names),
            () = driver.changed().notified() => {}
            () = sleep_until(if owes_look { next_look } else { next_tick }), if driver.has_rollouts() => {}
        }
        let started = Instant::now();
        if started >= next_tick {
            next_tick = started + TICK;
            driver.handle_tick();
        }
        driver.ask_sites_with_news();
        owes_look = started < next_look;
        if !owes_look {
            let looking = Instant::now();
            driver.advance();
            next_look = looking + (looking.elapsed() * REST_FACTOR).min(TICK);
        }
        let tickets = driver.poll_saves();
        driver.wake_sites();
        if !tickets.is_empty() && writer.commit().await.is_ok() {
            driver.handle_saved(tickets);
            driver.wake_sites();
        }
        sleep(PAUSE).await;
    }
}
