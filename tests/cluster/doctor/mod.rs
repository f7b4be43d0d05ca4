//! `doctor`.

pub mod cluster;
pub mod host;
pub mod service;
