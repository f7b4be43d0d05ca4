//! Backoff, jitter and rate limits.

use std::time::Duration;

use tokio::time::Instant;

/// Exponential backoff. Each delay is drawn from the upper half of its range, so that agents do not retry together.
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Backoff {
        Backoff { first, longest, next: first }
    }

    /// The backoff that the kubelet uses for its Lease and its registration.
    pub fn for_api() -> Backoff {
        Backoff::new(Duration::from_millis(200), Duration::from_secs(7))
    }

    pub fn delay(&mut self) -> Duration {
        let delay = jittered(self.next / 2, 1.0);
        self.next = self.longest.min(self.next * 2);
        delay
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// `base`, lengthened at random by up to `fraction` of itself.
pub fn jittered(base: Duration, fraction: f64) -> Duration {
    base.mul_f64(1.0 + fraction * fastrand::f64())
}

/// A token bucket: it allows a burst, and then one action per interval. It keeps a fight with another program from
/// becoming a busy loop.
pub struct RateLimiter {
    interval: Duration,
    burst: u32,
    /// When a whole burst is allowed again.
    refilled_at: Instant,
}

impl RateLimiter {
    pub fn new(interval: Duration, burst: u32) -> RateLimiter {
        RateLimiter { interval, burst, refilled_at: Instant::now() }
    }

    pub fn delay(&mut self, now: Instant) -> Duration {
        let delay = self.free_at(now) - now;
        self.refilled_at = self.refilled_at.max(now) + self.interval;
        delay
    }

    /// When the next action is allowed.
    pub fn free_at(&self, now: Instant) -> Instant {
        now + (self.refilled_at.max(now) + self.interval - now).saturating_sub(self.interval * self.burst)
    }

    /// Whether the bucket is full.
    pub fn is_full(&self, now: Instant) -> bool {
        self.refilled_at <= now
    }

    pub async fn wait(&mut self) {
        let delay = self.delay(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }
}

/// Sleeps until `deadline`, or for ever when there is none.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_to_its_cap_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(8));
        for ceiling in [2.0, 4.0, 8.0, 8.0] {
            assert!((ceiling / 2.0..=ceiling).contains(&backoff.delay().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.delay() <= Duration::from_secs(2));
    }

    #[test]
    fn the_limiter_allows_a_burst_and_earns_it_back() {
        let mut limiter = RateLimiter::new(Duration::from_secs(1), 2);
        let now = Instant::now();
        assert_eq!([0; 3].map(|_| limiter.delay(now).as_secs()), [0, 0, 1]);
        assert_eq!(limiter.delay(now + Duration::from_secs(9)), Duration::ZERO);
    }
}
