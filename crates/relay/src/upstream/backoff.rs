//! How long to wait before trying again something that keeps failing.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(5);
/// A good handshake proves nothing: some servers exit right after it. Staying up does.
const PROVEN_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
    last_try: Option<Instant>,
    next_try: Option<Instant>,
}

impl Backoff {
    pub async fn wait(&mut self) {
        if let Some(next_try) = self.next_try.take() {
            tokio::time::sleep_until(next_try).await;
        }
        self.last_try = Some(Instant::now());
    }

    /// Notes that the last try has ended badly, and says how many in a row now have.
    pub fn fail(&mut self) -> u32 {
        if self.last_try.is_some_and(|last_try| last_try.elapsed() >= PROVEN_AFTER) {
            self.failures = 0;
        }
        if let Some(doublings) = self.failures.checked_sub(1) {
            let delay = (FIRST_DELAY * 2_u32.pow(doublings.min(16))).min(MAX_DELAY);
            let jitter = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
            self.next_try = Some(Instant::now() + delay.mul_f64(1.0 - jitter / 4.0));
        }
        self.failures += 1;
        self.failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn delay_after_failure(backoff: &mut Backoff) -> Duration {
        backoff.fail();
        let start = Instant::now();
        backoff.wait().await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn delays_grow_to_a_cap_and_reset_only_after_sustained_uptime() {
        let mut backoff = Backoff::default();
        assert_eq!(delay_after_failure(&mut backoff).await, Duration::ZERO);
        let mut delay = Duration::ZERO;
        for _ in 0..40 {
            tokio::time::advance(PROVEN_AFTER / 2).await;
            delay = delay_after_failure(&mut backoff).await;
            assert!(delay > FIRST_DELAY / 2 && delay <= MAX_DELAY);
        }
        assert!(delay > MAX_DELAY / 2);
        tokio::time::advance(PROVEN_AFTER).await;
        assert_eq!(delay_after_failure(&mut backoff).await, Duration::ZERO);
    }
}
