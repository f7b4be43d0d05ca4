//! How long the server is asked to keep each watch open. Pure.
//!
//! Kubernetes promises no bookmarks, so a silent watch may be healthy. But the server ends a watch at the time that was
//! asked for, which tells a quiet watch from a dead one through any proxy.

use std::time::Duration;

/// With [`GRACE`] and the 5 s for which a route waits before it moves, a dead watch leaves no ready agent with a wrong
/// route for 45 s.
const LONGEST_SECONDS: u32 = 35;
/// How late the end of a watch may arrive.
pub const GRACE: Duration = Duration::from_secs(4);
/// A break sooner than this is not taken for a proxy's timeout.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(4);
const SAME_AGE: Duration = Duration::from_secs(1);

pub struct Lifetime {
    longest_seconds: u32,
    /// The age at which the last watch broke, if it did.
    last_break: Option<Duration>,
}

impl Default for Lifetime {
    fn default() -> Lifetime {
        Lifetime { longest_seconds: LONGEST_SECONDS, last_break: None }
    }
}

impl Lifetime {
    /// Random, so that agents do not all reconnect at once.
    pub fn draw_seconds(&self) -> u32 {
        self.longest_seconds - fastrand::u32(..=self.longest_seconds / 8)
    }

    pub fn note_end(&mut self) {
        self.last_break = None;
    }

    /// Two breaks in a row at one age show a proxy's timeout. Later watches end before it, which also brings the
    /// bookmark that the server sends shortly before the end.
    pub fn note_break(&mut self, age: Duration) {
        let is_repeated = self.last_break.replace(age).is_some_and(|last| last.abs_diff(age) < SAME_AGE);
        if is_repeated && age >= SHORTEST_TIMEOUT {
            self.longest_seconds = self.longest_seconds.min((age.as_secs_f64() * 0.75).round() as u32);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_two_breaks_in_a_row_at_one_age_shorten_watches() {
        for (breaks, longest) in [
            (&[Some(20)][..], 35),
            (&[Some(20), Some(20)], 15),
            (&[Some(20), Some(9)], 35),
            (&[Some(20), None, Some(20)], 35),
            (&[Some(1), Some(1)], 35),
            (&[Some(90), Some(90)], 35),
        ] {
            let mut lifetime = Lifetime::default();
            for age in breaks {
                match age {
                    Some(seconds) => lifetime.note_break(Duration::from_secs(*seconds)),
                    None => lifetime.note_end(),
                }
            }
            assert_eq!(lifetime.longest_seconds, longest, "{breaks:?}");
        }
    }
}
