//! How fast followed logs may be sent.

use tokio::time::Instant;

use crate::limits::{KIB, MIB};

const BURST_BYTES: f64 = MIB as f64;
const BYTES_PER_SECOND: f64 = (32 * KIB) as f64;

/// A token bucket.
pub struct Allowance {
    containers: f64,
    bytes: f64,
    refilled: Instant,
}

impl Allowance {
    /// As much as this many containers may send.
    pub fn of(containers: u8) -> Self {
        Self { containers: containers.into(), bytes: f64::from(containers) * BURST_BYTES, refilled: Instant::now() }
    }

    pub fn try_spend(&mut self, bytes: usize) -> bool {
        let earned = std::mem::replace(&mut self.refilled, Instant::now()).elapsed().as_secs_f64() * BYTES_PER_SECOND;
        self.bytes = (self.containers * BURST_BYTES).min(self.bytes + self.containers * earned);
        let has_enough = bytes as f64 <= self.bytes;
        self.bytes -= if has_enough { bytes as f64 } else { 0.0 };
        has_enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_followed_by_the_steady_rate() {
        let mut allowance = Allowance::of(4);
        assert!(allowance.try_spend(4 * MIB) && !allowance.try_spend(1));
        tokio::time::advance(std::time::Duration::from_secs(1)).await;
        assert!(!allowance.try_spend(128 * KIB + 1) && allowance.try_spend(128 * KIB));
    }
}
