//! Firewalls for tests.

use std::rc::Rc;

use super::simulator::Firewall;
use crate::base::ip::Family;

/// `rules` are as `iptables -S` prints them, separated by semicolons.
pub fn firewall(family: Family, rules: &str) -> Firewall {
    let tables =
        super::simulator::iptables::parse(&format!("*filter\n{}", rules.replace("; ", "\n")), "iptables", family);
    Firewall { tables: tables.into_iter().map(Rc::new).collect(), ..Firewall::default() }
}
