use proptest::prelude::*;

use super::*;
use crate::base::ip::Family;
use crate::base::testing::seeded;

pub fn parse(yaml: &str) -> Result<Config, String> {
    super::parse(yaml.as_bytes())
}

#[test]
fn every_spelling_of_a_list_reads_alike() {
    let clean = parse("clusterCIDR: 10.244.0.0/16,fd00::/56\nnodeLabels: a=1.10,b=no,c=\n").unwrap();
    for yaml in [
        "\u{feff}# ours\r\nclusterCIDR: 10.244.0.0/16, FD00:0::/56 # both\r\nnodeLabels: a=1.10, b=no, c=\r\n",
        "---\nclusterCIDR: [10.244.0.0/16, 'fd00::/56']\nnodeLabels:\n  a: 1.10\n  b: no\n  c:\nnodeIP:\n",
        r#"{"clusterCIDR": ["10.244.0.0/16", "fd00::/56"], "nodeLabels": ["a=1.10", "b=no", "c="]}"#,
    ] {
        assert_eq!(format!("{:?}", parse(yaml).unwrap()), format!("{clean:?}"), "{yaml}");
    }
    assert_eq!(clean.node.labels["a"], "1.10");
    assert!(!parse("mode: Standalone\nreregister: False\nregister: yes").unwrap().node.reregister);
    assert!(parse("# nothing set\n").unwrap().mode.is_none());
}

#[test]
fn mistakes_name_the_setting_and_the_remedy() {
    for (yaml, expected) in [
        ("mode: kubelet\nnodeIp: 192.0.2.1", "line 2: unknown key \"nodeIp\"; write it as nodeIP"),
        ("mode: worker", "line 1: mode: \"worker\" is not one of standalone, kubelet, routes-only"),
        ("nodeIP: 192.0.2.300", "line 1: nodeIP: \"192.0.2.300\" is not an address"),
        ("nodeIP: 127.0.0.1", "is loopback"),
        ("nodeIP: 192.0.2.1,192.0.2.2", "--node-ip (nodeIP): give at most one"),
        ("nodeIP: 192.0.2.1\nipFamily: ipv6", "--ip-family leaves out"),
        ("nodeName: a\nhostnameOverride: b", "line 2: hostnameOverride is set twice"),
        ("masquerade: maybe", "masquerade: value was not a boolean"),
        ("acceptForwarding: maybe", "\"maybe\" is not one of auto, true and false"),
        ("masquerade: true", "--masquerade (masquerade): needs --cluster-cidr"),
        ("acceptForwarding: true", "needs --cluster-cidr"),
        ("clusterCIDR: 10.244.0.0/16\nmasqueradeExcept: 10.0.0.0/8", "(masqueradeExcept): needs --masquerade"),
        ("mode: routes-only", "needs --cluster-cidr"),
        ("clusterCIDR: 0.0.0.0/0", "holds every address"),
        ("clusterCIDR: 10.244.0.0/15,10.245.0.0/16", "overlaps 10.245.0.0/16"),
        ("clusterCIDR: 10.244.0.0/16,10.9.0.0/16\npodCIDR: 10.244.1.0/24,10.9.0.0/24", "for each family"),
        ("podRanges: []", "the cluster's settings"),
        ("clusterCIDR: 10.244.0.0/16\npodCIDR: 10.9.0.0/24", "outside --cluster-cidr"),
        ("clusterCIDR: 10.0.0.0/8\npodCIDR: 10.96.0.0/24\nserviceCIDR: 10.96.0.0/12", "overlaps --service-cidr"),
        ("clusterCIDR: 10.244.0.0/16,fd00::/56\npodCIDR: 10.244.1.0/24", "for each family"),
        ("clusterCIDR: 10.244.0.0/16\npodCIDR: cloud", "aws, gce or file"),
        ("clusterCIDR: fd00::/56\nmtu: 1200", "at least 1280"),
        ("providerID: x://{uuid}", "a template over"),
        ("registerWithTaints: a=b:Never", "NoSchedule"),
        ("cloudProvider: vultr\ncloudNetwork: a", "hetzner or scaleway"),
        ("cloudProvider: file", "needs --metadata-file"),
        ("cloudProvider: aws\nmetadataURL: http://a/b", "http://HOST[:PORT]"),
        ("interface:\n  - !docker0\n  - eth0", "put quotes around"),
        ("interface: [eth*]\nsubnet: !10.0.0.0/8", "line 2"),
        ("interface: eth*, !eth1\nsubnet:\n  - !10.0.0.0/8\n", "line 3"),
    ] {
        let error = parse(yaml).unwrap_err();
        assert!(error.contains(expected), "{yaml}: {error}");
    }
}

#[test]
fn the_probe_interval_reads_as_people_write_it() {
    for (text, milliseconds) in [
        ("10s", Some(10_000)),
        ("10", Some(10_000)),
        ("1m30s", Some(90_000)),
        ("0.5s", Some(500)),
        ("0", Some(0)),
        ("0s", Some(0)),
        ("1ms", None),
        ("-1s", None),
        ("2h", None),
        ("soon", None),
    ] {
        let config = parse(&format!("clusterCIDR: 10.244.0.0/16\nprobeInterval: {text}"));
        assert_eq!(
            config.ok().map(|config| config.network.unwrap().probe_interval.as_millis()),
            milliseconds,
            "{text}"
        );
    }
}

#[test]
fn families_follow_what_was_stated() {
    use Family::{V4, V6};
    for (yaml, expected) in [
        ("", vec![]),
        ("clusterCIDR: fd00::/56,10.244.0.0/16", vec![V6, V4]),
        ("clusterCIDR: fd00::/56,fd01::/56,10.244.0.0/16,10.9.0.0/16", vec![V6, V4]),
        ("nodeIP: '::'", vec![V6]),
        ("nodeIP: 2001:db8::1\nclusterCIDR: 10.244.0.0/16,fd00::/56", vec![V6, V4]),
        ("ipFamily: IPv6\nclusterCIDR: 10.244.0.0/16", vec![V6]),
    ] {
        assert_eq!(parse(yaml).unwrap().addresses.families, expected, "{yaml}");
    }
}

#[test]
fn auto_routing_tunnels_on_clouds_only() {
    for (yaml, expected) in [
        ("", Routing::Auto),
        ("cloudProvider: aws", Routing::Vxlan),
        ("cloudProvider: aws\nrouting: off", Routing::Off),
        ("cloudProvider: file\nmetadataFile: f", Routing::Auto),
        ("cloudProvider: aws\nmode: routes-only", Routing::Direct),
    ] {
        assert_eq!(parse(&format!("clusterCIDR: 10.244.0.0/16\n{yaml}")).unwrap().network.unwrap().routing, expected);
    }
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn any_value_is_accepted_or_refused_by_name(
        key in prop::sample::select(&["nodeIP", "nodeLabels", "registerWithTaints", "subnet", "interface", "providerID"]),
        value in "[a-f0-9:./=!,{}*\\[\\]é -]{0,24}",
    ) {
        if let Err(error) = parse(&format!("{key}: '{value}'")) {
            prop_assert!(error.contains(key), "{error}");
        }
    }
}

#[test]
fn exceptions_from_nat_are_merged_before_they_are_counted() {
    let exceptions = |list: String| {
        let config = parse(&format!("clusterCIDR: 10.244.0.0/16\nmasquerade: true\nmasqueradeExcept: {list}"))?;
        Ok::<_, String>(crate::base::text::join(config.network.unwrap().masquerade_except, ","))
    };
    let hosts = |step: usize| {
        crate::base::text::join((0..512).map(|n| n * step).map(|n| format!("10.0.{}.{}/32", n / 256, n % 256)), ",")
    };
    assert_eq!(exceptions("10.1.0.0/16, FD00::/8, 10.0.0.0/8".into()).unwrap(), "10.0.0.0/8,fd00::/8");
    assert_eq!(exceptions(hosts(1)).unwrap(), "10.0.0.0/23");
    assert!(exceptions(hosts(2)).unwrap_err().contains("512 ranges are more than the limit of 256"));
}
