//! Keeps within the limit of 250 requests a minute for each token.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// The rest is left for whatever else uses the token.
const PER_MINUTE: usize = 220;
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Pace {
    turns: VecDeque<Instant>,
}

impl Pace {
    /// When the next request may be sent.
    pub fn reserve(&mut self, now: Instant) -> Instant {
        let oldest = if self.turns.len() == PER_MINUTE { self.turns.pop_front() } else { None };
        let turn = oldest.map_or(now, |oldest| now.max(oldest + MINUTE));
        self.turns.push_back(turn);
        turn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_no_minute_holds_more_than_the_limit() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        let turns: Vec<Instant> = (0..1000).map(|_| pace.reserve(now)).collect();
        assert!(turns[..PER_MINUTE].iter().all(|turn| *turn == now));
        assert!(turns.windows(PER_MINUTE + 1).all(|run| run[PER_MINUTE] - run[0] == MINUTE));
        let later = now + MINUTE * 10;
        assert_eq!(pace.reserve(later), later);
    }
}
