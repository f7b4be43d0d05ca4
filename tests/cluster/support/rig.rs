//! A network with a control plane and hosts.

use std::thread;

use lab::*;

use super::agents::join;
use super::traffic::pod_on;

/// Where the host nN is.
#[derive(Clone, Copy)]
pub enum Place {
    /// Beside the API server.
    Near(u8),
    /// Behind the router.
    Far(u8),
    /// On the subnet that has room for thousands of peers.
    Crowded(u8),
}

impl Place {
    fn host(self, network: &Network) -> Host {
        match self {
            Place::Near(n) => network.host(n),
            Place::Far(n) => network.far_host(n),
            Place::Crowded(n) => network.large_subnet_host(n),
        }
    }
}

/// Dropping a part ends it, so take a rig apart by reference: `let Rig { hosts: [n1], .. } = &Rig::new([Near(1)])`.
pub struct Rig<const N: usize, H = Host> {
    pub network: Network,
    pub cluster: Cluster,
    pub hosts: [H; N],
    /// One for each host, after [`Rig::with_pods`].
    pub pods: Vec<Pod>,
}

impl<const N: usize> Rig<N> {
    /// The hosts have credentials, and may list Nodes.
    pub fn new(places: [Place; N]) -> Self {
        Self::build(places, |network, hosts| cluster_for(network, &hosts.each_ref()))
    }

    /// The hosts have no credentials, and a node identity has only a kubelet's rights.
    pub fn bare(places: [Place; N]) -> Self {
        Self::build(places, |network, _| Cluster::start(network))
    }

    /// As [`Rig::bare`], with an API server that is the test's to start.
    pub fn stopped(places: [Place; N]) -> Self {
        Self::build(places, |network, _| Cluster::stopped(network))
    }

    fn build(places: [Place; N], cluster: impl FnOnce(&Network, &[Host; N]) -> Cluster) -> Self {
        let network = Network::new();
        let hosts = places.map(|place| place.host(&network));
        Rig { cluster: cluster(&network, &hosts), network, hosts, pods: Vec::new() }
    }

    /// Gives each host a hand-made pod, and has it forward packets.
    pub fn with_pods(mut self) -> Self {
        self.on_all("echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding");
        self.pods = self.hosts.iter().map(pod_on).collect();
        self
    }

    /// Gives the pods' links the MTU that the agent would, so that it has nothing to warn of.
    pub fn with_pod_mtu(self) -> Self {
        self.on_all("ip link set knap$(hostname | tr -d n) mtu 1430");
        self
    }

    /// Has each host filter reverse paths strictly.
    pub fn strict(self) -> Self {
        self.on_all(
            "echo 1 > /proc/sys/net/ipv4/conf/all/rp_filter
             nft 'table ip6 strict { chain in { type filter hook prerouting priority 0
                 ip6 saddr fd00::/8 icmpv6 type { echo-request, echo-reply } fib saddr . iif oif missing drop; }; }'",
        );
        self
    }

    #[track_caller]
    pub fn on_all(&self, script: &str) {
        self.hosts.iter().for_each(|host| drop(host.sh(script)));
    }

    /// Starts a standalone agent on each host.
    pub fn start(&self, ranges: &str, flags: [&str; N]) -> [Process; N] {
        std::array::from_fn(|index| join(&self.hosts[index], ranges, flags[index]))
    }
}

impl<const N: usize> Rig<N, Vm> {
    /// As [`Rig::new`], with guests. `boot` is given the numbers from 1, and runs while the control plane starts.
    pub fn of_guests(network: Network, boot: impl Fn(&Network, u8) -> Vm + Sync) -> Self {
        let (cluster, hosts) = thread::scope(|scope| {
            let (network, boot) = (&network, &boot);
            let booting: [_; N] = std::array::from_fn(|index| scope.spawn(move || boot(network, index as u8 + 1)));
            (cluster_for(network, &[]), booting.map(|thread| thread.join().unwrap()))
        });
        hosts.iter().for_each(|vm| drop(cluster.enroll_vm(vm)));
        Rig { network, cluster, hosts, pods: Vec::new() }
    }
}

impl<const N: usize, H> Rig<N, H> {
    /// A further host, with credentials.
    pub fn add(&self, place: Place) -> Host {
        let host = place.host(&self.network);
        self.cluster.enroll(&host);
        host
    }
}

/// A control plane that these hosts have credentials for, and whose Nodes they may list.
pub fn cluster_for(network: &Network, hosts: &[&Host]) -> Cluster {
    let cluster = Cluster::start(network);
    cluster.let_nodes_watch_nodes();
    hosts.iter().for_each(|host| drop(cluster.enroll(host)));
    cluster
}
