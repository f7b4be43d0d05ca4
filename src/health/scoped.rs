//! A concern that is cleared when the work that raised it ends.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::board::{Health, Severity};

/// A watch that a load balancer has cut reopens well within this time.
pub const TOLERATED_LAG: Duration = Duration::from_secs(2);

/// Dropping it clears the subject.
pub struct ScopedConcern<'a> {
    pub health: &'a Health,
    pub subject: &'a str,
}

impl ScopedConcern<'_> {
    /// Keeps the agent unready whenever `is_behind` has been true for longer than [`TOLERATED_LAG`]. Returns when the
    /// sender is dropped.
    pub async fn report_lag(self, message: &str, mut is_behind: watch::Receiver<bool>) {
        while is_behind.wait_for(|behind| *behind).await.is_ok() {
            if timeout(TOLERATED_LAG, is_behind.wait_for(|behind| !behind)).await.is_err() {
                // `Starting` sorts behind the lag's causes, but the board logs it only at debug level.
                tracing::info!("not ready: {message}");
                self.health.raise(self.subject, Severity::Starting, message);
                if is_behind.wait_for(|behind| !behind).await.is_ok() {
                    tracing::info!("{}: caught up", self.subject);
                }
                self.health.clear(self.subject);
            }
            if is_behind.has_changed().is_err() {
                return;
            }
        }
    }
}

impl Drop for ScopedConcern<'_> {
    fn drop(&mut self) {
        self.health.withdraw(self.subject);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_lag_that_lasts_shows_and_it_goes_with_its_reporter() {
        let health = Health::default();
        let (is_behind, lag) = watch::channel(false);
        let script = async {
            for (behind, millis, shows) in [
                (true, 1900, false),
                (false, 1, false),
                (true, 1900, false),
                (true, 200, true),
                (false, 1, false),
                (true, 2100, true),
            ] {
                is_behind.send_replace(behind);
                sleep(Duration::from_millis(millis)).await;
                assert_eq!(health.has("news"), shows);
            }
        };
        tokio::select! {
            () = ScopedConcern { health: &health, subject: "news" }.report_lag("late", lag) => panic!("it gave up"),
            () = script => {}
        }
        assert!(!health.has("news"));
    }
}
