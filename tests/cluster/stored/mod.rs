//! What earlier releases stored.

mod fixtures;
mod releases;
