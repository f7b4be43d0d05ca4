use super::*;

const ID: &str = "00000000-0000-4000-8000-000000000001";
const NETWORK: &str = "00000000-0000-4000-8000-00000000000b";

/// Metadata has no address for a private network.
pub fn cloud(_: &str) -> Cloud {
    let public = json!({"address": PUBLIC_IP, "family": "inet", "provisioning_mode": "dhcp", "gateway": null});
    let server = json!({
        "id": ID, "name": "scw-1", "hostname": "scw-1", "commercial_type": "DEV1-M", "tags": [SECRET],
        "location": {"zone_id": "ams1", "node_id": "7"},
        "public_ip": public, "public_ips_v4": [public], "public_ips_v6": [{"address": "2001:db8::a"}],
        "private_ip": null, "ipv6": null,
        "private_nics": [
            {"private_network_id": "00000000-0000-4000-8000-00000000000a", "mac_address": "02:00:00:00:00:0a"},
            {"private_network_id": NETWORK, "mac_address": "02:00:00:00:00:0b"},
        ],
    });
    let items = vec![("/conf?format=json".to_owned(), server.to_string())];
    Cloud { provider: "scaleway", gate: |_, _| None, items, label_source: "DEV1-M" }
}

#[test]
fn gives_what_the_scaleway_controller_would() {
    sealed(|| {
        let host = instance_host();
        host.sh("ip link set eth0 address 02:00:00:00:00:0a; ip link set eth1 address 02:00:00:00:00:0b");
        let flags = Mock::start(&host, cloud("")).flags();
        let public = format!("Hostname scw-1, ExternalIP 203.0.113.7, ExternalDNS {ID}.pub.instances.scw.cloud");
        let identity = Identity {
            name: "scw-1",
            provider_id: &format!("scaleway://instance/nl-ams-1/{ID}"),
            labels: labels("nl-ams", "nl-ams-1", "DEV1-M", json!({})),
            addresses: &format!("{public}, InternalIP 192.0.2.10"),
        };
        assert_identity(&host, &flags, identity);

        let chosen = report(&host, &format!("{flags} --cloud-network {NETWORK}"));
        assert_eq!(listed(&chosen["addresses"]), format!("{public}, InternalIP 198.51.100.99"));
        assert!(refusal(&host, &format!("{flags} --cloud-network other")).contains("--cloud-network"));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
