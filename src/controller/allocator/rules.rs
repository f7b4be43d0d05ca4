//! What the allocator goes by, apart from the Nodes.

use ipnet::IpNet;
use serde_json::Value;

use super::controller_manager;
use super::ledger::Ledger;
use crate::api::CLUSTER_SETTINGS;
use crate::config::PodRange;
use crate::controller::cluster::{Cluster, Error};
use crate::controller::settings::Settings;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub ranges: Vec<PodRange>,
    pub services: Vec<IpNet>,
    /// Why the ranges are the last good ones, and not those in the settings.
    pub refusal: Option<String>,
    /// While there are any, no Node gets a block.
    pub obstacles: Vec<String>,
}

impl Rules {
    /// Those that an earlier leader has left.
    pub fn stored(ledger: &Ledger) -> Rules {
        Rules { ranges: ledger.pod_ranges.clone(), services: ledger.service_cidrs.clone(), ..Rules::default() }
    }

    pub async fn read(cluster: &impl Cluster, last_good: &Rules) -> Result<Rules, Error> {
        let settings = Settings::read(cluster).await?;
        let rules = Rules::of_settings(&settings, last_good);
        if rules.ranges.is_empty() {
            return Ok(rules);
        }
        Ok(rules.with(&settings, cluster.service_ranges().await?, &cluster.controller_manager_pods().await?))
    }

    fn of_settings(settings: &Settings, last_good: &Rules) -> Rules {
        let in_force = if last_good.ranges.is_empty() { "no podRanges are" } else { "the last good podRanges stay" };
        let refused = |why: &str| Rules {
            ranges: last_good.ranges.clone(),
            services: last_good.services.clone(),
            refusal: Some(format!("{in_force} in force: {why}")),
            ..Rules::default()
        };
        match &settings.shared {
            Ok(Some(shared)) => Rules { ranges: shared.pod_ranges.clone(), ..Rules::default() },
            Ok(None) if last_good.ranges.is_empty() => Rules::default(),
            Ok(None) => refused(&format!("{CLUSTER_SETTINGS} was deleted; make it again")),
            Err(why) => refused(why),
        }
    }

    fn with(self, settings: &Settings, mut services: Vec<IpNet>, controller_managers: &[Value]) -> Rules {
        services.extend(&self.services);
        services.extend(settings.shared_ranges("serviceCIDR"));
        services.extend(settings.kubeadm_ranges("serviceCIDR"));
        let mut obstacles = controller_manager::obstacles(controller_managers, settings.kubeadm_config.as_deref());
        if services.is_empty() {
            obstacles.push("the Service range is unknown; give serviceCIDR in the cluster's settings".to_owned());
        }
        Rules { services: IpNet::aggregate(&services), obstacles, ..self }
    }

    pub fn allocates(&self) -> bool {
        !self.ranges.is_empty() && self.obstacles.is_empty()
    }

    pub fn describe_obstacles(&self) -> Option<String> {
        (!self.obstacles.is_empty()).then(|| format!("no Node gets a pod CIDR: {}", self.obstacles.join(". Also, ")))
    }
}
