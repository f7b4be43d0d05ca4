//! Keeps in place what pods on this host need: forwarding, NAT and the CNI file, in that order.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::Instant;

use super::report::Report;
use super::stored::Installed;
use super::{cni, forwarding, masquerade};
use crate::base::ip::Family;
use crate::base::retry::RateLimiter;
use crate::base::store;
use crate::base::text::join;
use crate::config::{Config, NetworkConfig};
use crate::health::{Health, Severity};
use crate::netlink::FirewallMonitor;

pub const SUBJECT: &str = "the set-up for pods";
const NAT: &str = "NAT";
const RECHECK: Duration = Duration::from_secs(10);
/// Running nft is costly, and events normally tell of a change.
const NAT_RECHECK: Duration = Duration::from_secs(300);

struct Host {
    network: NetworkConfig,
    health: Rc<Health>,
    keeper: masquerade::Keeper,
    /// The table that was last found in place.
    nat_table: String,
    nat_due: Instant,
}

pub async fn run(
    config: Rc<Config>,
    network: NetworkConfig,
    health: Rc<Health>,
    mut reports: watch::Receiver<Option<Report>>,
) {
    record_installed(&config, &network, &health).await;
    if !network.hosts_pods {
        return health.clear(SUBJECT);
    }
    let mut firewall = network.masquerade.then(FirewallMonitor::open).and_then(Result::ok);
    let keeper = masquerade::Keeper::default();
    let mut host = Host { network, health: health.clone(), keeper, nat_table: String::new(), nat_due: Instant::now() };
    let mut limiter = RateLimiter::new(Duration::from_secs(1), 10);
    loop {
        let report = reports.borrow_and_update().clone().filter(|report| !report.pod_cidrs.is_empty());
        if let Some(report) = report {
            health.supervised(SUBJECT, host.provide(&report)).await;
        }
        tokio::select! {
            Ok(()) = reports.changed() => {}
            Some(()) = OptionFuture::from(firewall.as_mut().map(|firewall| firewall.touched(masquerade::TABLE))) => {
                limiter.wait().await;
                host.nat_due = Instant::now();
            }
            () = tokio::time::sleep(RECHECK) => {}
        }
    }
}

/// Also removes the table of an earlier run that had `--masquerade`.
async fn record_installed(config: &Config, network: &NetworkConfig, health: &Health) {
    let before: Installed = store::load(&config.state_dir).unwrap_or_default();
    let cni_file = network.cni_conf_dir.as_deref().and_then(|directory| std::path::absolute(cni::path(directory)).ok());
    let mut now = Installed { cni_file: cni_file.or(before.cni_file.clone()), masquerade: network.masquerade };
    if before.masquerade && !now.masquerade {
        let removed = masquerade::remove().await.map_err(|error| format!("cannot remove the NAT table: {error}"));
        match health.track(NAT, Severity::Warning, removed) {
            Some(true) => tracing::info!("removed the NAT table, as --masquerade is off"),
            Some(false) => {}
            None => now.masquerade = true,
        }
    }
    if now != before {
        health.track("the record of installed files", Severity::Warning, store::save(&config.state_dir, &now).await);
    }
}

impl Host {
    async fn provide(&mut self, report: &Report) {
        let switch_on = |cidr: &ipnet::IpNet| forwarding::switch_on(Family::of_net(*cidr), &report.advertised_links);
        self.health.track("forwarding", Severity::Fault, report.pod_cidrs.iter().try_for_each(switch_on));
        if self.network.masquerade {
            self.masquerade(report).await;
        }
        if let Some(directory) = &self.network.cni_conf_dir {
            let Some(mtu) = report.pod_mtu else { return };
            let (path, contents) = (cni::path(directory), cni::contents(&report.pod_cidrs, mtu));
            let written = if store::holds(&path, &contents) || !report.confirmed && path.exists() {
                Ok(false)
            } else {
                store::write(path.clone(), contents, store::PUBLIC).await
            };
            if self.health.track("the CNI file", Severity::Fault, written) == Some(true) {
                tracing::info!("wrote {} for {} with MTU {mtu}", path.display(), join(&report.pod_cidrs, " and "));
            }
        }
        self.health.clear(SUBJECT);
    }

    async fn masquerade(&mut self, report: &Report) {
        let wanted = masquerade::table(&report.pod_cidrs, &self.network.cluster_cidrs);
        let was_in_place = wanted == self.nat_table;
        if was_in_place && Instant::now() < self.nat_due {
            return;
        }
        let ensured = self
            .keeper
            .ensure(&wanted, report.confirmed)
            .await
            .map_err(|error| format!("cannot set up --masquerade: {error}"));
        let Some(written) = self.health.track(NAT, Severity::Fault, ensured) else { return };
        if written {
            let why = if was_in_place { "something else had changed it" } else { "--masquerade is on" };
            tracing::info!("wrote the nftables table inet {}: {why}", masquerade::TABLE);
            self.health.metrics.repairs.inc_by(was_in_place.into());
        }
        if report.confirmed || written {
            (self.nat_table, self.nat_due) = (wanted, Instant::now() + NAT_RECHECK);
        }
    }
}
