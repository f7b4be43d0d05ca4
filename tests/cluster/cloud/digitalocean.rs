use super::*;

pub fn cloud(ip: &str) -> Cloud {
    let droplet = json!({
        "droplet_id": 1001, "hostname": "droplet-1", "region": "ams3", "user_data": SECRET,
        "interfaces": {
            "private": [{"ipv4": {"ip_address": ip}, "type": "private"}],
            "public": [{
                "ipv4": {"ip_address": PUBLIC_IP},
                "ipv6": {"ip_address": "2001:0DB8:0000:0001:0000:0000:0000:0002"},
                "anchor_ipv4": {"ip_address": "192.0.2.5"},
            }],
        },
        "reserved_ip": {"ipv4": {"active": true, "ip_address": "203.0.113.5"}},
    });
    let items = vec![("/metadata/v1.json".to_owned(), droplet.to_string())];
    Cloud { provider: "digitalocean", gate: |_, _| None, items, label_source: "ams3" }
}

#[test]
fn gives_what_the_digitalocean_controller_would() {
    sealed(|| {
        let host = instance_host();
        let identity = Identity {
            name: "droplet-1",
            provider_id: "digitalocean://1001",
            labels: labels("ams3", "", "", json!({})),
            addresses: "Hostname droplet-1, InternalIP 192.0.2.10, ExternalIP 203.0.113.7, ExternalIP 2001:db8:0:1::2",
        };
        assert_identity(&host, &Mock::start(&host, cloud("192.0.2.10")).flags(), identity);
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
