use super::*;
use lab::metadata::{Reply, Request, State};

const PRIMARY: &str = "network/interfaces/macs/02:00:00:00:00:0b";
const SECOND: &str = "network/interfaces/macs/02:00:00:00:00:0a";

pub fn item(name: &str) -> String {
    format!("/latest/meta-data/{name}")
}

/// IMDSv2 with tokens required.
fn gate(request: &Request, state: &mut State) -> Option<Reply> {
    if request.path != "/latest/api/token" {
        return (!state.accepts(request.header("x-aws-ec2-metadata-token"))).then(|| Reply::status(401));
    }
    let lifetime = request.header("x-aws-ec2-metadata-token-ttl-seconds").and_then(|text| text.parse().ok());
    Some(match lifetime {
        _ if request.header("x-forwarded-for").is_some() => Reply::status(403),
        Some(1..=21600) if request.method == "PUT" => Reply(200, state.issue_token()),
        _ => Reply::status(400),
    })
}

pub fn cloud(ip: &str) -> Cloud {
    let items = [
        ("instance-id", "i-0aaaabbbbccccdddd"),
        ("instance-type", "m6i.large"),
        ("placement/region", "eu-west-1"),
        ("placement/availability-zone", "eu-west-1b"),
        ("placement/availability-zone-id", "euw1-az2"),
        ("local-hostname", &format!("ip-{}.corp.example other.example", ip.replace('.', "-"))),
        ("public-ipv4", PUBLIC_IP),
        ("public-hostname", "ec2.example.com"),
        ("mac", "02:00:00:00:00:0b"),
        ("network/interfaces/macs/", "02:00:00:00:00:0a/\n02:00:00:00:00:0b/"),
        (&format!("{PRIMARY}/device-number"), "0"),
        (&format!("{PRIMARY}/local-ipv4s"), &format!("{ip}\n192.0.2.5")),
        (&format!("{PRIMARY}/ipv6s"), "2001:db8:0:0:0:0:0:a\n2001:db8::5"),
        (&format!("{PRIMARY}/ipv4-prefix"), "10.244.0.48/28\n10.244.0.32/28"),
        (&format!("{PRIMARY}/ipv6-prefix"), "fd00:244:0:1:2::/80"),
        (&format!("{SECOND}/device-number"), "1"),
        (&format!("{SECOND}/local-ipv4s"), "192.0.2.3"),
        ("events/maintenance/scheduled", "[]"),
        ("autoscaling/target-lifecycle-state", "InService"),
    ]
    .map(|(name, body)| (item(name), body.to_owned()));
    Cloud { provider: "aws", gate, items: items.into(), label_source: "m6i.large" }
}

#[test]
fn gives_what_the_aws_controller_would() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let flags = mock.flags();
        let name = "ip-192-0-2-10.eu-west-1.compute.internal";
        let rest = format!("ExternalIP {PUBLIC_IP}, InternalDNS {name}, Hostname {name}, ExternalDNS ec2.example.com");
        let identity = Identity {
            name,
            provider_id: "aws:///eu-west-1b/i-0aaaabbbbccccdddd",
            labels: labels("eu-west-1", "eu-west-1b", "m6i.large", json!({"topology.k8s.aws/zone-id": "euw1-az2"})),
            addresses: &format!("InternalIP 192.0.2.10, {rest}"),
        };
        assert_identity(&host, &flags, identity);
        assert_eq!(mock.count("api/token"), 2, "one token for each run");

        for (more, internal) in [
            ("--ip-family ipv6,ipv4", "2001:db8::a, InternalIP 192.0.2.10"),
            ("--cloud-secondary-addresses", "192.0.2.10, InternalIP 192.0.2.5, InternalIP 192.0.2.3"),
            ("--cloud-secondary-addresses --node-ip 192.0.2.10", "192.0.2.10"),
        ] {
            let addresses = listed(&report(&host, &format!("{flags} {more}"))["addresses"]);
            assert_eq!(addresses, format!("InternalIP {internal}, {rest}"), "{more}");
        }
        let unknown = host.run_agent(&format!("addresses {flags} --node-ip 192.0.2.99"));
        assert!(unknown.code == 1 && unknown.stderr.contains("192.0.2.99"), "{unknown:?}");

        let node = node(&host, &format!("{flags} --pod-cidr cloud --cluster-cidr 10.244.0.0/16,fd00:244::/56"));
        assert_eq!(node["spec"]["podCIDRs"], json!(["10.244.0.32/28", "fd00:244:0:1:2::/80"]));

        mock.remove(&item("public-ipv4"));
        mock.remove(&item("public-hostname"));
        let addresses = listed(&report(&host, &flags)["addresses"]);
        assert_eq!(addresses, format!("InternalIP 192.0.2.10, InternalDNS {name}, Hostname {name}"));
    });
}

#[test]
fn never_falls_back_to_imdsv1() {
    sealed(|| {
        let host = instance_host();
        for code in [403, 404, 405] {
            let mock = Mock::start(&host, Cloud { gate: |_, _| None, ..cloud("192.0.2.10") });
            mock.spoil_only("api/token", Fault::Status(code));
            assert!(refusal(&host, &mock.flags()).contains("/latest/api/token"));
            assert_eq!(mock.count("meta-data"), 0);
        }
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
