//! ADD. The link comes first, so that whatever a killed ADD has made is found by its link's name, or is freed once that
//! link has gone with the pod.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use ipnet::IpNet;
use nix::errno::Errno;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::call::Call;
use super::error::{Code, Error};
use super::namespace::Namespace;
use super::result::{self, Assigned};
use super::{bridge, delete, open_host};
use crate::base::ip::{self, Family};
use crate::base::text::join;
use crate::cni::conf::Settings;
use crate::cni::host_ports::HostPort;
use crate::cni::leases::{Attachment, Leases, free_addresses};
use crate::cni::socket::ask_service;
use crate::cni::{link_settings, stand_in};
use crate::netlink::{self, Containers, Mac, Route, RouteKind, RouteQuery, VethEnd};

/// The kubelet gives a whole sandbox four minutes.
const SERVICE_DEADLINE: Duration = Duration::from_secs(60);
const KERNEL_DEADLINE: Duration = Duration::from_secs(20);

pub async fn add(call: &Call, attachment: &Attachment, namespace: &Path) -> Result<Value, Error> {
    let (settings, ports) = (call.settings()?, call.host_ports()?);
    let mut pod = Namespace::open(namespace)?;
    if !ports.is_empty() {
        // Only the service frees the lease of a pod with hostPorts, so without it each new try would take an address.
        open_host_ports().await?;
    }
    let mut host = open_host()?;
    let link = attachment.link();
    let (near, far) =
        (VethEnd { name: &link, mac: random_mac() }, VethEnd { name: &attachment.interface, mac: random_mac() });
    host.create_veth(&near, &far, Some(pod.descriptor()), settings.mtu).await.map_err(|error| {
        if error.is(Errno::EEXIST) {
            Code::InterfaceExists.with(format!("the container already has an interface {}; DEL it first", far.name))
        } else {
            Error::during("make a veth pair")(error)
        }
    })?;

    let mut job = Job { host: &mut host, pod: &mut pod, attachment, link: &link, settings: &settings, ports: &ports };
    match job.attach().await {
        Ok(assigned) => {
            let interface =
                |end: &VethEnd<'_>| json!({"name": end.name, "mac": join(end.mac.map(|it| format!("{it:02x}")), ":")});
            let mut inner = interface(&far);
            inner["sandbox"] = namespace.to_string_lossy().into();
            Ok(result::extend(call, vec![interface(&near), inner], &assigned))
        }
        Err(error) => {
            // The runtime sends a DEL after a failure, which tries this again.
            delete::detach(&mut host, attachment).await.ok();
            Err(error)
        }
    }
}

async fn open_host_ports() -> Result<(), Error> {
    let asked = ask_service(SERVICE_DEADLINE).await;
    asked.map_err(|why| Code::TryAgainLater.with(format!("cannot open the pod's hostPorts: {why}")))
}

/// Unicast, and locally administered.
fn random_mac() -> Mac {
    let mut mac: Mac = [0x02; 6];
    fastrand::fill(&mut mac[1..]);
    mac
}

/// An ADD whose veth pair exists.
struct Job<'a> {
    host: &'a mut Containers,
    pod: &'a mut Namespace,
    attachment: &'a Attachment,
    link: &'a str,
    settings: &'a Settings,
    ports: &'a [HostPort],
}

impl Job<'_> {
    async fn attach(&mut self) -> Result<Vec<Assigned>, Error> {
        let assigned = match self.reserve() {
            Err(error) if error.code == Code::RangeFull => {
                // The service frees the leases of pods that went without a DEL.
                ask_service(SERVICE_DEADLINE).await.ok();
                self.evict_stand_in().await?;
                self.reserve()?
            }
            outcome => outcome?,
        };
        self.set_sysctls()?;
        self.connect(&assigned).await.map_err(Error::during("connect the pod"))?;
        let addresses = Vec::from_iter(assigned.iter().map(|it| it.address.addr()));
        bridge::announce(self.host, &addresses).await?;
        if !self.ports.is_empty() {
            open_host_ports().await?;
        }
        Ok(assigned)
    }

    /// The ports are stored before the leases, so that the service never sees a lease without them.
    fn reserve(&self) -> Result<Vec<Assigned>, Error> {
        let leases = Leases::of_this_host();
        let task = format!("store the pod's lease in {}", leases.directory.display());
        let failure = Error::during(&task);
        let leases = leases.lock().map_err(failure)?;
        let held = leases.held_by(self.attachment).map_err(failure)?;
        leases.set_ports(self.link, self.ports).map_err(failure)?;
        let mut assigned = Vec::new();
        for (place, range) in self.settings.pod_cidrs.iter().copied().enumerate() {
            let address = match held.iter().copied().find(|address| range.contains(address)) {
                Some(address) => address,
                None => leases.reserve(self.attachment, range, place).map_err(failure)?.ok_or_else(|| full(range))?,
            };
            assigned.push(Assigned { address: address.into(), gateway: ip::gateway_of(range).map(|it| it.addr()) });
        }
        Ok(assigned)
    }

    /// The stand-in pod gives way to a real one.
    async fn evict_stand_in(&mut self) -> Result<(), Error> {
        let leases = Leases::of_this_host().all().map_err(Error::during("read the pods' leases"))?;
        let is_in_the_way = |range: &IpNet| {
            leases.iter().any(|lease| lease.holder == stand_in::holder() && range.contains(&lease.address))
                && free_addresses(*range, &leases) == 0
        };
        if self.settings.pod_cidrs.iter().any(is_in_the_way) {
            delete::detach(self.host, &stand_in::holder()).await?;
        }
        Ok(())
    }

    fn set_sysctls(&self) -> Result<(), Error> {
        let failure = Error::during("set the sysctls of the pod's link");
        let has_ipv6 = Family::V6.net_in(&self.settings.pod_cidrs).is_some();
        link_settings::set_up_near_end(self.link, has_ipv6, self.settings.src_valid_mark).map_err(failure)?;
        if has_ipv6 {
            self.pod.inside(|| link_settings::enable_ipv6(&self.attachment.interface))?.map_err(failure)?;
        }
        if !self.ports.is_empty() {
            // The host may call a hostPort at 127.0.0.1.
            link_settings::set("ipv4", self.link, "route_localnet", "1").map_err(failure)?;
        }
        Ok(())
    }

    /// Returns only when a packet would pass in either direction.
    async fn connect(&mut self, assigned: &[Assigned]) -> Result<(), netlink::Error> {
        let (host, pod) = (&mut *self.host, &mut self.pod.kernel);
        let (near, far) = (index_of(host, self.link).await?, index_of(pod, &self.attachment.interface).await?);
        host.set_up(near).await?;
        pod.set_up(far).await?;
        until(async || Ok(host.is_operational(near).await? && pod.is_operational(far).await?)).await?;
        for Assigned { address, gateway } in assigned.iter().copied() {
            let (family, address) = (Family::of_net(address), address.addr());
            match host.add_route(Route::to_pod(address, near)).await {
                // The service has added it. A route to another link is that of a pod whose lease was deleted.
                Err(error) if error.is(Errno::EEXIST) && host.link_towards(address).await? == Some(near) => {}
                outcome => outcome?,
            }
            let Some(gateway) = gateway else { continue };
            host.add_address(near, gateway).await?;
            pod.add_address(far, address).await?;
            let to_gateway = Route::to_pod(gateway, far);
            pod.add_route(to_gateway).await?;
            pod.add_route(Route { destination: result::default_route(family), gateway: Some(gateway), ..to_gateway })
                .await?;
            // The kernel puts IPv6 addresses to use in the background, in the order in which they were added.
            until(async || is_local(pod, address).await).await?;
        }
        Ok(())
    }
}

fn full(range: IpNet) -> Error {
    Code::RangeFull.with(format!(
        "this Node's pod CIDR {range} has no free address; lower the kubelet's maxPods, or give Nodes a wider range"
    ))
}

async fn index_of(kernel: &mut Containers, name: &str) -> Result<u32, netlink::Error> {
    Ok(kernel.link_named(name).await?.ok_or(std::io::Error::from(Errno::ENODEV))?.index)
}

async fn is_local(kernel: &mut Containers, address: IpAddr) -> Result<bool, netlink::Error> {
    Ok(kernel.look_up(RouteQuery::to(address)).await?.is_some_and(|found| found.route.kind == RouteKind::Local))
}

async fn until(mut holds: impl AsyncFnMut() -> Result<bool, netlink::Error>) -> Result<(), netlink::Error> {
    let started = Instant::now();
    while !holds().await? {
        if started.elapsed() > KERNEL_DEADLINE {
            return Err(std::io::Error::from(Errno::ETIMEDOUT).into());
        }
        sleep(started.elapsed() / 4).await;
    }
    Ok(())
}
