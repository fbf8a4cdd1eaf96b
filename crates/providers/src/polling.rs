//! The pauses of a wait for something slow: short at first, and never more than a few seconds.

use std::time::Duration;

use tokio::time::Instant;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Polling {
    began: Instant,
    pause: Duration,
}

impl Polling {
    pub fn begin(first_pause: Duration) -> Self {
        Self { began: Instant::now(), pause: first_pause }
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.pause).await;
        self.pause = self.pause.mul_f32(1.5).min(LONGEST_PAUSE);
    }

    pub fn has_taken(&self, time: Duration) -> bool {
        self.began.elapsed() >= time
    }
}
