//! What `make package` leaves.

use lab::*;

/// Packs the agent under test, and returns the directory.
pub fn package(formats: &str, version: &str) -> String {
    let (source, output, binary) = (env!("CARGO_MANIFEST_DIR"), format!("{DIR}/packages-{version}"), agent_binary());
    sh(&format!("make -C '{source}' package BINARY='{binary}' OUTPUT={output} FORMATS='{formats}' VERSION={version}"));
    output
}
