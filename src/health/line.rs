//! A line on the board that lasts only as long as the work that it speaks of.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::board::{Health, Severity};

/// A watch that a balancer has cut is open again well within this.
pub const TOLERATED_LAG: Duration = Duration::from_secs(2);

/// Dropping it clears the line.
pub struct Line<'a> {
    pub health: &'a Health,
    pub subject: &'a str,
}

impl Line<'_> {
    /// What was last heard is not known to be current, so the agent is not ready on it. Returns when the sender goes.
    pub async fn report_lag(self, message: &str, mut is_behind: watch::Receiver<bool>) {
        while is_behind.wait_for(|behind| *behind).await.is_ok() {
            if timeout(TOLERATED_LAG, is_behind.wait_for(|behind| !behind)).await.is_err() {
                // The board logs nothing of this severity, which ranks below the lag's causes.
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

impl Drop for Line<'_> {
    fn drop(&mut self) {
        self.health.clear(self.subject);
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
            () = Line { health: &health, subject: "news" }.report_lag("late", lag) => panic!("it gave up"),
            () = script => {}
        }
        assert!(!health.has("news"));
    }
}
