//! Whether packets get through: choosing targets, sending to them, and judging what comes back.

mod by_call;
mod by_echo;
mod diagnosis;
mod echo;
mod outcome;
mod own;
mod prober;
mod refusal;
mod sample;
mod sockets;
mod streaks;
mod summary;
mod sweep;
mod target;
mod task;
#[cfg(test)]
mod tests;
mod trace;

pub use diagnosis::Diagnosis;
#[cfg(test)]
pub use diagnosis::ProbeVerdict;
pub use outcome::{Outcome, ProbeFailure, Probed};
pub use sockets::Sockets;
pub use summary::not_checked;
pub use sweep::Sweep;
pub use target::PeerRange;
pub use task::{ProbeInputs, ProbeTask};
#[cfg(fuzzing)]
pub use trace::fuzz as fuzz_trace;
pub use trace::remove_leftovers as remove_trace_tables;

#[cfg(fuzzing)]
pub fn fuzz(received: &[u8]) {
    for family in crate::base::ip::Family::BOTH {
        std::hint::black_box((echo::parse_reply(family, received), refusal::parse(family, received)));
    }
}
