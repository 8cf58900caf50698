//! A server's limits on concurrency and rate.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gateway_base::problem::{Cause, Problem, Result};
use gateway_base::sync::Lock;
use gateway_config::format::Rate;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

#[derive(Default)]
pub struct Limits {
    /// When the calls of the current period began, oldest first.
    recent: Mutex<VecDeque<Instant>>,
    /// With the limit that it was made for, since the config may change.
    turns: Mutex<Option<(usize, Arc<Semaphore>)>>,
}

/// Held for as long as a call runs.
pub type Turn = Option<OwnedSemaphorePermit>;

impl Limits {
    /// A call over the rate is refused, since waiting would hide a runaway loop.
    pub fn check_rate(&self, Rate { calls, period }: Rate) -> Result<()> {
        let mut recent = self.recent.locked();
        while recent.front().is_some_and(|began| began.elapsed() >= period) {
            recent.pop_front();
        }
        let Some(blocking) = recent.len().checked_sub(calls).map(|index| recent[index]) else {
            recent.push_back(Instant::now());
            return Ok(());
        };
        let detail = format!(
            "it has had its rate limit of {calls} calls in {}",
            humantime::format_duration(period)
        );
        let wait = period.saturating_sub(blocking.elapsed()).as_secs() + 1;
        Err(Problem::new(Cause::Limited, detail, format!("Try again in {wait} s.")))
    }

    pub async fn take_turn(&self, limit: usize, patience: Duration) -> Result<Turn> {
        let turns = {
            let mut turns = self.turns.locked();
            turns.take_if(|(made_for, _)| *made_for != limit);
            turns.get_or_insert_with(|| (limit, Semaphore::new(limit).into())).1.clone()
        };
        timeout(patience, turns.acquire_owned()).await.map(Result::ok).map_err(|_| {
            Problem::new(
                Cause::Limited,
                format!("it is still busy with its limit of {limit} calls at once"),
                "Try again later.",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_holds_over_every_window() {
        let (limits, rate) =
            (Limits::default(), Rate { calls: 2, period: Duration::from_secs(10) });
        let mut admitted = Vec::new();
        for second in [0, 6, 7, 10, 11, 16] {
            tokio::time::sleep(Duration::from_secs(
                second - admitted.last().map_or(0, |&(at, _)| at),
            ))
            .await;
            admitted.push((second, limits.check_rate(rate).map_err(|problem| problem.hint)));
        }
        let wait = |seconds| Err(format!("Try again in {seconds} s."));
        assert_eq!(
            admitted,
            [(0, Ok(())), (6, Ok(())), (7, wait(4)), (10, Ok(())), (11, wait(6)), (16, Ok(()))]
        );
    }
}
