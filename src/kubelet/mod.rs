//! Brings a changed address, or one in a new family, to a kubelet, which reads `--node-ip` only when it starts.
//!
//! The service may not talk to systemd. It leaves a request in `/run`, on which `kube-node-agent-kubelet.path` starts
//! a unit that may. That unit judges for itself whether a restart would help, so a request alone restarts nothing.

mod host;
mod node_ip;
mod restart;
mod task;

pub use host::ThisHost;
pub use node_ip::{DROP_IN, NodeIp};
pub use restart::{Verdict, judge};
pub use task::{Inputs, run};
