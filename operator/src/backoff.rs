use std::time::Duration;

/// Pauses that double up to a limit, with jitter so that those who failed together spread out.
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, next: first }
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    pub async fn pause(&mut self) {
        let pause = self.next.mul_f64(rand::random_range(0.75..=1.0));
        self.next = self.limit.min(self.next * 2);
        tokio::time::sleep(pause).await;
    }
}
