use std::path::PathBuf;

use jiff::Timestamp;

use super::{access, rights};
use crate::api::Certificate;
use crate::base::text::join;
use crate::config::tests::parse;
use crate::doctor::Status;
use crate::doctor::Status::{Fail, Pass};
use crate::doctor::cluster::{Login, LoginFile};
use crate::doctor::finding::Finding;
use crate::doctor::rights::needed;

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
    let mut denied = needed(&config, "n1", ours.credential_source());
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
        assert_eq!(
            join(needed(&parse(settings).unwrap(), "n1", login("a").credential_source()), ", "),
            expected,
            "{settings}"
        );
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
