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
pub use sample::{SampleRequest, Sampler};
pub use sweep::sweep;
pub use target::Subject;
pub use task::{ProbeInputs, ProbeTask};
