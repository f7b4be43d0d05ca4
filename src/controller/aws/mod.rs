//! Amazon EC2's query API, version 2016-11-15.

mod credentials;
mod replies;
mod signature;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::{Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use ipnet::IpNet;
use jiff::Timestamp;
use kube::client::Body;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::timeout;

use self::credentials::{CredentialSource, Credentials};
use self::replies::Page;
use super::cloud::{Cloud, CloudError, Failure, Machine, Route, Write};
use crate::api;
use crate::base::text::{excerpt, join, root_cause};
use crate::cloud::AwsRole;
use crate::config::CloudControl;

const DEADLINE: Duration = Duration::from_secs(30);
const REPLY_LIMIT: usize = 32 << 20;
/// A filter takes up to 200 values, and fewer keep a reply small.
const IDS_PER_REQUEST: usize = 100;
const PAGE_LIMIT: usize = 200;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

type Parameters = Vec<(String, String)>;

pub struct Aws {
    region: String,
    url: Uri,
    client: kube::Client,
    credentials: CredentialSource,
}

fn default_url(region: &str) -> Result<Uri, String> {
    let is_region = region.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = format!("https://ec2.{region}.{domain}").parse().ok().filter(|_| is_region && !region.is_empty());
    url.ok_or_else(|| format!("{} is not a region such as eu-west-1; set --cloud-region", excerpt(region)))
}

/// A providerID is `aws:///ZONE/ID`, and the zone may be left out. A zone's name begins with its region's.
fn instance_id<'a>(provider_id: &'a str, region: &str) -> Option<&'a str> {
    let (zone, id) = provider_id.strip_prefix("aws://")?.rsplit_once('/')?;
    let (zone, digits) = (zone.trim_matches('/'), id.strip_prefix("i-")?);
    let is_here = zone.strip_prefix(region).is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()));
    let is_id = (1..=32).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_alphanumeric());
    (is_id && (is_here || zone.is_empty())).then_some(id)
}

impl Aws {
    pub async fn connect(settings: &CloudControl) -> Result<Aws, String> {
        let role = AwsRole::new(settings.metadata_url.clone());
        let from_variables = || ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(credentials::variable);
        let region = match settings.region.clone().or_else(from_variables) {
            Some(region) => region,
            None => {
                role.region().await.map_err(|error| format!("the region is unknown, so set --cloud-region: {error}"))?
            }
        };
        let usual_url = default_url(&region)?;
        let url = settings.api_url.clone().unwrap_or(usual_url);
        let client = api::client_for(url.clone()).map_err(|why| format!("cannot call {url}: {why}"))?;
        Ok(Aws { region, url, client, credentials: CredentialSource::find(role, credentials::variable)? })
    }

    async fn call(&self, action: &str, parameters: &Parameters) -> Result<String, CloudError> {
        let pairs =
            parameters.iter().map(|(name, value)| format!("&{name}={}", utf8_percent_encode(value, UNRESERVED)));
        let body = format!("Action={action}&Version=2016-11-15{}", String::from_iter(pairs));
        let credentials = self.credentials.get().await?;
        let unavailable = |why: String| {
            let message = format!("cannot reach {}: {why}; check the network and --cloud-region", self.url);
            CloudError::new(Failure::Unavailable, message)
        };
        let exchange = timeout(DEADLINE, self.exchange(&credentials, body)).await;
        let (status, reply) = exchange.unwrap_or_else(|_| Err("no answer in time".to_owned())).map_err(unavailable)?;
        if status == 200 {
            return Ok(reply);
        }
        let error = replies::error(action, status, &credentials.redact(&reply));
        if error.failure == Failure::Credentials {
            self.credentials.forget();
        }
        Err(error)
    }

    async fn exchange(&self, credentials: &Credentials, body: String) -> Result<(u16, String), String> {
        let host = self.url.authority().map_or("", |authority| authority.as_str());
        let scope = signature::Scope { region: &self.region, service: "ec2", time: Timestamp::now() };
        let mut request =
            Request::post("/").header(header::USER_AGENT, concat!("kube-node-agent/", env!("CARGO_PKG_VERSION")));
        for (name, value) in signature::headers(credentials, &scope, host, &body) {
            request = request.header(name, value);
        }
        let request = request.body(Body::from(body.into_bytes())).map_err(|error| error.to_string())?;
        let (head, body) = self.client.send(request).await.map_err(|error| root_cause(&error))?.into_parts();
        let bytes = Limited::new(body, REPLY_LIMIT).collect().await.map_err(|error| root_cause(&*error))?.to_bytes();
        Ok((head.status.as_u16(), String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// It asks by a filter, since one unknown ID would otherwise fail the whole request.
    async fn describe<T>(
        &self,
        action: &str,
        filter: &str,
        ids: &[&str],
        parse: fn(&str) -> Option<Page<T>>,
    ) -> Result<Vec<T>, CloudError> {
        let garbled = || CloudError::new(Failure::Unavailable, format!("the reply to {action} cannot be read"));
        let mut found = Vec::new();
        for ids in ids.chunks(IDS_PER_REQUEST) {
            let mut first = vec![pair("MaxResults", "100"), pair("Filter.1.Name", filter)];
            first.extend(ids.iter().zip(1..).map(|(id, number)| pair(&format!("Filter.1.Value.{number}"), id)));
            let mut next = Some(first.clone());
            for _ in 0..PAGE_LIMIT {
                let Some(parameters) = next.take() else { break };
                let page = parse(&self.call(action, &parameters).await?).ok_or_else(garbled)?;
                found.extend(page.items);
                next = page.next_token.map(|token| [first.clone(), vec![pair("NextToken", &token)]].concat());
            }
            if next.is_some() {
                return Err(garbled());
            }
        }
        Ok(found)
    }
}

fn pair(name: &str, value: &str) -> (String, String) {
    (name.to_owned(), value.to_owned())
}

fn route_parameters(table: &str, destination: IpNet, interface: Option<&str>) -> Parameters {
    let name = if destination.addr().is_ipv4() { "DestinationCidrBlock" } else { "DestinationIpv6CidrBlock" };
    let mut parameters = vec![pair("RouteTableId", table), pair(name, &destination.to_string())];
    // An instance can be named as the target only while it has a single interface.
    parameters.extend(interface.map(|id| pair("NetworkInterfaceId", id)));
    parameters
}

impl Cloud for Aws {
    fn machine_id<'a>(&self, provider_id: &'a str) -> Option<&'a str> {
        instance_id(provider_id, &self.region)
    }

    async fn machines(&self, ids: &[&str]) -> Result<BTreeMap<String, Machine>, CloudError> {
        Ok(self.describe("DescribeInstances", "instance-id", ids, replies::instances).await?.into_iter().collect())
    }

    async fn routes(&self, tables: &BTreeSet<String>) -> Result<Vec<Route>, CloudError> {
        let ids = Vec::from_iter(tables.iter().map(String::as_str));
        let found = self.describe("DescribeRouteTables", "route-table-id", &ids, replies::route_tables).await?;
        let mut found: BTreeMap<String, Vec<Route>> = found.into_iter().collect();
        let missing = join(tables.iter().filter(|id| !found.contains_key(*id)), ", ");
        if !missing.is_empty() {
            let message = format!("{} has no route table {missing}; check --route-tables and the account", self.region);
            return Err(CloudError::new(Failure::Refused, message));
        }
        Ok(tables.iter().filter_map(|id| found.remove(id)).flatten().collect())
    }

    async fn write(&self, write: &Write) -> Result<(), CloudError> {
        let (action, parameters) = match write {
            Write::StopSourceCheck { interface } => (
                "ModifyNetworkInterfaceAttribute",
                vec![pair("NetworkInterfaceId", interface), pair("SourceDestCheck.Value", "false")],
            ),
            Write::Create { table, destination, interface } => {
                ("CreateRoute", route_parameters(table, *destination, Some(interface)))
            }
            Write::Replace { table, destination, interface } => {
                ("ReplaceRoute", route_parameters(table, *destination, Some(interface)))
            }
            Write::Delete { table, destination } => ("DeleteRoute", route_parameters(table, *destination, None)),
        };
        replies::confirmation(action, &self.call(action, &parameters).await?)
    }
}

#[cfg(fuzzing)]
pub fn fuzz(reply: &str) {
    drop((replies::instances(reply), replies::route_tables(reply), replies::error("CreateRoute", 400, reply)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_url_is_the_regions() {
        for (region, expected) in [
            ("eu-west-1", Some("https://ec2.eu-west-1.amazonaws.com/")),
            ("cn-north-1", Some("https://ec2.cn-north-1.amazonaws.com.cn/")),
            ("bucket.s3", None),
            ("example.com/", None),
            ("", None),
        ] {
            assert_eq!(default_url(region).ok().map(|url| url.to_string()).as_deref(), expected);
        }
    }

    #[test]
    fn only_a_provider_id_of_this_region_names_a_machine() {
        for (provider_id, expected) in [
            ("aws:///us-east-1a/i-0a", Some("i-0a")),
            ("aws:///us-east-1-bos-1a/i-0a", Some("i-0a")),
            ("aws:////i-0a", Some("i-0a")),
            ("aws:///i-0a", Some("i-0a")),
            ("aws:///us-east-10a/i-0a", None),
            ("aws:///eu-west-1a/i-0a", None),
            ("aws:///us-east-1a/i-*", None),
            ("aws:///us-east-1a/0123/fargate-ip-192-0-2-1", None),
            ("kube-node-agent://i-0a", None),
        ] {
            assert_eq!(instance_id(provider_id, "us-east-1"), expected, "{provider_id}");
        }
    }
}
