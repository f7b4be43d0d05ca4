//! Manifests with gaps to fill. Pure.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::Value;

/// Each `@NAME@` stands for a value. JSON is YAML, so a value stays text whatever it holds.
pub fn fill(template: &str, value: impl Fn(&str) -> Value) -> String {
    let pieces = template.split('@').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 1 { value(piece).to_string() } else { piece.to_owned() }).collect()
}

/// Where the kubelet asks a pod on the host's network, which serves its metrics at `address`.
pub fn probe_address(address: Option<SocketAddr>) -> Result<SocketAddr, String> {
    match address.filter(|address| address.port() != 0) {
        Some(address) if address.ip().is_loopback() => Ok(address),
        Some(address) if address.ip().is_unspecified() => Ok((Ipv4Addr::LOCALHOST, address.port()).into()),
        _ => Err("--metrics-address must have a port, and an address that every host has, as 0.0.0.0 is".to_owned()),
    }
}
