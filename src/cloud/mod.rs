//! What a cloud's instance metadata says about this host, in the terms of that cloud's own node controller.
//!
//! Each provider is one file that fetches documents and maps them with pure functions. Every answer then
//! passes the same checks, so a bad value fails the whole fetch and the caller keeps what it had.

mod alibaba;
mod aws;
mod azure;
mod digitalocean;
mod dmi;
mod ec2_tree;
mod error;
mod file;
mod gce;
mod hetzner;
mod id;
mod instance;
mod linode;
mod local;
mod notice;
mod openstack;
mod oracle;
#[cfg(test)]
mod properties;
mod provider;
mod reply;
mod scaleway;
mod service;
mod settings;
mod source;
mod vultr;

pub use aws::Role as AwsRole;
pub use dmi::detect;
pub use error::Error;
pub use instance::Instance;
pub use local::LocalAddress;
pub use notice::Notice;
pub use provider::Provider;
pub use settings::Settings;
pub use source::Source;
