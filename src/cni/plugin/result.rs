//! The result of an ADD, which chained plugins and the runtime read. Pure.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::call::{Call, Version};
use crate::base::ip::{self, Family};
use crate::base::prefix_map::{ALL_IPV4, ALL_IPV6};

#[derive(Clone, Copy)]
pub struct Assigned {
    pub address: IpNet,
    /// If there is one, the default route leads to it.
    pub gateway: Option<IpAddr>,
}

pub fn default_route(family: Family) -> IpNet {
    match family {
        Family::V4 => ALL_IPV4,
        Family::V6 => ALL_IPV6,
    }
}

/// The result of the plugins before ours, with these interfaces. The last of them has the addresses.
pub fn extend(call: &Call, added: Vec<Value>, assigned: &[Assigned]) -> Value {
    let mut result = call.config["prevResult"].as_object().cloned().unwrap_or_default();
    let earlier = |key: &str| result.get(key).and_then(Value::as_array).cloned().unwrap_or_default();
    let (mut interfaces, mut ips, mut routes) = (earlier("interfaces"), earlier("ips"), earlier("routes"));
    interfaces.extend(added);
    for Assigned { address, gateway } in assigned {
        let family = Family::of_net(*address);
        let mut entry = json!({"address": address, "interface": interfaces.len().saturating_sub(1)});
        if call.version < Version::V100 {
            entry["version"] = json!(if family == Family::V4 { "4" } else { "6" });
        }
        if let Some(gateway) = gateway {
            entry["gateway"] = json!(gateway);
            routes.push(json!({"dst": default_route(family), "gw": gateway}));
        }
        ips.push(entry);
    }
    for (key, list) in [("interfaces", interfaces), ("ips", ips), ("routes", routes)] {
        result.insert(key.to_owned(), list.into());
    }
    result.into()
}

/// The addresses that the result in a CHECK gives to the container's `interface`.
pub fn addresses_on(call: &Call, interface: &str) -> Vec<IpAddr> {
    let result = &call.config["prevResult"];
    let is_on_it = |entry: &&Value| {
        let holder =
            entry["interface"].as_u64().and_then(|index| result["interfaces"].get(usize::try_from(index).ok()?));
        holder.is_some_and(|holder| holder["name"] == interface && holder["sandbox"].is_string())
    };
    let entries = result["ips"].as_array().into_iter().flatten().filter(is_on_it);
    entries.filter_map(|entry| ip::parse_address(entry["address"].as_str()?.split('/').next()?)).collect()
}
