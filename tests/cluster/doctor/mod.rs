//! `doctor`.

mod cluster;
mod host;
mod service;
