//! The stand-in pod: a veth with an ordinary lease, at whose far end the agent reads and writes packets. They cross the
//! host as a pod's do.
//!
//! Every packet that it sends after the first of a call is a function of the one that it has received. So it keeps no
//! state for callers, and a command can make calls through it while the service answers.

mod answer;
mod call;
mod filter;
pub mod packet;
mod profile;
mod socket;
mod task;
#[cfg(test)]
mod tests;

pub use call::{Call, CallKind, PORT, Progress, any_calling_port};
pub use profile::Profile;
pub use socket::StandIn;
pub use task::{Absence, Presence, StandInInputs, keep_stand_in};

#[cfg(fuzzing)]
pub fn fuzz(frame: &[u8]) {
    let profile = Profile::example();
    for packet in [packet::Packet::from_frame(frame), packet::Packet::from_network_layer(frame)].into_iter().flatten() {
        std::hint::black_box(call::CallId::of(&packet));
        if let Some(answer) = answer::answer(&profile, true, &packet) {
            assert_eq!(packet::Packet::from_frame(&answer.to_frame()), Some(answer));
        }
    }
}
