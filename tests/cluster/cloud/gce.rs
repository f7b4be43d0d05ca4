use super::*;
use lab::metadata::{Reply, Request, State};

pub fn item(name: &str) -> String {
    format!("/computeMetadata/v1/{name}")
}

fn gate(request: &Request, _: &mut State) -> Option<Reply> {
    let direct = request.header("metadata-flavor") == Some("Google") && request.header("x-forwarded-for").is_none();
    (!direct).then(|| Reply::status(403))
}

pub fn cloud(ip: &str) -> Cloud {
    let interfaces = json!([
        {
            "ip": ip, "mtu": 1460, "ipAliases": ["10.244.7.0/24", "10.245.0.0/28"], "ipv6s": ["2001:db8:0:1:0:2:0:0"],
            "accessConfigs": [{"externalIp": PUBLIC_IP, "type": "ONE_TO_ONE_NAT"}],
        },
        {"ip": "192.0.2.3", "ipAliases": [], "accessConfigs": [{"externalIp": ""}]},
    ]);
    let items = [
        ("project/project-id", "demo-proj"),
        ("instance/name", "gce-1"),
        ("instance/hostname", "custom.example.com"),
        ("instance/zone", "projects/1234/zones/europe-west1-b"),
        ("instance/machine-type", "projects/1234/machineTypes/e2-medium"),
        ("instance/network-interfaces/?recursive=true", &interfaces.to_string()),
        ("instance/preempted", "FALSE"),
        ("instance/maintenance-event", "NONE"),
    ]
    .map(|(name, body)| (item(name), body.to_owned()));
    Cloud { provider: "gce", gate, items: items.into(), label_source: "e2-medium" }
}

#[test]
fn gives_what_the_gce_controller_would() {
    sealed(|| {
        let host = instance_host();
        let flags = Mock::start(&host, cloud("192.0.2.10")).flags();
        let (ipv4, ipv6) = (format!("InternalIP 192.0.2.10, ExternalIP {PUBLIC_IP}"), "InternalIP 2001:db8:0:1:0:2::");
        let identity = Identity {
            name: "gce-1",
            provider_id: "gce://demo-proj/europe-west1-b/gce-1",
            labels: labels("europe-west1", "europe-west1-b", "e2-medium", json!({})),
            addresses: &format!("{ipv4}, {ipv6}, Hostname gce-1"),
        };
        assert_identity(&host, &flags, identity);

        for (more, expected) in [
            ("--ip-family ipv6,ipv4", format!("{ipv6}, {ipv4}")),
            ("--cloud-secondary-addresses", format!("{ipv4}, InternalIP 192.0.2.3, {ipv6}")),
            // Upstream's filter goes by type, so an IPv4 node IP drops the IPv6 InternalIP.
            ("--node-ip 192.0.2.10", ipv4.clone()),
        ] {
            let addresses = listed(&report(&host, &format!("{flags} {more}"))["addresses"]);
            assert_eq!(addresses, format!("{expected}, Hostname gce-1"), "{more}");
        }
    });
}

#[test]
fn alias_ranges_become_pod_cidrs_only_where_they_fit() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let flags = format!("{} --pod-cidr cloud --cluster-cidr", mock.flags());
        let pod_cidrs = |ranges| node(&host, &format!("{flags} {ranges}"))["spec"]["podCIDRs"].take();
        assert_eq!(pod_cidrs("10.244.0.0/16"), json!(["10.244.7.0/24"]));
        assert_eq!(pod_cidrs("2001:db8::/56,10.244.0.0/16"), json!(["2001:db8:0:1:0:2::/112", "10.244.7.0/24"]));

        let assert_refused = |ranges, cause| {
            let output = host.run_agent(&format!("node -o json --mode kubelet --register {flags} {ranges}"));
            assert!(output.stderr.contains(cause) && !output.stdout.contains("podCIDR"), "{output:?}");
        };
        assert_refused("10.32.0.0/16", "--cluster-cidr");
        assert_refused("10.244.0.0/16 --service-cidr 10.244.7.128/25", "--service-cidr");
        mock.replace(r#""2001:db8:0:1:0:2:0:0""#, "");
        assert_refused("10.244.0.0/16,2001:db8::/56", "family");
    });
}

#[test]
fn a_vm_holds_the_first_address_of_its_ipv6_pod_cidr() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let own = "2001:db8:0:1:0:2::";
        n1.add_addresses("eth0", &[own]);
        let settings = format!(
            "--mode standalone --node-name n1 {} --pod-cidr cloud --cluster-cidr 10.244.0.0/16,2001:db8:0:1::/64 \
             --cni-conf-dir /etc/cni/net.d",
            Mock::start(n1, cloud(&n1.ip)).flags()
        );
        let agent = n1.start_agent(&format!("run {settings} --routing off"));
        wait_condition(cluster, "n1", "NetworkUnavailable", "False");
        assert_eq!(cluster.addresses("n1", "InternalIP"), [&n1.ip, own]);
        let pod = n1.cni_pod("p1");
        assert_eq!(pod.ip6, "2001:db8:0:1:0:2:0:2");
        wait_ping(&pod, own);
        wait_ping(n1, &pod.ip6);
        assert_eq!(agent.stop(), 0);

        // The tunnel then holds that address too, and must not pass for the uplink.
        for _ in 0..2 {
            n1.run_agent(&format!("run {settings} --once")).success();
            assert_mentions(&n1.sh("ip address show kube-vxlan6"), &[own, "mtu 1430"]);
        }
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
