//! Reads what `nft --json list table` prints; see libnftables-json(5). Pure.

use serde_json::{Value, json};

use super::iptables;
use super::rules::{
    Action, COMMENT, Chain, Field, Hook, MARKING_PRIORITY, Rule, Table, Test, Tool, Verdict, mark_test,
};
use crate::base::ip::Family;
use crate::firewall::peer_filter::ACCEPT_MARK;
use crate::nftables::script::nft_keyword;

/// Whether a listing has the elements of named sets, which `nft --terse` leaves out.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Full,
    Terse,
}

pub fn parse(listing: &str, detail: Detail) -> Option<Vec<Table>> {
    let listing: Value = serde_json::from_str(listing).ok()?;
    let objects = listing["nftables"].as_array()?;
    Some(objects.iter().filter_map(|object| table(object.get("table")?, objects, detail)).collect())
}

/// `None` for a table that sees no routed packets.
fn table(table: &Value, objects: &[Value], detail: Detail) -> Option<Table> {
    let family = Family::BOTH.into_iter().find(|family| table["family"] == nft_keyword(*family));
    let sees_ip = family.is_some() || table["family"] == "inet";
    let has_flag = |name: &str| items(&table["flags"]).iter().any(|flag| flag == name);
    if !sees_ip || has_flag("dormant") {
        return None;
    }
    let members = |kind: &'static str| {
        let all = objects.iter().filter_map(move |object| object.get(kind));
        all.filter(|member| member["family"] == table["family"] && member["table"] == table["name"])
    };
    let sets = Sets(members("set").chain(members("map")).filter(|_| detail == Detail::Full).collect());
    let mut read = Table {
        tool: Tool::Nft,
        family,
        name: text(&table["name"]),
        is_owned: has_flag("owner"),
        chains: Default::default(),
    };
    for chain in members("chain") {
        let hook = chain["hook"].as_str().and_then(Hook::named);
        let has_drop_policy = chain["policy"] == "drop";
        let precedes_mark = chain["prio"].as_i64().is_some_and(|priority| priority <= MARKING_PRIORITY);
        read.chains.insert(text(&chain["name"]), Chain { hook, has_drop_policy, precedes_mark, rules: Vec::new() });
    }
    for rule in members("rule") {
        if let Some(chain) = read.chains.get_mut(&text(&rule["chain"])) {
            chain.rules.extend(rules(rule, &sets));
        }
    }
    Some(read)
}

/// A table's named sets and maps.
struct Sets<'a>(Vec<&'a Value>);

impl Sets<'_> {
    fn elements<'a>(&'a self, value: &'a Value) -> &'a [Value] {
        let name = value.as_str().and_then(|text| text.strip_prefix('@'));
        let named = name.and_then(|name| self.0.iter().find(|set| set["name"] == name));
        items(named.map(|set| &set["elem"]).or(value.get("set")).unwrap_or(value))
    }
}

/// A verdict map becomes one rule for each of its entries.
fn rules(rule: &Value, sets: &Sets<'_>) -> Vec<Rule> {
    let id = rule["handle"].as_u64().unwrap_or_default();
    let is_ours = rule["comment"] == COMMENT;
    let mut tests = Vec::new();
    let mut rules = Vec::new();
    for statement in items(&rule["expr"]) {
        if let Some(action) = action(statement) {
            rules.push(Rule { tests, action, id, is_ours });
            break;
        } else if statement.get("notrack").is_some() || field(&statement["mangle"]["key"]) == Field::Mark {
            rules.push(Rule { tests: tests.clone(), action: Action::Tag, id, is_ours });
        } else if let Some(found) = statement.get("match") {
            tests.extend(comparison(&found["left"], &text(&found["op"]), sets.elements(&found["right"])));
        } else if let Some(map) = statement.get("vmap") {
            rules.extend(sets.elements(&map["data"]).iter().filter_map(|entry| {
                let tests = [tests.clone(), comparison(&map["key"], "==", sets.elements(&entry[0]))].concat();
                Some(Rule { tests, action: action(&entry[1])?, id, is_ours })
            }));
        } else if statement.get("xt").is_some_and(|xt| xt["name"] != "comment")
            || ["limit", "quota", "ct count", "meter"].iter().any(|kind| statement.get(kind).is_some())
        {
            tests.push(Test::UNKNOWN);
        }
    }
    rules
}

fn action(statement: &Value) -> Option<Action> {
    let (kind, detail) = statement.as_object()?.iter().next()?;
    Some(match kind.as_str() {
        "accept" | "queue" => Action::End(Verdict::Accepted),
        "drop" | "reject" => Action::End(Verdict::Dropped),
        "return" => Action::End(Verdict::Returned),
        "jump" => Action::Jump(text(&detail["target"])),
        "goto" => Action::Goto(text(&detail["target"])),
        "xt" if detail["type"] == "target" => iptables::target(&text(&detail["name"])),
        _ => return None,
    })
}

fn comparison(left: &Value, operator: &str, right: &[Value]) -> Vec<Test> {
    let is = |field, value: &str| Test { field, negated: false, values: vec![value.to_owned()] };
    // A match on a header's field also implies that header's protocol.
    let implied = left["payload"]["protocol"].as_str().and_then(|protocol| match protocol {
        "ip" => Some(is(Field::Family, "ipv4")),
        "ip6" => Some(is(Field::Family, "ipv6")),
        "tcp" | "udp" | "sctp" | "icmp" | "icmpv6" | "igmp" => Some(is(Field::Protocol, protocol)),
        _ => None,
    });
    let is_our_mark = *left == json!({"&": [{"meta": {"key": "mark"}}, ACCEPT_MARK]});
    let test = match operator {
        "==" if is_our_mark && right == [ACCEPT_MARK] => is(Field::Mark, &mark_test()),
        "==" | "in" | "!=" => {
            Test { field: field(left), negated: operator == "!=", values: right.iter().map(text).collect() }
        }
        _ => Test::UNKNOWN,
    };
    implied.into_iter().chain([test]).collect()
}

fn field(left: &Value) -> Field {
    let is_ip = ["ip", "ip6"].iter().any(|protocol| left["payload"]["protocol"] == *protocol);
    let key = [&left["payload"]["field"], &left["meta"]["key"], &left["ct"]["key"]].into_iter().find_map(Value::as_str);
    let is_icmp = ["icmp", "icmpv6"].iter().any(|protocol| left["payload"]["protocol"] == *protocol);
    match key {
        Some("type") if is_icmp => Field::IcmpType,
        Some("saddr") if is_ip => Field::Source,
        Some("daddr") if is_ip => Field::Destination,
        Some("protocol" | "nexthdr") if is_ip => Field::Protocol,
        Some("l4proto") => Field::Protocol,
        Some("nfproto") => Field::Family,
        Some("dport") => Field::Port,
        Some("iif" | "iifname") => Field::FromLink,
        Some("oif" | "oifname") => Field::ToLink,
        Some("state" | "status") => Field::State,
        Some("mark") => Field::Mark,
        None if left.get("&").is_some_and(|masked| field(&masked[0]) == Field::Mark) => Field::Mark,
        None if left["fib"]["result"] == "type" && items(&left["fib"]["flags"]) == ["daddr"] => Field::DestinationType,
        _ => Field::Unknown,
    }
}

/// nft prints a list of one as the bare item.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

fn text(value: &Value) -> String {
    if let Some(prefix) = value.get("prefix") {
        format!("{}/{}", text(&prefix["addr"]), prefix["len"])
    } else if let Some(range) = value.get("range") {
        format!("{}-{}", text(&range[0]), text(&range[1]))
    } else if let Some(element) = value.get("elem") {
        text(&element["val"])
    } else if let Some(string) = value.as_str() {
        string.to_owned()
    } else {
        value.to_string()
    }
}
