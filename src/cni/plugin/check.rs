//! CHECK: whether a pod is still as its ADD left it.

use std::net::IpAddr;
use std::path::Path;

use super::call::Call;
use super::error::{Code, Error};
use super::namespace::Namespace;
use super::result;
use crate::base::ip::Family;
use crate::cni::leases::{Attachment, Leases};
use crate::netlink::{Containers, Netlink};

pub async fn check(call: &Call, attachment: &Attachment, namespace: &Path) -> Result<(), Error> {
    let interface = &attachment.interface;
    let expected = result::addresses_on(call, interface);
    if expected.is_empty() {
        return Err(Code::InvalidConfig.with(format!("CHECK needs a prevResult with the addresses of {interface}")));
    }
    let (failure, broken) = (Error::during("examine the pod"), |what: String| Err(Code::CheckFailed.with(what)));
    let (mut host, mut pod) = (Containers::open().map_err(failure)?, Namespace::open(namespace)?);
    let Some(far) = pod.kernel.link_named(interface).await.map_err(failure)?.filter(|link| link.carrier) else {
        return broken(format!("the pod's interface {interface} is missing or down"));
    };
    let near = host.link_named(&attachment.link()).await.map_err(failure)?;
    let held = pod.kernel.addresses(far.index).await.map_err(failure)?;
    let leased = Leases::of_this_host().held_by(attachment).map_err(Error::during("read the pod's lease"))?;
    let mut routes = pod.inside(Netlink::open)?.map_err(failure)?;
    let default_routes = routes.routes(|route| route.is_default()).await.map_err(failure)?;

    for address in expected {
        let towards = host.link_towards(address).await.map_err(failure)?;
        if !held.contains(&address) {
            return broken(format!("the pod's interface {interface} has lost the address {address}"));
        } else if !leased.contains(&address) {
            return broken(format!("the pod has no lease for {address}"));
        } else if towards.is_none() || near.as_ref().is_some_and(|near| towards != Some(near.index)) {
            return broken(format!("the host's route to {address} does not lead to the pod"));
        } else if !default_routes.iter().any(|route| route.destination.contains(&address))
            && has_default_route(call, address)
        {
            return broken(format!("the pod has lost its default route for {address}"));
        }
    }
    Ok(())
}

/// A chained plugin may have moved the route, and then leaves it out of the result.
fn has_default_route(call: &Call, address: IpAddr) -> bool {
    let destination = result::default_route(Family::of(address)).to_string();
    call.config["prevResult"]["routes"].as_array().into_iter().flatten().any(|route| route["dst"] == destination)
}
