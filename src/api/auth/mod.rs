//! Kubeconfigs, and the credentials and proxies that they name.

mod credentials;
mod discovery;
pub mod kubeconfig;
mod login;
pub mod pki;
mod plugin;
pub mod proxy;
pub mod server_url;

#[cfg(fuzzing)]
pub use credentials::fuzz as fuzz_kubeconfig;
pub use credentials::{Certificate, Credentials, EXTENSION, Stamps, is_obtained_by_us};
pub use discovery::KubeconfigSearch;
pub use login::check_headers;
pub use plugin::{Issued, Plugin};
