use super::*;

const ID: &str = "00000000-0000-4000-8000-000000000001";

pub fn cloud(ip: &str) -> Cloud {
    let server = json!({
        "instance-v2-id": ID, "instanceid": "1001", "hostname": "vultr-1", "user-data": [], "vendor-data": [SECRET],
        "region": {"regioncode": "AMS", "countrycode": "NL"},
        "interfaces": [
            {
                "network-type": "public",
                "ipv4": {"address": PUBLIC_IP, "additional": []},
                "ipv6": {"address": "2001:db8:0:1:5400:03ff:fe00:0001", "prefix": "64"},
            },
            {"network-type": "private", "ipv4": {"address": ip, "gateway": ""}, "ipv6": {"network": "", "prefix": ""}},
        ],
    });
    let items = vec![("/v1.json".to_owned(), server.to_string())];
    Cloud { provider: "vultr", gate: |_, _| None, items, label_source: "AMS" }
}

#[test]
fn gives_what_the_vultr_controller_would() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let identity = Identity {
            name: "vultr-1",
            provider_id: &format!("vultr://{ID}"),
            labels: labels("ams", "", "", json!({})),
            addresses: "Hostname vultr-1, InternalIP 192.0.2.10, ExternalIP 203.0.113.7, \
                        ExternalIP 2001:db8:0:1:5400:3ff:fe00:1",
        };
        assert_identity(&host, &mock.flags(), identity);

        // The older ID would make a providerID that the controller takes for a deleted server's.
        mock.replace("instance-v2-id", "other");
        assert!(refusal(&host, &mock.flags()).contains("instance-v2-id"));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
