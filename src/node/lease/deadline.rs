//! How long a Lease renewal waits for an answer. Pure.
//!
//! A stalled backend calls for quick tries on new connections, and a slow server for one long try. We cannot tell which
//! it is, so short and long deadlines alternate.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_secs(5);
const LONGEST: Duration = Duration::from_secs(35);
/// The second outlasts a webhook's usual 10 s. The first three fit in a Lease's 40 s, with the interval before them.
const TRIES: [Duration; 4] = [SHORTEST, Duration::from_secs(12), SHORTEST, LONGEST];

#[derive(Default)]
pub struct Deadline {
    last_renewal_took: Duration,
    unanswered: usize,
}

impl Deadline {
    pub fn next(&self) -> Duration {
        if self.unanswered == 0 {
            return (self.last_renewal_took * 2).clamp(SHORTEST, LONGEST);
        }
        TRIES[self.unanswered % TRIES.len()]
    }

    pub fn note_unanswered(&mut self) {
        self.unanswered += 1;
    }

    pub fn note_answered(&mut self, took: Duration) {
        *self = Deadline { last_renewal_took: took, unanswered: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_and_long_tries_take_turns_until_one_shows_the_servers_pace() {
        let mut deadline = Deadline::default();
        for seconds in [5, 12, 5, 35, 5, 12] {
            assert_eq!(deadline.next().as_secs(), seconds);
            deadline.note_unanswered();
        }
        for (took, seconds) in [(30, 35), (10, 20), (0, 5)] {
            deadline.note_answered(Duration::from_secs(took));
            assert_eq!(deadline.next().as_secs(), seconds);
        }
    }
}
