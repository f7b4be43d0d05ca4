//! The connection to the API server: credentials, kubeconfigs, watches and failures.

pub mod control_plane;
pub mod credentials;
pub mod kubeconfig;
pub mod watch;
