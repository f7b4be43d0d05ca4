//! Whether packets get through: choosing targets, sending to them, and judging what comes back.

mod diagnosis;
mod echo;
mod edge;
mod examine;
mod outcome;
mod refusal;
mod sample;
mod streaks;
mod sweep;
mod target;
mod task;
#[cfg(test)]
mod tests;

pub use diagnosis::Diagnosis;
#[cfg(test)]
pub use diagnosis::Verdict;
pub use edge::Sockets;
pub use outcome::{Failure, Outcome, Probed};
pub use sweep::sweep;
pub use target::Subject;
pub use task::{ProbeInputs, ProbeTask};

#[cfg(fuzzing)]
pub fn fuzz(received: &[u8]) {
    for family in crate::base::ip::Family::BOTH {
        std::hint::black_box((echo::parse_reply(family, received), refusal::parse(family, received)));
    }
}
