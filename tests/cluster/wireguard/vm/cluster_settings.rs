//! One edit of the cluster's settings takes all hosts from `off` to `require`, and one takes them back. The two
//! hosts are in different ranges of the cluster.

use crate::wireguard::vm::*;

#[test]
fn one_edit_each_way_loses_no_ping() {
    sealed_for(1200, || {
        let Rig { cluster, hosts: guests, .. } =
            &Rig::<2, _>::of_guests(Network::new(), |network, n| prepare(network.vm(n)));
        apply_manifests(cluster, &["settings"]);
        let members @ [n1, n2] =
            &[(0, 244), (1, 99)].map(|(n, range)| Member::start_in((TWO_RANGES, range), &guests[n], ""));
        members.iter().for_each(Member::start_pod);
        let capture = Capture::start();
        let go_to = |encrypt: &str, expected: Value| {
            cluster.share_settings(&format!("encrypt: {encrypt}"));
            members.iter().for_each(|member| member.agent.borrow().as_ref().unwrap().signal(Signal::SIGHUP));
            for node in ["n1", "n2"] {
                wait_eq(&format!("encrypt of {node}"), expected.clone(), || {
                    announcement(cluster, node)["encrypt"].take()
                });
            }
        };
        n1.without_loss(&[n2], || {
            go_to("require", json!("require"));
            assert_eq!(capture.secrets_during(|| n1.wait_to_reach(n2)), 0);
            wait("the guards", || members.iter().all(|member| member.vm.sh("nft list tables").contains("guard")));
            go_to("off", Value::Null);
            n1.wait_devices(n2, ["eth0"; 2]);
            n2.wait_devices(n1, ["eth0"; 2]);
        });
    })
}
