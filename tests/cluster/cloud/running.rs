//! Running agents whose metadata changes and fails under them.

use std::cell::Cell;

use super::*;

/// An agent with a host, a mock and a Node of its own.
pub struct Instance<'a> {
    pub cluster: &'a Cluster,
    pub host: Host,
    pub mock: Mock,
    pub agent: Process,
    flags: String,
    nudges: Cell<u8>,
}

impl<'a> Instance<'a> {
    pub fn start(cluster: &'a Cluster, host: Host, cloud: fn(&str) -> Cloud, flags: &str) -> Self {
        cluster.enroll(&host);
        host.add_nic("spare", &[]);
        let mock = Mock::start(&host, cloud(&host.ip));
        let flags =
            format!("run --mode standalone --log-level debug --node-name {} {} {flags}", host.name, mock.flags());
        let instance = Instance { cluster, agent: host.start_agent(&flags), host, mock, flags, nudges: Cell::new(0) };
        instance.wait_for_public_ip(PUBLIC_IP);
        instance
    }

    pub fn restart(&mut self) {
        assert_eq!(self.agent.stop(), 0);
        self.agent = self.host.start_agent(&self.flags);
    }

    pub fn node(&self) -> Value {
        self.cluster.node(&self.host.name)
    }

    /// A new address on the host makes the agent ask at once. Returns when it has.
    fn refresh(&self) {
        let before = self.mock.count("");
        self.nudges.set(self.nudges.get() + 1);
        self.host.sh(&format!("ip address add 198.19.{}.1/24 dev spare", self.nudges.get()));
        wait("a new request for metadata", || self.mock.count("") > before);
    }

    fn wait_for_public_ip(&self, ip: &str) {
        let what = format!("{}: ExternalIP {ip}", self.mock.provider);
        wait(&what, || self.cluster.addresses(&self.host.name, "ExternalIP").first().is_some_and(|first| first == ip));
    }

    /// Runs `body`, then moves the public address. That must be the first change to what the cloud decides.
    fn assert_node_untouched_by(&mut self, body: impl FnOnce(&mut Self)) {
        let from_cloud = |node: &Value| json!([node["spec"], node["metadata"]["labels"], node["status"]["addresses"]]);
        let revisions = self.cluster.record(&format!("/api/v1/nodes?fieldSelector=metadata.name={}", self.host.name));
        let before = from_cloud(&self.node());
        let old_ip = self.cluster.addresses(&self.host.name, "ExternalIP").remove(0);
        body(self);
        let new_ip = if old_ip == "203.0.113.8" { PUBLIC_IP } else { "203.0.113.8" };
        self.mock.replace(&old_ip, new_ip);
        // After a failure the agent asks again by itself.
        if self.mock.mend().is_none() {
            self.refresh();
        }
        let first_change = wait_for("the new public address", || {
            revisions.events().iter().map(|event| from_cloud(&event["object"])).find(|now| *now != before)
        });
        assert_eq!(first_change.to_string(), before.to_string().replace(&old_ip, new_ip), "{}", self.mock.provider);
    }
}

fn bad_replies_keep_the_last_good_answer(instance: &mut Instance) {
    for fault in [401, 404, 410, 429, 500].map(Fault::Status).into_iter().chain([Fault::Html, Fault::BadLabel]) {
        instance.assert_node_untouched_by(|instance| {
            let status = if let Fault::Status(code) = fault { format!(" {code} ") } else { String::new() };
            let warnings = || instance.agent.count_lines(&["WARN", &status]);
            let before = warnings();
            instance.mock.spoil(fault);
            instance.refresh();
            wait(&format!("a warning about {fault:?}"), || warnings() > before);
        });
    }
    assert!(!instance.agent.log().contains(SECRET));
}

fn a_hanging_service_does_not_hold_up_the_heartbeat(instance: &mut Instance) {
    instance.assert_node_untouched_by(|instance| {
        let renewal = || instance.cluster.lease(&instance.host.name)["spec"]["renewTime"].take();
        let before = instance.agent.complaints().len();
        instance.mock.spoil(Fault::Hang);
        instance.refresh();
        let last = renewal();
        wait("a heartbeat", || renewal() != last);
        wait("a warning", || instance.agent.complaints().len() > before);
        assert_eq!(instance.cluster.condition(&instance.host.name, "Ready")["status"], "True");
    });
}

fn the_last_good_answer_outlasts_a_restart(instance: &mut Instance) {
    instance.assert_node_untouched_by(|instance| {
        instance.mock.spoil(Fault::Status(500));
        instance.restart();
        instance.agent.wait_for_line(&["WARN", " 500 "]);
    });
}

fn an_expired_token_is_replaced(instance: &mut Instance) {
    let tokens = instance.mock.count("/token");
    instance.assert_node_untouched_by(|instance| instance.mock.state().token = None);
    assert_eq!(instance.mock.count("/token"), tokens + 1);
    assert_eq!(instance.agent.count_lines(&["WARN", " 40"]), 0);
}

fn a_slaac_address_outlasts_a_flap(cluster: &Cluster, host: Host) {
    host.sh("ip link set eth0 address 02:00:00:00:00:0a");
    let (ip, ip6) = (host.ip.clone(), host.ip6.clone());
    let mut openstack = Instance::start(cluster, host, openstack::cloud, "");
    assert_eq!(cluster.addresses(&openstack.host.name, "InternalIP"), [ip, ip6.clone()]);
    let vanish = format!("ip address del {ip6}/64 dev eth0");
    let return_tentative = format!(
        "echo 1 > /proc/sys/net/ipv6/conf/eth0/accept_dad; echo 600 > /proc/sys/net/ipv6/conf/eth0/dad_transmits
         ip address add {ip6}/64 dev eth0; ip address show dev eth0 tentative | grep {ip6}"
    );
    for change in [vanish, return_tentative] {
        openstack.assert_node_untouched_by(|openstack| drop(openstack.host.sh(&change)));
    }
}

fn the_order_of_aws_interfaces_does_not_matter(aws: &mut Instance) {
    assert_eq!(aws.cluster.addresses(&aws.host.name, "InternalIP"), [&aws.host.ip, "192.0.2.5", "192.0.2.3"]);
    aws.assert_node_untouched_by(|aws| {
        aws.mock.set(&aws::item("network/interfaces/macs/"), "02:00:00:00:00:0b/\n02:00:00:00:00:0a/");
    });
}

fn the_order_of_azure_interfaces_does_not_matter(azure: &mut Instance) {
    azure.assert_node_untouched_by(|azure| {
        let mut document: Value = azure.mock.state().items[azure::INSTANCE].parse().unwrap();
        document["network"]["interface"].as_array_mut().unwrap().reverse();
        azure.mock.set(azure::INSTANCE, document);
    });
}

fn a_throttled_load_balancer_query_keeps_the_external_ip(azure: &mut Instance) {
    azure.assert_node_untouched_by(|azure| {
        azure.mock.spoil_only("loadbalancer", Fault::Status(429));
        let before = azure.mock.count("loadbalancer");
        azure.refresh();
        wait("the load balancer query", || azure.mock.count("loadbalancer") > before);
        azure.mock.mend();
    });
}

fn a_broken_file_keeps_the_last_good_answer(cluster: &Cluster, host: &Host) {
    cluster.enroll(host);
    let set = |zone: &str| write("metadata.yaml", format!("providerID: metal://1\nzone: {zone}\n"));
    let zone = || cluster.node(&host.name)["metadata"]["labels"]["topology.kubernetes.io/zone"].take();
    let agent = host.start_agent(&format!("run --mode standalone --cloud-provider file --metadata-file {}", set("a")));
    wait_eq("the zone", "a", zone);
    set("no label!");
    agent.wait_for_line(&["WARN", "metadata.yaml", "topology.kubernetes.io/zone"]);
    outlasts(REQUEST_RETRY, "the last good zone", || zone() == "a");
    set("b");
    wait_eq("the new zone", "b", zone);
}

#[test]
fn running_agents_outlast_bad_metadata_and_pass_on_notices() {
    sealed(|| {
        let Rig { network, cluster, .. } = &Rig::bare([]);
        let survivor = |n, cloud, flags| {
            let mut instance = Instance::start(cluster, network.host(n), cloud, flags);
            bad_replies_keep_the_last_good_answer(&mut instance);
            a_hanging_service_does_not_hold_up_the_heartbeat(&mut instance);
            the_last_good_answer_outlasts_a_restart(&mut instance);
            instance
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut aws = survivor(1, aws::cloud as fn(&str) -> Cloud, "--cloud-secondary-addresses");
                an_expired_token_is_replaced(&mut aws);
                the_order_of_aws_interfaces_does_not_matter(&mut aws);
                assert_eq!(aws.mock.count("spot"), 0, "notices are opt-in");
            });
            scope.spawn(|| {
                let mut azure = survivor(2, azure::cloud, "");
                the_order_of_azure_interfaces_does_not_matter(&mut azure);
                a_throttled_load_balancer_query_keeps_the_external_ip(&mut azure);
            });
            scope.spawn(|| drop(survivor(3, gce::cloud, "")));
            scope.spawn(|| drop(survivor(4, openstack::cloud, "")));
            scope.spawn(|| drop(survivor(5, hetzner::cloud, "--cloud-network cluster")));
            scope.spawn(|| drop(survivor(6, digitalocean::cloud, "")));
            scope.spawn(|| a_broken_file_keeps_the_last_good_answer(cluster, &network.host(7)));
            scope.spawn(|| notices::aws_notices_are_reported(cluster, network.host(8)));
            scope.spawn(|| notices::gce_notices_cordon_and_only_our_cordon_is_lifted(cluster, network.host(9)));
            scope.spawn(|| notices::azure_events_count_only_for_this_vm(cluster, network.host(10)));
            scope.spawn(|| {
                for (n, cloud) in [(11, alibaba::cloud as fn(&str) -> Cloud), (12, linode::cloud)] {
                    an_expired_token_is_replaced(&mut Instance::start(cluster, network.host(n), cloud, ""));
                }
                a_slaac_address_outlasts_a_flap(cluster, network.host(13));
            });
        });
    });
}
