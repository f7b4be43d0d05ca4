//! Keeps the stand-in attached, and answering.

use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;

use super::profile::Profile;
use super::socket::StandIn;
use crate::base::ip;
use crate::cni::{boot, stand_in};
use crate::config::{Encrypt, NetworkConfig};
use crate::faults::{Findings, HostFault};
use crate::health::{Health, Severity};
use crate::network::Report;
use crate::peers::StandInOffer;

const SUBJECT: &str = "the stand-in pod";
const RECHECK: Duration = Duration::from_secs(30);
/// While the host is still being set up for pods.
const RETRY: Duration = Duration::from_secs(1);
/// Lets a pod that has taken the stand-in's address get its lease first.
const AFTER_LOSS: Duration = Duration::from_secs(1);
/// Kubernetes gives the Service `kubernetes` this port.
const SERVICE_PORT: u16 = 443;

#[derive(Clone, Default)]
pub enum Presence {
    #[default]
    Unknown,
    Absent(Absence),
    Attached(Rc<StandIn>),
}

/// Why a host has no stand-in.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Absence {
    #[error("this host has no stand-in pod, as the agent does not attach its pods")]
    OthersAttachPods,
    #[error("this host has no stand-in pod, as its pod CIDR cannot spare an address")]
    NoRoom,
    #[error("this host has no stand-in pod, as a NetworkPolicy engine cuts off pods that it does not know")]
    Isolated,
    #[error("this host has no stand-in pod until the service has set it up for pods")]
    NotSetUp,
    #[error("this host's stand-in pod would only show the effects of a fault that is already known")]
    HostHasFault,
    #[error("the stand-in pod needs the service, running with these settings")]
    NoService,
    #[error("{0}")]
    Failed(String),
}

impl Presence {
    pub fn profile(&self) -> Result<&Profile, Absence> {
        match self {
            Presence::Unknown => Err(Absence::NotSetUp),
            Presence::Absent(absence) => Err(absence.clone()),
            Presence::Attached(stand_in) => Ok(&stand_in.profile),
        }
    }

    /// What peers are told. `published` stays until the stand-in is known, so that a restart costs them nothing.
    pub fn offer(&self, published: Option<Box<StandInOffer>>) -> Option<Box<StandInOffer>> {
        match self {
            Presence::Unknown => published,
            Presence::Absent(_) => None,
            Presence::Attached(stand_in) => {
                let Profile { addresses, mtu, .. } = &stand_in.profile;
                Some(Box::new(StandInOffer { addresses: addresses.as_slice().into(), mtu: *mtu }))
            }
        }
    }
}

pub struct StandInInputs {
    pub report: watch::Receiver<Option<Report>>,
    pub findings: watch::Receiver<Option<Findings>>,
    pub server: watch::Receiver<Option<Vec<IpAddr>>>,
    pub server_port: watch::Receiver<Option<u16>>,
    /// Those of the Service `kubernetes`.
    pub service_addresses: watch::Receiver<Option<Vec<IpAddr>>>,
    /// Whether a NetworkPolicy engine has dropped its packets.
    pub is_isolated: watch::Receiver<bool>,
}

/// Returns when the host is to have none until the agent's next start.
pub async fn keep_stand_in(
    config: NetworkConfig,
    mut inputs: StandInInputs,
    health: Rc<Health>,
    output: watch::Sender<Presence>,
) {
    while config.cni_conf_dir.is_some() && !*inputs.is_isolated.borrow() {
        let before = output.borrow().clone();
        let presence = health.supervised(SUBJECT, attach(&config, &inputs, &before)).await.unwrap_or(before.clone());
        match presence.profile() {
            Err(Absence::Failed(why)) => health.raise(SUBJECT, Severity::Warning, why),
            _ => health.clear(SUBJECT),
        }
        let is_unknown = matches!(presence, Presence::Unknown);
        if presence.profile() != before.profile() || !is_same_socket(&presence, &before) {
            output.send_replace(presence.clone());
        }
        drop(before);
        tokio::select! {
            () = serve(&presence) => sleep(AFTER_LOSS).await,
            () = sleep(if is_unknown { RETRY } else { RECHECK }) => {}
            Ok(()) = inputs.report.changed() => {}
            Ok(()) = inputs.findings.changed() => {}
            Ok(()) = inputs.server.changed() => {}
            Ok(()) = inputs.service_addresses.changed() => {}
            Ok(()) = inputs.is_isolated.changed() => {}
        }
    }
    let absence = if config.cni_conf_dir.is_some() { Absence::Isolated } else { Absence::OthersAttachPods };
    output.send_replace(Presence::Absent(absence));
    health.track(SUBJECT, Severity::Warning, stand_in::remove().await);
}

fn is_same_socket(a: &Presence, b: &Presence) -> bool {
    match (a, b) {
        (Presence::Attached(a), Presence::Attached(b)) => Rc::ptr_eq(a, b),
        _ => true,
    }
}

/// Returns when the link has gone or is down.
async fn serve(presence: &Presence) {
    let Presence::Attached(stand_in) = presence else { return std::future::pending().await };
    let error = stand_in.serve().await;
    tracing::debug!("the stand-in pod has lost its link: {error}");
}

/// Absent while it is too early to tell.
async fn attach(config: &NetworkConfig, inputs: &StandInInputs, before: &Presence) -> Option<Presence> {
    let is_shadowed = inputs.findings.borrow().as_ref()?.all().any(|it| matches!(it, HostFault::CniFileShadowed(_)));
    let report = inputs.report.borrow().clone().filter(|report| report.synced.has_own_node())?;
    let failed = |why: String| Presence::Absent(Absence::Failed(why));
    // Another plugin could give the stand-in's address to a pod.
    if is_shadowed {
        return Some(stand_in::remove().await.map_or_else(failed, |_| Presence::Absent(Absence::OthersAttachPods)));
    }
    let mtu = report.pod_mtu.filter(|_| !report.pod_cidrs.is_empty() && boot::is_set_up())?;
    let attached = match stand_in::keep(&report.pod_cidrs, mtu, config.encrypt == Encrypt::Require).await {
        Ok(Some(attached)) => attached,
        Ok(None) => return Some(Presence::Absent(Absence::NoRoom)),
        Err(why) => return Some(failed(why)),
    };
    let profile = profile(config, &report, inputs, attached.addresses, mtu);
    if before.profile() == Ok(&profile) && !attached.is_new {
        return Some(before.clone());
    }
    Some(match StandIn::open(profile) {
        Ok(stand_in) => Presence::Attached(Rc::new(stand_in)),
        Err(error) => failed(format!(
            "cannot open a packet socket for the stand-in pod: {error}; the agent needs CAP_NET_RAW, and its unit \
             AF_PACKET in RestrictAddressFamilies"
        )),
    })
}

fn profile(
    config: &NetworkConfig,
    report: &Report,
    inputs: &StandInInputs,
    addresses: Vec<IpAddr>,
    mtu: u32,
) -> Profile {
    let at_port = |addresses: &watch::Receiver<Option<Vec<IpAddr>>>, port: Option<u16>| -> Vec<SocketAddr> {
        let addresses = addresses.borrow().clone().unwrap_or_default();
        addresses.into_iter().filter_map(|address| Some(SocketAddr::new(address, port?))).collect()
    };
    let room = report.surroundings.tightest_uplink.as_ref().map_or(mtu, |uplink| uplink.room);
    let own = report.local.addresses.iter().copied().map(IpNet::from);
    Profile {
        addresses,
        gateways: report.pod_cidrs.iter().filter_map(|cidr| Some(ip::gateway_of(*cidr)?.addr())).collect(),
        mtu: u16::try_from(mtu.min(room)).unwrap_or(u16::MAX),
        callers: config.cluster_cidrs.iter().copied().chain(own).collect(),
        server: at_port(&inputs.server, *inputs.server_port.borrow()),
        service: at_port(&inputs.service_addresses, Some(SERVICE_PORT)),
    }
}
