//! Test hosts and a real Kubernetes control plane, sealed in private namespaces.
//!
//! Everything here runs inside [`sealed`], blocks, and panics when it cannot do its job.

mod api;
pub mod aws;
mod capture;
mod cluster;
mod cni;
mod dns;
mod firewall;
mod host;
mod kubeadm;
mod kubelet;
pub mod metadata;
mod network;
mod peers;
mod pki;
mod process;
mod proxy;
mod records;
mod seal;
mod services;
mod site;
mod stalls;
mod systemd;
mod tunnel;
mod vm;
mod wait;
mod worker;

pub use capture::{Capture, secret_pattern};
pub use cluster::{API_URL, Cluster, Recording};
pub use cni::{BOOT_NOTE, CNI_BIN, CNI_FILE, CNI_PLUGINS, cni_command};
pub use dns::{API_NAME, Dns};
pub use firewall::Firewall;
pub use host::{Host, Monitor, Pod};
pub use kubelet::{IMAGE, Kubelet};
pub use network::{API_IP, Network};
pub use peers::{CROWD_CIDR, answer_for_crowd, crowd_announcement, crowd_member, peer};
pub use pki::Certificate;
pub use process::{Output, Process, Signal, Usage, agent_binary, program, read, run, sh, start, write};
pub use proxy::{Exchange, Proxy};
pub use records::{RECORD_LABEL, RECORDS, RECORDS_MANIFEST, is_a_poll};
pub use seal::{DIR, is_root, sealed, sealed_as_root, sealed_for, sealed_main};
pub use serde_json::{Value, json};
pub use services::SPARE_THE_MACHINE;
pub use site::Site;
pub use stalls::{DeadWebhook, HungMounts, LogPipe};
pub use systemd::Systemd;
pub use tunnel::tunnelled_datagram;
pub use vm::{Vm, VmProcess};
pub use wait::{stays, wait, wait_eq, wait_for, wait_within};
pub use worker::{SetUp, Worker, example};
