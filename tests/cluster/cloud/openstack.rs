use super::*;

const UUID: &str = "00000000-0000-4000-8000-000000000001";

pub fn cloud(ip: &str) -> Cloud {
    let server = json!({
        "uuid": UUID, "name": "Nova-1", "hostname": "nova-1.novalocal", "availability_zone": "Zone A",
        "admin_pass": SECRET, "meta": {"role": "worker"},
    });
    let network = json!({
        "links": [
            {"id": "tap-b", "type": "ovs", "ethernet_mac_address": "02:00:00:00:00:0b", "mtu": null},
            {"id": "tap-a", "type": "ovs", "ethernet_mac_address": "02:00:00:00:00:0a", "mtu": 1450},
        ],
        "networks": [
            {"id": "network0", "link": "tap-b", "type": "ipv4", "ip_address": "192.0.2.3", "netmask": "255.255.255.0"},
            {"id": "network1", "link": "tap-a", "type": "ipv4_dhcp"},
            {"id": "network2", "link": "tap-a", "type": "ipv6_slaac"},
        ],
        "services": [],
    });
    let items = [
        ("/openstack/latest/meta_data.json", &*server.to_string()),
        ("/openstack/latest/network_data.json", &network.to_string()),
        ("/latest/meta-data/instance-id", "i-00000001"),
        ("/latest/meta-data/instance-type", "m1.small"),
        ("/latest/meta-data/local-ipv4", ip),
        ("/latest/meta-data/public-ipv4", PUBLIC_IP),
    ]
    .map(|(path, body)| (path.to_owned(), body.to_owned()));
    // Zones and flavors may be any text here, so the value to spoil is the one that the providerID is made of.
    Cloud { provider: "openstack", gate: |_, _| None, items: items.into(), label_source: UUID }
}

fn assert_nova_identity(host: &Host, flags: &str) {
    let identity = Identity {
        name: "nova-1",
        provider_id: &format!("openstack:///{UUID}"),
        labels: labels("RegionOne", "Zone-A", "m1.small", json!({})),
        addresses: "InternalIP 192.0.2.10, InternalIP 2001:db8::a, ExternalIP 203.0.113.7, Hostname nova-1",
    };
    assert_identity(host, &format!("{flags} --cloud-region RegionOne"), identity);
}

/// The first port is configured by DHCP and SLAAC, and also holds a floating address.
fn server_host() -> Host {
    let host = instance_host();
    host.sh("ip link set eth0 address 02:00:00:00:00:0a; ip address add 192.0.2.5/32 dev eth0");
    host
}

#[test]
fn gives_what_the_openstack_controller_would() {
    sealed(|| {
        let host = server_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        assert_nova_identity(&host, &mock.flags());

        mock.replace(PUBLIC_IP, "");
        mock.replace("m1.small", "2 cores, 4 GB");
        mock.replace(r#""role":"worker""#, r#""hostname":"named""#);
        let report = report(&host, &format!("{} --cloud-secondary-addresses", mock.flags()));
        assert_eq!(report["labels"], labels("", "Zone-A", "", json!({})));
        let expected = "InternalIP 192.0.2.10, InternalIP 2001:db8::a, InternalIP 192.0.2.3, Hostname named";
        assert_eq!(listed(&report["addresses"]), expected);
    });
}

#[test]
fn a_config_drive_takes_the_place_of_the_service() {
    sealed(|| {
        let host = server_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let flags = format!("{} --config-drive {DIR}/drive", mock.flags());
        assert!(refusal(&host, &flags).contains("drive/openstack/latest/meta_data.json"));

        let mut ec2 = json!({});
        for (path, body) in cloud("192.0.2.10").items {
            match path.strip_prefix("/latest/meta-data/") {
                Some(key) => ec2[key] = body.into(),
                None => drop(write(&format!("drive{path}"), body)),
            }
        }
        write("drive/ec2/latest/meta-data.json", ec2.to_string());
        assert_nova_identity(&host, &flags);

        sh(&format!("rm -r {DIR}/drive/ec2"));
        let expected = "InternalIP 192.0.2.3, InternalIP 192.0.2.10, InternalIP 2001:db8::a, Hostname nova-1";
        assert_eq!(listed(&report(&host, &format!("{flags} --cloud-secondary-addresses"))["addresses"]), expected);
        assert_eq!(mock.count(""), 0);
    });
}

#[test]
fn an_ipv6_only_server_asks_at_a_link_local_address() {
    sealed(|| {
        let host = server_host();
        host.sh("ip -4 address flush dev eth0; ip address add fe80::1/64 dev lo nodad");
        let mock = Mock::start_at(&host, "[fe80::1%1]:0", cloud("fe80::f816:3eff:fe00:a"));
        let network = json!({
            "links": [{"id": 1, "ethernet_mac_address": "02:00:00:00:00:0a"}],
            "networks": [{"link": 1, "type": "ipv6_slaac"}],
        });
        mock.set("/openstack/latest/network_data.json", network);
        mock.replace(PUBLIC_IP, "");
        let flags = |zone| format!("--cloud-provider openstack --metadata-url '{}'", mock.url.replace("%1", zone));
        for zone in ["%25lo", "%lo", "%1"] {
            assert_eq!(listed(&report(&host, &flags(zone))["addresses"]), "InternalIP 2001:db8::a, Hostname nova-1");
        }
        assert!(mock.requests().iter().all(|request| request.header("host").unwrap().starts_with("[fe80::1]:")));
        assert!(refusal(&host, &flags("%25eth9")).contains(r#""eth9""#));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
