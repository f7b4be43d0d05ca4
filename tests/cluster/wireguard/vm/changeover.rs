//! A live cluster goes to `require` and back. n1 and n2 share a link, and n3 is behind the router.

use crate::wireguard::vm::*;

const VXLAN: [&str; 2] = ["kube-vxlan4", "kube-vxlan6"];

#[test]
fn off_prefer_require_and_back_loses_no_ping() {
    sealed_for(1200, || {
        let boot = |network: &Network, n| prepare(if n < 3 { network.vm(n) } else { network.far_vm(n) });
        let Rig { cluster, hosts: guests, .. } = &Rig::of_guests(Network::new(), boot);
        let members = guests.each_ref().map(|vm| Member::start(vm, ""));
        members.iter().for_each(Member::start_pod);
        let [n1, n2, n3] = &members;
        let capture = Capture::start();
        let set = |member: &Member, encrypt: &str| {
            member.restart(&format!("--encrypt {encrypt}"));
            wait("the agent to be ready", || member.fetch("readyz").ok());
        };
        let wait_all_encrypted = || {
            for (a, b) in [(n1, n2), (n1, n3), (n2, n3)] {
                a.wait_devices(b, ENCRYPTED);
                b.wait_devices(a, ENCRYPTED);
            }
        };
        let talk = || [n2, n3].into_iter().for_each(|other| n1.wait_to_reach(other));

        n1.without_loss(&[n2, n3], || {
            assert_ne!(capture.secrets_during(talk), 0, "the capture reads nothing even in plain");

            set(n2, "prefer");
            assert_mentions(&n2.row("routes", "n1")["unencrypted"].to_string(), &["--encrypt off"]);
            n2.wait_metric("unencrypted_peers{reason=\"off\"} 4");
            set(n1, "prefer");
            set(n3, "prefer");
            wait_all_encrypted();
            assert_eq!(capture.secrets_during(talk), 0);
            n1.wait_metric("peers{state=\"encrypted\"} 4");
            n1.wait_metric("wireguard_peers{endpoint=\"internal\"} 2");
            old_pods_complete_a_large_transfer(n1, n3);

            let leaks = capture.secrets_during(|| {
                [n3, n1, n2].into_iter().for_each(|member| set(member, "require"));
                wait_eq("the probe of n3", json!(["encrypted", "ok", "198.51.100.13:51873", 1420]), || {
                    let probed = n1.row("probe", "n3");
                    json!([probed["path"], probed["state"], probed["endpoint"], probed["mtu"]])
                });
                assert_eq!(status(cluster, "n3")["encryption"], "require");

                n1.end(Signal::SIGKILL);
                set(n1, "require");
                assert!(!n1.log().contains("kube-wg") && !n1.log().contains("nftables"), "{}", n1.log());
                [n1, n2, n3].into_iter().for_each(|member| set(member, "prefer"));
            });
            assert_eq!(leaks, 0);

            // Ready means that the device has gone.
            set(n1, "off");
            n2.wait_devices(n1, ["eth0"; 2]);
            n3.wait_devices(n1, VXLAN);
            set(n3, "off");
            set(n2, "off");
        });
        for Member { vm, .. } in &members {
            assert!(!vm.run("ip link show kube-wg").ok() && !vm.sh("nft list tables").contains("guard"));
            wait_eq("rp_filter", "1\n", || {
                vm.sh("cd /proc/sys/net/ipv4/conf; cat all/rp_filter eth0/rp_filter | sort -u")
            });
            assert_eq!(announcement(cluster, &vm.name)["wireguard"], Value::Null);
        }
    })
}

/// Their MTU is 1430, and the device's 1420.
fn old_pods_complete_a_large_transfer(from: &Member, to: &Member) {
    assert_eq!(from.vm.sh(&format!("{IN_POD} ip -json link show eth0")).parse::<Value>().unwrap()[0]["mtu"], 1430);
    let data = write("large", Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20)));
    let _echo = to.vm.start("echo", &format!("{IN_POD} socat -t 60 TCP6-LISTEN:7000,fork,ipv6only=0 EXEC:cat"));
    for address in to.pod() {
        let host = if address.contains(':') { format!("[{address}]") } else { address };
        from.vm.sh(&format!("{IN_POD} timeout 150 socat -t 60 - TCP:{host}:7000,retry=30 < {data} | cmp - {data}"));
    }
}
