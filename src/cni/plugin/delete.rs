//! DEL and GC. Each may be repeated, and neither needs the service.

use std::io;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::call::Call;
use super::error::{Code, Error};
use super::{bridge, open_host};
use crate::cni::leases::{Attachment, Leases};
use crate::cni::socket::ask_service;
use crate::cni::stand_in;
use crate::netlink::Containers;

/// Short, since the service does the rest by itself later.
const SERVICE_DEADLINE: Duration = Duration::from_secs(5);

fn lease_failure(error: io::Error) -> Error {
    Error::during(&format!("free the pod's lease in {}", Leases::of_this_host().directory.display()))(error)
}

fn has_ports(leases: &Leases, attachment: &Attachment) -> Result<bool, Error> {
    Ok(leases.links_with_ports().map_err(lease_failure)?.contains(&attachment.link()))
}

pub async fn delete(call: &Call, attachment: &Attachment, namespace: Option<&Path>) -> Result<(), Error> {
    let (mut host, leases) = (open_host()?, Leases::of_this_host());
    let link = host.link_named(&attachment.link()).await.map_err(Error::during("look for the pod's link"))?;
    let is_ours = link.is_some() || has_ports(&leases, attachment)?;
    let is_on_bridge = !is_ours && !leases.held_by(attachment).map_err(lease_failure)?.is_empty();
    if is_on_bridge {
        bridge::detach(call, attachment, namespace).await?;
    } else if !is_ours {
        // Either a repeated DEL, or a pod of the bridge whose lease the service has freed.
        bridge::close_host_ports(call).await.ok();
    }
    detach(&mut host, attachment).await?;
    if is_on_bridge {
        // The service deletes the bridge if this was its last pod.
        ask_service(SERVICE_DEADLINE).await.ok();
    }
    Ok(())
}

/// Deletes the attachment's link, which takes its addresses and routes along, and frees its leases.
pub async fn detach(host: &mut Containers, attachment: &Attachment) -> Result<(), Error> {
    let (leases, failure) = (Leases::of_this_host(), Error::during("delete the pod's link"));
    if let Some(link) = host.link_named(&attachment.link()).await.map_err(failure)? {
        host.delete_link(link.index).await.map_err(failure)?;
    }
    bridge::withdraw(host, &leases.held_by(attachment).map_err(lease_failure)?).await?;
    // While a hostPort may still lead to an address, no other pod must get it. The service frees it when it can.
    if has_ports(&leases, attachment)? && ask_service(SERVICE_DEADLINE).await.is_err() {
        return Ok(());
    }
    leases.lock().and_then(|leases| leases.release_all(attachment)).map_err(lease_failure)
}

/// Detaches each routed pod that the runtime no longer knows. The service frees what is left of any other.
pub async fn collect_garbage(call: &Call) -> Result<(), Error> {
    let Some(listed) = call.config.get("cni.dev/valid-attachments") else {
        return Err(Code::InvalidConfig.with("GC needs the list cni.dev/valid-attachments"));
    };
    let valid = Option::<Vec<Attachment>>::deserialize(listed);
    let valid = valid.map_err(|error| Code::InvalidConfig.with(format!("cni.dev/valid-attachments: {error}")))?;
    let mut unknown = Leases::of_this_host().all().map_err(lease_failure)?;
    unknown.retain(|lease| lease.holder != stand_in::holder());
    unknown.retain(|lease| !valid.iter().flatten().any(|attachment| *attachment == lease.holder));

    let (mut host, mut outcome) = (open_host()?, Ok(()));
    for lease in unknown {
        // One failure must not keep the others from being freed.
        if host.link_named(&lease.holder.link()).await.is_ok_and(|link| link.is_some()) {
            outcome = outcome.and(detach(&mut host, &lease.holder).await);
        }
    }
    ask_service(SERVICE_DEADLINE).await.ok();
    outcome
}
