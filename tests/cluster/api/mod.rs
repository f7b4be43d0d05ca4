//! The connection to the API server: credentials, kubeconfigs, watches and failures.

mod control_plane;
mod credentials;
mod kubeconfig;
mod watch;
