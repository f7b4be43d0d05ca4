use super::aws::item;
use super::*;
use lab::metadata::{Reply, Request, State};

/// An instance that demands tokens.
fn gate(request: &Request, state: &mut State) -> Option<Reply> {
    if request.path != "/latest/api/token" {
        return (!state.accepts(request.header("x-aliyun-ecs-metadata-token"))).then(|| Reply::status(403));
    }
    let lifetime = request.header("x-aliyun-ecs-metadata-token-ttl-seconds").and_then(|text| text.parse().ok());
    Some(match lifetime {
        Some(1..=21600) if request.method == "PUT" => Reply(200, state.issue_token()),
        _ => Reply::status(400),
    })
}

pub fn cloud(ip: &str) -> Cloud {
    let items = [
        ("instance-id", "i-bp1aaaabbbb"),
        ("instance/instance-type", "ecs.g7.large"),
        ("region-id", "cn-hangzhou"),
        ("zone-id", "cn-hangzhou-i"),
        ("hostname", "iZbp1aaaabbbbZ"),
        ("private-ipv4", ip),
        ("eipv4", PUBLIC_IP),
        ("mac", "02:00:00:00:00:0a"),
        ("network/interfaces/macs/02:00:00:00:00:0a/ipv6s", "[2001:db8::a]"),
    ]
    .map(|(name, body)| (item(name), body.to_owned()));
    Cloud { provider: "alibaba", gate, items: items.into(), label_source: "ecs.g7.large" }
}

#[test]
fn gives_what_the_alibaba_controller_would() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let id = "cn-hangzhou.i-bp1aaaabbbb";
        let identity = Identity {
            name: id,
            provider_id: id,
            labels: labels("cn-hangzhou", "cn-hangzhou-i", "ecs.g7.large", json!({})),
            addresses: &format!("ExternalIP 203.0.113.7, InternalIP 192.0.2.10, Hostname {id}"),
        };
        assert_identity(&host, &mock.flags(), identity);

        let dual_stack = format!("{} --ip-family ipv4,ipv6", mock.flags());
        mock.remove(&item("eipv4"));
        let expected = format!("InternalIP 192.0.2.10, InternalIP 2001:db8::a, Hostname {id}");
        assert_eq!(listed(&report(&host, &dual_stack)["addresses"]), expected);
        mock.set(&item("mac"), "../../../user-data");
        assert!(refusal(&host, &dual_stack).contains("MAC"));
        assert_eq!(mock.count("user-data"), 0);
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
