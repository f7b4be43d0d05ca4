//! Whether packets get through: choosing targets, sending to them, and judging what comes back.

mod diagnosis;
mod echo;
mod outcome;
mod prober;
mod refusal;
mod sample;
mod sockets;
mod streaks;
mod sweep;
mod target;
mod task;
#[cfg(test)]
mod tests;

pub use diagnosis::Diagnosis;
#[cfg(test)]
pub use diagnosis::ProbeVerdict;
pub use outcome::{Outcome, ProbeFailure, Probed};
pub use sockets::Sockets;
pub use sweep::sweep;
pub use target::PeerRange;
pub use task::{ProbeInputs, ProbeTask};

#[cfg(fuzzing)]
pub fn fuzz(received: &[u8]) {
    for family in crate::base::ip::Family::BOTH {
        std::hint::black_box((echo::parse_reply(family, received), refusal::parse(family, received)));
    }
}
