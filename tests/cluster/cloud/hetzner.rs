use super::*;

pub fn cloud(ip: &str) -> Cloud {
    let metadata = format!(
        "availability-zone: fsn1-dc8
hostname: hetzner-1
instance-id: 4711
local-ipv4: ''
network-config:
  config:
  - mac_address: 02:00:00:00:00:01
    name: eth0
    subnets:
    - ipv4: true
      type: dhcp
    - address: 2001:db8:0:1::1/64
      gateway: fe80::1
      ipv6: true
      type: static
    type: physical
  version: 1
public-ipv4: {PUBLIC_IP}
public-keys: []
region: eu-central
vendor_data: \"#cloud-config\\npassword: {SECRET}\"
"
    );
    let networks = format!(
        "- ip: 192.0.2.3\n  alias_ips: []\n  network_id: 11\n  network_name: storage\n\
         - ip: {ip}\n  alias_ips: [192.0.2.5]\n  network_id: 12\n  network_name: cluster\n"
    );
    let items = [("", metadata), ("/private-networks", networks)];
    let items = items.map(|(path, body)| (format!("/hetzner/v1/metadata{path}"), body));
    Cloud { provider: "hetzner", gate: |_, _| None, items: items.into(), label_source: "fsn1" }
}

#[test]
fn gives_what_the_hetzner_controller_would() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let flags = mock.flags();
        let public = "Hostname hetzner-1, ExternalIP 203.0.113.7";
        let identity = Identity {
            name: "hetzner-1",
            provider_id: "hcloud://4711",
            labels: labels("fsn1", "fsn1-dc14", "", json!({"instance.hetzner.cloud/provided-by": "cloud"})),
            addresses: public,
        };
        assert_identity(&host, &flags, identity);

        for (more, expected) in [
            ("--cloud-network cluster", "InternalIP 192.0.2.10"),
            ("--cloud-network 12 --ip-family ipv4,ipv6", "ExternalIP 2001:db8:0:1::1, InternalIP 192.0.2.10"),
        ] {
            let addresses = listed(&report(&host, &format!("{flags} {more}"))["addresses"]);
            assert_eq!(addresses, format!("{public}, {expected}"), "{more}");
        }
        assert!(refusal(&host, &format!("{flags} --cloud-network other")).contains("--cloud-network"));
        mock.set("/hetzner/v1/metadata/private-networks", "[]\n");
        assert!(refusal(&host, &format!("{flags} --cloud-network cluster")).contains("--cloud-network"));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
