use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{access, cni, network, rights};
use crate::api::Certificate;
use crate::base::text::join;
use crate::cni::plugins::{PLUGINS, Plugins};
use crate::config::tests::parse;
use crate::doctor::Status::{self, Fail, Pass, Skip};
use crate::doctor::cluster::{Login, LoginFile};
use crate::doctor::finding::Finding;
use crate::doctor::host::CniDirectory;
use crate::doctor::rights::needed;
use crate::snapshot::{Exit, Surroundings};

fn status(finding: Finding) -> Status {
    finding.named("any").status
}

fn login(user: &str) -> Login {
    Login {
        kubeconfig: PathBuf::new(),
        joining: false,
        file: Err(crate::api::CredentialsError::Unusable(String::new())),
        answer: Ok(Some(user.to_owned())),
    }
}

#[test]
fn a_renewal_that_fails_needs_rights_and_no_token() {
    let config = parse("mode: standalone\nbootstrapKubeconfig: /etc/join.conf").unwrap();
    let file =
        Ok(LoginFile { server: String::new(), destination: String::new(), certificate: None, obtained_by_us: true });
    let ours = Login { file, ..login("system:node:n1") };
    assert!(access::renewal(&ours, "issue").contains("bootstrap.yaml"));
    assert_eq!(access::renewal(&login("system:node:n1"), "issue"), "issue");
    let mut denied = needed(&config, "n1", ours.enrolment());
    denied.retain(|right| right.to_string().contains("certificatesigningrequests"));
    let finding = rights::permissions(&denied, &config, "n1", &ours, "issue");
    assert!(format!("{:?}", finding.named("any").remedy).contains("bootstrap.yaml"));
}

#[test]
fn a_certificate_fails_once_its_renewal_is_overdue() {
    const DAY: i64 = 86_400;
    let at = |second| Timestamp::from_second(second).unwrap();
    for (lifetime, age, expected) in [
        (1000, -1, Fail),
        (1000, 0, Pass),
        (1000, 900, Pass),
        (1000, 901, Fail),
        (1000, 1000, Fail),
        (365 * DAY, 357 * DAY, Pass),
        (365 * DAY, 359 * DAY, Fail),
    ] {
        let certificate = Certificate { user: "a".into(), not_before: at(0), not_after: at(lifetime) };
        assert_eq!(
            status(access::certificate(&certificate, at(age), "issue", "renew")),
            expected,
            "{age} of {lifetime}"
        );
    }
}

#[test]
fn each_mode_is_asked_only_for_what_it_uses() {
    let own = "get nodes/n1, list nodes/n1, watch nodes/n1, patch nodes/n1, patch nodes/n1/status";
    for (settings, expected) in [
        ("mode: routes-only\nclusterCIDR: 10.0.0.0/8", "list nodes, watch nodes".to_owned()),
        ("mode: kubelet\nclusterCIDR: 10.0.0.0/8\nrouting: off", format!("{own}, create events")),
        ("mode: kubelet\nclusterCIDR: 10.0.0.0/8", format!("{own}, create events, list nodes, watch nodes")),
        (
            "mode: standalone",
            format!("{own}, create nodes, create events, get leases/n1, create leases/n1, patch leases/n1"),
        ),
    ] {
        assert_eq!(join(needed(&parse(settings).unwrap(), "n1", login("a").enrolment()), ", "), expected, "{settings}");
    }
}

#[test]
fn an_identity_for_another_node_fails_whatever_the_reviews_say() {
    let config = parse("mode: kubelet").unwrap();
    for (user, expected) in
        [("system:node:n1", Pass), ("system:node:n2", Fail), ("kube-node-agent:n2", Fail), ("admin", Pass)]
    {
        assert_eq!(status(rights::permissions(&[], &config, "n1", &login(user), "issue")), expected, "{user}");
    }
}

#[test]
fn the_mtu_must_fit_the_uplink_and_be_the_one_in_use() {
    let exit = Exit { address: [192, 0, 2, 11].into(), link: "eth0".into(), vrf: None, mtu: 1500, room: 1450 };
    for (writes_cni, wanted, written, bridge_mtu, expected) in [
        (true, Some(1450), Some(1450), Some(1450), Pass),
        (true, Some(1451), None, None, Fail),
        (true, Some(1400), Some(1450), None, Fail),
        (true, Some(1450), None, Some(1400), Fail),
        (false, Some(1450), None, Some(1400), Pass),
        (false, Some(1450), None, Some(1500), Fail),
        (false, None, None, None, Skip),
    ] {
        let mut config = parse("clusterCIDR: 10.0.0.0/8").unwrap().network.unwrap();
        config.cni_conf_dir = writes_cni.then(PathBuf::new);
        let around = Surroundings { exits: vec![exit.clone()], pod_mtu: wanted, bridge_mtu, ..Default::default() };
        let found = status(network::mtu(&config, &around, written, Path::new("/c")));
        assert_eq!(found, expected, "{writes_cni} {wanted:?} {written:?} {bridge_mtu:?}");
    }
}

#[test]
fn only_a_network_file_that_sorts_first_shadows_ours() {
    for (name, expected) in [
        ("10-flannel.conflist", Fail),
        ("05-a.conf", Fail),
        ("00.json", Fail),
        ("10-flannel.conflist.disabled", Pass),
        ("10-kube-node-agent.conflist", Pass),
        ("87-podman.conflist", Pass),
    ] {
        let seen = CniDirectory { files: vec![name.into()], mtu: Some(1450), ..Default::default() };
        assert_eq!(status(cni::file(Path::new("/d"), &seen)), expected, "{name}");
    }
}

#[test]
fn under_crio_a_later_network_file_is_a_rival_too() {
    for (name, expected) in [("87-podman.conflist", Fail), ("10-kube-node-agent.conflist", Pass), ("99.bak", Pass)] {
        let seen =
            CniDirectory { files: vec![name.into()], mtu: Some(1450), runtime_falls_back: true, ..Default::default() };
        assert_eq!(status(cni::file(Path::new("/d"), &seen)), expected, "{name}");
    }
}

#[test]
fn plugins_are_linked_if_they_are_elsewhere_and_installed_if_not() {
    let all_in = |directory: &str| PLUGINS.map(|name| Path::new(directory).join(name)).to_vec();
    for (found, remedy) in [(all_in("/a"), ""), (all_in("/b"), "mkdir"), (all_in("/a")[1..].to_vec(), "apt-get")] {
        let check = cni::plugins(&Plugins { stated: vec!["/a".into()], found, ..Plugins::default() }).named("any");
        assert_eq!(check.remedy.split(' ').next(), Some(remedy), "{check:?}");
    }
}
