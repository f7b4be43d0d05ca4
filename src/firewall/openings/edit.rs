//! Adds and removes our rules in others' tables, each with the program that the table was made by.

use std::fmt;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::plan::{self, Change, Edit, Opening};
use crate::base::ip::Family;
use crate::base::text::printable;
use crate::firewall::peer_filter::ACCEPT_MARK;
use crate::firewall::simulator::{COMMENT, FirewallReader, Tool, mark_test};
use crate::nftables::program;
use crate::nftables::script::nft_keyword;

const OUTPUT_BYTES: u64 = 64 << 10;

/// Returns a message that says what was done, or why it failed.
pub async fn apply(edit: &Edit) -> Result<String, String> {
    let (name, outcome) = match edit.table.tool {
        Tool::Iptables(name) => (name, with_iptables(name, edit).await),
        Tool::Nft => ("nft", program::output("nft", &["--json", &nft_command(edit).to_string()], OUTPUT_BYTES).await),
    };
    let (verb, done) = match edit.change {
        Change::Append | Change::InsertBefore(_) => ("add", "added"),
        Change::Move { .. } => ("move", "moved"),
        Change::Remove(_) => ("remove", "removed"),
    };
    let rule = format!("the rule that accepts {} in {}", edit.opening, edit.table.describe(&edit.chain));
    match outcome {
        Ok(_) => Ok(printable(&format!("{done} {rule}"))),
        Err(error) => Err(printable(&format!("cannot {verb} {rule}: {name} failed: {error}"))),
    }
}

/// Removes all of our rules, and returns a message for each.
pub async fn remove_openings(are_expected: bool) -> Vec<Result<String, String>> {
    let firewall = FirewallReader::for_editing().read().await;
    let mut lines = Vec::new();
    for edit in plan::edits(&firewall, &[]) {
        lines.push(apply(&edit).await);
    }
    if are_expected && let Some(gap) = firewall.gaps.first() {
        lines.push(Err(format!("rules of --accept-forwarding may be left: {gap}. Is /usr/sbin in PATH?")));
    }
    lines
}

/// A rule is deleted by its specification, since its line number may have changed. The names of tables and base chains
/// are iptables' own, so they are safe in the script.
async fn with_iptables(name: &str, edit: &Edit) -> Result<String, program::Error> {
    let test = match edit.opening {
        Opening::From(range) => format!("-s {range}"),
        Opening::To(range) => format!("-d {range}"),
        Opening::Marked => format!("-m mark --mark {}", mark_test()),
    };
    let (chain, rule) = (&edit.chain, format!("{test} -m comment --comment {COMMENT} -j ACCEPT"));
    let commands = match edit.change {
        Change::Append => format!("-A {chain} {rule}"),
        Change::InsertBefore(line) => format!("-I {chain} {line} {rule}"),
        Change::Move { before, .. } => format!("-D {chain} {rule}\n-I {chain} {before} {rule}"),
        Change::Remove(_) => format!("-D {chain} {rule}"),
    };
    let script = format!("*{}\n{commands}\nCOMMIT\n", edit.table.name);
    program::feed(&format!("{name}-restore"), &["--noflush", "--wait", "5"], &script, OUTPUT_BYTES).await
}

/// Uses nft's JSON input, so that another program's table or chain name cannot be read as a command.
fn nft_command(edit: &Edit) -> Value {
    let address = |field: &str, range: IpNet| {
        let left = json!({"payload": {"protocol": nft_keyword(Family::of_net(range)), "field": field}});
        (left, json!({"prefix": {"addr": range.addr(), "len": range.prefix_len()}}))
    };
    let (left, right) = match edit.opening {
        Opening::From(range) => address("saddr", range),
        Opening::To(range) => address("daddr", range),
        Opening::Marked => (json!({"&": [{"meta": {"key": "mark"}}, ACCEPT_MARK]}), json!(ACCEPT_MARK)),
    };
    let command = |verb: &str, handle: Option<u64>| {
        let mut rule = json!({"family": edit.table.nft_family(), "table": edit.table.name, "chain": edit.chain});
        if let Some(handle) = handle {
            rule["handle"] = json!(handle);
        }
        rule["expr"] = json!([{"match": {"op": "==", "left": left, "right": right}}, {"accept": null}]);
        rule["comment"] = json!(COMMENT);
        json!({verb: {"rule": rule}})
    };
    let commands = match edit.change {
        Change::Append => vec![command("add", None)],
        Change::InsertBefore(handle) => vec![command("insert", Some(handle))],
        Change::Move { from, before } => vec![command("insert", Some(before)), command("delete", Some(from))],
        Change::Remove(handle) => vec![command("delete", Some(handle))],
    };
    json!({"nftables": commands})
}

impl fmt::Display for Opening {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Opening::From(range) => write!(out, "traffic from {range}"),
            Opening::To(range) => write!(out, "traffic to {range}"),
            Opening::Marked => write!(out, "packets with the mark {ACCEPT_MARK:#x}"),
        }
    }
}
