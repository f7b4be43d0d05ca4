//! Parsers for single values. Each error says what was expected.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, TypedValueParser};
use ipnet::IpNet;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Taint;

use super::choices::{AcceptForwarding, CniConfDir};
use crate::api::is_loopback;
use crate::base::ip::{self, Family};
use crate::base::names;
use crate::base::text::excerpt;

type Parsed<T> = Result<T, String>;

/// The comma-separated items of one occurrence of a flag.
#[derive(Clone, Debug)]
pub struct List<T>(Vec<T>);

pub fn list<T>(item: fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<List<T>> + Clone {
    move |text| {
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(item).collect::<Parsed<_>>().map(List)
    }
}

pub fn flatten<T: Clone>(lists: &[List<T>]) -> Vec<T> {
    lists.iter().flat_map(|list| &list.0).cloned().collect()
}

fn expected(what: &str, text: &str) -> String {
    format!("{} is not {what}", excerpt(text))
}

pub fn node_name(text: &str) -> Parsed<String> {
    let name = text.trim().to_lowercase();
    if !names::is_dns_subdomain(&name) {
        return Err(expected("a Node name: use letters, digits, '-' and '.', at most 253", text));
    }
    Ok(name)
}

pub fn cni_conf_dir(path: PathBuf) -> CniConfDir {
    if path.as_os_str().eq_ignore_ascii_case("none") { CniConfDir::None } else { CniConfDir::At(path) }
}

pub fn accept_forwarding(text: &str) -> Parsed<AcceptForwarding> {
    match BoolishValueParser::new().parse_ref(&clap::Command::default(), None, text.as_ref()) {
        Ok(true) => Ok(AcceptForwarding::All),
        Ok(false) => Ok(AcceptForwarding::Off),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(AcceptForwarding::Marked),
        Err(_) => Err(expected("one of auto, true and false", text)),
    }
}

pub fn label_value(text: &str) -> Parsed<String> {
    let rule = "a label value: use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    if names::is_label_value(text) { Ok(text.to_owned()) } else { Err(expected(rule, text)) }
}

pub fn label_key(text: &str) -> Parsed<String> {
    let rule = "a key such as team or example.com/team";
    if names::is_label_key(text) { Ok(text.to_owned()) } else { Err(expected(rule, text)) }
}

pub fn label(text: &str) -> Parsed<(String, String)> {
    let (key, value) = text.split_once('=').ok_or_else(|| expected("KEY=VALUE", text))?;
    Ok((label_key(key.trim())?, label_value(value.trim())?))
}

pub fn taint(text: &str) -> Parsed<Taint> {
    let (pair, effect) = text
        .split_once(':')
        .map(|(pair, effect)| (pair, effect.trim()))
        .filter(|(_, effect)| ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(effect))
        .ok_or_else(|| expected("KEY[=VALUE] followed by :NoSchedule, :PreferNoSchedule or :NoExecute", text))?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint {
        key: label_key(key.trim())?,
        value: Some(label_value(value.trim())?).filter(|value| !value.is_empty()),
        effect: effect.to_owned(),
        time_added: None,
    })
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProviderId {
    None,
    Template(String),
}

pub fn provider_id(text: &str) -> Parsed<ProviderId> {
    let text = text.trim();
    let literal = ["{machineID}", "{systemUUID}", "{nodeName}"].iter().fold(text.to_owned(), |t, p| t.replace(p, "x"));
    if text == "none" {
        Ok(ProviderId::None)
    } else if literal.contains(['{', '}', '$']) {
        Err(expected("a template over {machineID}, {systemUUID} and {nodeName}", text))
    } else if text.is_empty() || text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        Err(expected("a providerID such as metal://rack-1/node-7, or none", text))
    } else {
        Ok(ProviderId::Template(text.to_owned()))
    }
}

pub fn address(text: &str) -> Parsed<IpAddr> {
    let address =
        ip::parse_address(text).ok_or_else(|| expected("an address such as 192.0.2.11 or 2001:db8::b", text))?;
    match ip::unfit_for_node(address) {
        Some(why) => Err(format!("{address} is {why}, so no Node can use it")),
        None => Ok(address),
    }
}

/// As for the kubelet, `0.0.0.0` and `::` name a family and leave the address open.
pub fn node_ip(text: &str) -> Parsed<IpAddr> {
    match ip::parse_address(text) {
        Some(any) if any.is_unspecified() => Ok(any),
        _ => address(text),
    }
}

pub fn family(text: &str) -> Parsed<Family> {
    Family::BOTH
        .into_iter()
        .find(|family| family.to_string().eq_ignore_ascii_case(text))
        .ok_or_else(|| expected("ipv4 or ipv6", text))
}

pub fn net(text: &str) -> Parsed<IpNet> {
    ip::parse_net(text).ok_or_else(|| expected("a range such as 10.244.0.0/16 or fd00:10:244::/56", text))
}

pub fn range(text: &str) -> Parsed<IpNet> {
    let range = net(text)?;
    if range.prefix_len() == 0 { Err(format!("{range} holds every address; give the real range")) } else { Ok(range) }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodCidr {
    Cloud,
    Range(IpNet),
}

pub fn pod_cidr(text: &str) -> Parsed<PodCidr> {
    if text == "cloud" { Ok(PodCidr::Cloud) } else { range(text).map(PodCidr::Range) }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter<T> {
    pub excludes: bool,
    pub pattern: T,
}

fn filter<T>(text: &str, pattern: impl Fn(&str) -> Parsed<T>) -> Parsed<Filter<T>> {
    let rest = text.strip_prefix('!');
    Ok(Filter { excludes: rest.is_some(), pattern: pattern(rest.unwrap_or(text).trim())? })
}

pub fn interface(text: &str) -> Parsed<Filter<glob::Pattern>> {
    filter(text, |glob| match glob.parse() {
        Ok(pattern) if !glob.is_empty() => Ok(pattern),
        _ => Err(expected("a name or a pattern such as eth*", glob)),
    })
}

pub fn subnet(text: &str) -> Parsed<Filter<IpNet>> {
    filter(text, net)
}

/// A bare number counts seconds.
pub fn probe_interval(text: &str) -> Parsed<Duration> {
    const ALLOWED: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
    let time = match text.trim().parse::<u64>() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => text.trim().parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    time.filter(|time| time.is_zero() || ALLOWED.contains(time))
        .ok_or_else(|| expected("a time from 100ms to 1h, such as 10s, or 0 for never", text))
}

pub fn listen_address(text: &str) -> Parsed<SocketAddr> {
    if let Some(port) = text.strip_prefix(':')
        && let Ok(port) = port.parse()
    {
        return Ok(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port));
    }
    text.parse().ok().ok_or_else(|| expected("an address and port such as 127.0.0.1:9107", text))
}

pub fn metadata_url(text: &str) -> Parsed<http::Uri> {
    let is_origin = |url: &http::Uri| {
        url.scheme_str() == Some("http") && url.path() == "/" && url.query().is_none() && !text.contains('@')
    };
    text.parse().ok().filter(is_origin).ok_or_else(|| expected("of the form http://HOST[:PORT]", text))
}

pub fn route_table(text: &str) -> Parsed<String> {
    let is_id = text.len() <= 63 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if is_id { Ok(text.to_owned()) } else { Err(expected("a route table's ID, such as rtb-0123456789abcdef0", text)) }
}

/// Requests carry credentials, so plain HTTP must not leave the host.
pub fn cloud_api_url(text: &str) -> Parsed<http::Uri> {
    let is_fit = |url: &http::Uri| {
        let is_private = url.scheme_str() == Some("https") || (url.scheme_str() == Some("http") && is_loopback(url));
        is_private && url.path() == "/" && url.query().is_none() && !text.contains('@')
    };
    let form = "it is not of the form https://HOST[:PORT], or http:// with a loopback address";
    text.parse().ok().filter(is_fit).ok_or_else(|| form.to_owned())
}
