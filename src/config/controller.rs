//! The controller's own settings. It has a file of its own, since it shares its hosts with an agent.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use http::Uri;

use super::choices::LogLevel;
use super::file::{self, Keys};
use super::place::pod_kubeconfig;
use super::settings::Settings;
use super::validate::invalid;
use super::values::flatten;
use crate::base::pod;
use crate::cloud::{self, Provider};

pub const DEFAULT_FILE: &str = "/etc/kube-node-agent/controller.yaml";
const DEFAULT_KUBECONFIG: &str = "/etc/kube-node-agent/controller.conf";
/// No agent takes these.
pub const OWN_KEYS: [&str; 4] = ["cloudRoutes", "routeTables", "cloudAPIURL", "deleteGoneNodes"];
const SHARED_KEYS: [&str; 6] =
    ["kubeconfig", "metricsAddress", "logLevel", "cloudProvider", "cloudRegion", "metadataURL"];
/// The quota of route tables in a VPC.
const MAX_ROUTE_TABLES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct ControllerConfig {
    kubeconfig: Option<PathBuf>,
    pub metrics_address: Option<SocketAddr>,
    pub log_level: Option<LogLevel>,
    pub cloud: Option<CloudControl>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudControl {
    pub region: Option<String>,
    pub api_url: Option<Uri>,
    pub metadata_url: Option<Uri>,
    /// Empty without `--cloud-routes`.
    pub route_tables: BTreeSet<String>,
    pub deletes_gone_nodes: bool,
}

impl ControllerConfig {
    /// Blocks.
    pub fn load(file: Option<&Path>, flags: &ArgMatches) -> Result<ControllerConfig, String> {
        let (settings, named) = file::load(file, DEFAULT_FILE, flags)?;
        ControllerConfig::new(settings, &named, cloud::detect)
    }

    /// For a controller that is to run on another machine, where `auto` may find a cloud.
    pub fn of_keys(keys: &Keys) -> Result<ControllerConfig, String> {
        let mut settings = Settings::default();
        file::apply(&mut settings, keys)?;
        ControllerConfig::new(settings, &keys.keys().cloned().collect(), || Some(Provider::Aws))
    }

    fn new(
        settings: Settings,
        named: &BTreeSet<String>,
        detect: fn() -> Option<Provider>,
    ) -> Result<ControllerConfig, String> {
        let is_taken = |key: &&String| OWN_KEYS.iter().chain(&SHARED_KEYS).any(|taken| taken == key);
        if let Some(key) = named.iter().find(|key| !is_taken(key)) {
            return Err(format!(
                "the controller does not take {key}; give it to the agents, or in the cluster's settings"
            ));
        }
        let provider = match settings.cloud_provider {
            Some(Provider::Auto) => detect().filter(|detected| *detected == Provider::Aws),
            stated => stated,
        };
        let cloud = match provider.unwrap_or_default() {
            Provider::Aws => Some(cloud_control(&settings)?),
            Provider::None => {
                if let Some(key) = OWN_KEYS.iter().find(|key| named.contains(**key)) {
                    return Err(format!("{key} needs --cloud-provider aws (cloudProvider)"));
                }
                None
            }
            other => return Err(invalid("cloud-provider", &format!("the controller knows only aws, not {other}"))),
        };
        let Settings { kubeconfig, metrics_address, log_level, .. } = settings;
        Ok(ControllerConfig { kubeconfig, metrics_address, log_level, cloud })
    }

    /// Blocks.
    pub fn kubeconfig(&self) -> Result<PathBuf, String> {
        match &self.kubeconfig {
            Some(stated) => Ok(stated.clone()),
            None if pod::is_in_pod() => pod_kubeconfig(),
            None => Ok(DEFAULT_KUBECONFIG.into()),
        }
    }
}

fn cloud_control(settings: &Settings) -> Result<CloudControl, String> {
    let mut route_tables = BTreeSet::from_iter(flatten(&settings.route_tables));
    match settings.cloud_routes {
        Some(true) if route_tables.is_empty() => {
            return Err(invalid("cloud-routes", "needs --route-tables, with the table of each subnet that has Nodes"));
        }
        None if !route_tables.is_empty() => return Err(invalid("route-tables", "needs --cloud-routes")),
        Some(false) => route_tables.clear(),
        _ => {}
    }
    if route_tables.len() > MAX_ROUTE_TABLES {
        return Err(invalid("route-tables", &format!("give at most {MAX_ROUTE_TABLES}")));
    }
    Ok(CloudControl {
        region: settings.cloud_region.clone(),
        api_url: settings.cloud_api_url.clone(),
        metadata_url: settings.metadata_url.clone(),
        route_tables,
        deletes_gone_nodes: settings.delete_gone_nodes.unwrap_or(false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{HostSettings, Place};

    fn parse(text: &str) -> Result<ControllerConfig, String> {
        ControllerConfig::of_keys(&file::keys_in(text.as_bytes())?)
    }

    #[test]
    fn nothing_is_asked_of_a_cloud_or_deleted_unless_the_settings_say_so() {
        assert_eq!(parse("").unwrap().cloud, None);
        assert_eq!(parse("cloudProvider: aws").unwrap().cloud, Some(CloudControl::default()));
        let routes = parse("cloudProvider: AWS\ncloudRoutes: true\nrouteTables: rtb-2, rtb-1,rtb-2").unwrap();
        assert_eq!(Vec::from_iter(routes.cloud.unwrap().route_tables), ["rtb-1", "rtb-2"]);
    }

    #[test]
    fn a_setting_that_would_do_nothing_or_harm_is_refused() {
        for (text, fact) in [
            ("mtu: 1400", "mtu"),
            ("deleteGoneNodes: true", "--cloud-provider aws"),
            ("cloudProvider: gce", "gce"),
            ("cloudProvider: aws\ncloudRoutes: true", "--route-tables"),
            ("cloudProvider: aws\nrouteTables: rtb-1", "--cloud-routes"),
            ("cloudProvider: aws\ncloudRoutes: true\nrouteTables: a&b", "a&b"),
            ("cloudProvider: aws\ncloudAPIURL: http://192.0.2.9", "https://"),
            ("cloudProvider: aws\ncloudAPIURL: https://user:secret@example.com", "https://"),
        ] {
            let why = parse(text).unwrap_err();
            assert!(why.contains(fact) && !why.contains("secret"), "{why}");
        }
        assert!(HostSettings::of_file(b"cloudRoutes: true", Place::BesideKubelet).unwrap_err().contains(DEFAULT_FILE));
    }
}
