//! Tells a choice that only bridges an outage from one that is worth remembering. Pure.

use super::eligibility::unusable;
use super::host::Host;
use super::pick::{Pick, Rule};
use super::stored::StoredChoice;

/// While the cluster's interface has no address, the way to the API server falls to the default route, which may be
/// a public or NAT uplink. If that choice were remembered, it would hold the Node after the interface is back.
pub fn is_temporary_fallback(pick: &Pick, host: &Host, stored: &StoredChoice) -> bool {
    if !matches!(pick.rule, Rule::TowardServer | Rule::DefaultRoute) {
        return false;
    }
    let Some(before) = stored.of(pick.family()) else { return false };
    if before.interface == pick.interface {
        return false;
    }
    let still_works = host.find(before.address).is_some_and(|address| unusable(host, address).is_none());
    let may_return = before.is_virtual || host.links.values().any(|link| link.name == before.interface);
    let link = host.find(pick.address).map(|address| address.link);
    let has_default_route = host.default_routes.iter().any(|route| route.link == link);
    !still_works && may_return && has_default_route
}
