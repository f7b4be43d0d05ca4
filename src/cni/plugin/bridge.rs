//! Pods that flannel or an earlier release started on the bridge, and that still run.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;

use super::call::Call;
use super::error::{Code, Error};
use super::namespace::Namespace;
use crate::base::device::POD_BRIDGE;
use crate::base::{child, sysctl};
use crate::cni::leases::Attachment;
use crate::netlink::Containers;

const PORTMAP_DEADLINE: Duration = Duration::from_secs(60);
const REPLY_LIMIT: u64 = 64 << 10;

/// Those pods take the whole pod CIDR for on-link, so the host must answer them in a routed pod's place.
pub async fn announce(host: &mut Containers, addresses: &[IpAddr]) -> Result<(), Error> {
    let failure = Error::during("make the pod known on the bridge");
    let Some(bridge) = host.link_named(POD_BRIDGE).await.map_err(failure)? else { return Ok(()) };
    for address in addresses {
        let family = if address.is_ipv4() { "ipv4" } else { "ipv6" };
        // The service may delete the bridge at any moment, and the pod works without these.
        sysctl::write(&format!("net/{family}/neigh/{POD_BRIDGE}/proxy_delay"), "0", "").ok();
        if address.is_ipv6() {
            // The bridge's own setting would not cover unicast solicitations.
            sysctl::raise("net/ipv6/conf/all/proxy_ndp", 1, "").ok();
        }
        match host.add_proxy_neighbour(bridge.index, *address).await {
            Err(error) if error.is(nix::errno::Errno::ENODEV) => {}
            outcome => outcome.map_err(failure)?,
        }
    }
    Ok(())
}

pub async fn withdraw(host: &mut Containers, addresses: &[IpAddr]) -> Result<(), Error> {
    let failure = Error::during("withdraw the pod from the bridge");
    let Some(bridge) = host.link_named(POD_BRIDGE).await.map_err(failure)? else { return Ok(()) };
    for address in addresses {
        host.delete_proxy_neighbour(bridge.index, *address).await.map_err(failure)?;
    }
    Ok(())
}

/// Does what a DEL with the pod's own CNI file would, but for freeing its lease.
pub async fn detach(call: &Call, attachment: &Attachment, namespace: Option<&Path>) -> Result<(), Error> {
    close_host_ports(call).await?;
    let Some(mut pod) = namespace.and_then(|path| Namespace::open(path).ok()) else { return Ok(()) };
    let failure = Error::during("delete the pod's interface");
    match pod.kernel.link_named(&attachment.interface).await.map_err(failure)? {
        Some(link) => pod.kernel.delete_link(link.index).await.map_err(failure),
        None => Ok(()),
    }
}

/// Runs `portmap` with our own environment. Where it is no longer installed, the pod must stop all the same.
pub async fn close_host_ports(call: &Call) -> Result<(), Error> {
    if call.port_mappings().as_array().is_none_or(Vec::is_empty) {
        return Ok(());
    }
    let mut files = call.plugin_directories.iter().map(|directory| directory.join("portmap"));
    let Some(portmap) = files.find(|file| file.is_file()) else { return Ok(()) };
    let config = json!({
        "cniVersion": "0.3.1",
        "name": call.config["name"],
        "type": "portmap",
        "runtimeConfig": {"portMappings": call.port_mappings()},
    });
    let ended = child::output_for(Command::new(portmap), &config.to_string(), PORTMAP_DEADLINE, REPLY_LIMIT).await;
    let ended = ended.map_err(Error::during("run portmap"))?;
    if !ended.status.success() {
        let said = String::from_utf8_lossy(&ended.stdout);
        return Err(Code::Io.with(format!("portmap cannot close the pod's hostPorts: {}", said.trim())));
    }
    Ok(())
}
