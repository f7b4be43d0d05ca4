//! The plugin, called as the CNI specification describes.

use std::net::UdpSocket;

use lab::*;

use crate::support::*;

fn with_agent(scenario: impl FnOnce(&Host, &Host, Process, Value)) {
    sealed(|| {
        let Rig { network, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let agent = join_for_pods(n1, "");
        let mut config = n1.cni_config();
        config["cniVersion"] = json!("1.1.0");
        scenario(n1, &network.router, agent, config);
    })
}

fn with(config: &Value, key: &str, value: Value) -> Value {
    let mut config = config.clone();
    config[key] = value;
    config
}

fn with_host_port(config: &Value) -> Value {
    with(config, "runtimeConfig", json!({"portMappings": [host_port("udp", 8090)]}))
}

/// The error's code, or 0.
#[track_caller]
fn code(output: Output) -> u64 {
    if output.ok() {
        return 0;
    }
    let error = output.json();
    assert!(error["cniVersion"].is_string() && error["msg"].is_string(), "{output:?}");
    error["code"].as_u64().unwrap()
}

#[test]
fn each_command_does_as_the_specification_says() {
    with_agent(|n1, _, agent, config| {
        let versions = n1.cni("VERSION", "none", &config).json()["supportedVersions"].take();
        assert_eq!(versions, json!(["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]));
        assert_eq!(n1.cni("STATUS", "none", &config).success(), "");
        bad_calls_are_refused_and_leave_nothing(n1, &config);
        check_notices_damage(n1, &config);
        garbage_collection_spares_what_is_listed(n1, &config);
        a_killed_add_leaves_nothing(n1, &config);
        a_pod_whose_lease_was_deleted_keeps_its_address(n1, &config);
        without_the_agent_only_a_host_port_must_wait(n1, agent, &config);
    })
}

fn bad_calls_are_refused_and_leave_nothing(n1: &Host, config: &Value) {
    let _pod = Host::isolated("pod");
    let add = cni_command("ADD", "pod", config);
    let changed = |key, value| cni_command("ADD", "pod", &with(config, key, value));
    let reading = |file: &str| format!("{} < {file}", add.split_once(" < ").unwrap().0);
    for (command, expected) in [
        (changed("cniVersion", json!("0.2.0")), 1),
        (add.replace("/run/netns/pod", "/run/netns/gone"), 3),
        (add.replace("/run/netns/pod", "/run/netns/n1"), 4),
        (add.replace("/run/netns/pod", "/etc/hosts"), 4),
        (add.replace("CNI_IFNAME=eth0", ""), 4),
        (add.replace("=ADD", "=MOVE"), 4),
        (reading("/dev/null"), 6),
        (reading("/dev/zero"), 7),
        (changed("podCIDRs", json!(["nonsense"])), 7),
        (changed("podCIDRs", json!(["10.244.1.0/24", "fd00:244:0:1::/127"])), 100),
        (add.replace("=eth0", "=lo"), 101),
    ] {
        assert_eq!((code(n1.run(&command)), traces_of_pods(n1)), (expected, String::new()), "{command}");
    }
    assert_eq!(code(n1.cni("DEL", "never-added", config)), 0);
}

fn check_notices_damage(n1: &Host, config: &Value) {
    let pod = Host::isolated("checked");
    for (in_pod, damage) in [
        (true, "ip link set eth0 down".to_owned()),
        (true, "ip -6 address flush dev eth0 scope global".to_owned()),
        (true, "ip route del default".to_owned()),
        (false, format!("rm {LEASES}/10.*")),
        (false, "ip route flush proto 108".to_owned()),
    ] {
        let result = n1.cni("ADD", "checked", config).json();
        assert_eq!(result["interfaces"][1]["sandbox"], "/run/netns/checked");
        assert_eq!(result["interfaces"][1]["mac"], pod.ip_json("link show eth0")[0]["address"]);
        assert_eq!(code(n1.cni("ADD", "checked", config)), 101);
        let check = cni_command("CHECK", "checked", &with(config, "prevResult", result));
        assert_eq!(n1.sh(&check), "");
        let damage = if in_pod { format!("nsenter --net=/run/netns/checked {damage}") } else { damage };
        assert_eq!(code(n1.run(&format!("{damage}; {check}"))), 102, "{damage}");
        for _ in 0..2 {
            assert_eq!((code(n1.cni("DEL", "checked", config)), traces_of_pods(n1)), (0, String::new()));
        }
    }
}

fn garbage_collection_spares_what_is_listed(n1: &Host, config: &Value) {
    let (kept, _forgotten) = (n1.cni_pod("kept"), n1.cni_pod_with_host_port("forgotten", 8090, PORT));
    assert_eq!(code(n1.cni("GC", "none", config)), 7);
    let collect = |valid| code(n1.cni("GC", "none", &with(config, "cni.dev/valid-attachments", valid)));
    assert_eq!(collect(json!([{"containerID": "kept", "ifname": "eth0"}])), 0);
    assert_eq!((leases(n1), n1.ping(&kept.ip)), (vec![kept.ip.clone(), kept.ip6.clone()], true));
    assert_eq!((collect(json!([])), traces_of_pods(n1)), (0, String::new()));
}

/// The kill comes at each of the plugin's writes in turn, until one ADD gets through.
fn a_killed_add_leaves_nothing(n1: &Host, config: &Value) {
    let (pod, config) = (Host::isolated("killed"), with_host_port(config));
    for call in ["sendto", "write"] {
        for nth in 1.. {
            let tracer =
                format!("strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth} {CNI_BIN}/");
            let added = n1.run(&cni_command("ADD", "killed", &config).replace(&format!("{CNI_BIN}/"), &tracer));
            assert!(added.code == 137 || (added.ok() && nth > 3), "{added:?}");
            if nth % 2 == 0 {
                n1.cni("DEL", "killed", &config).success();
            } else {
                // As when its namespace goes with no DEL. Another pod's GC spares the wait for the agent's next sweep.
                pod.run("ip link delete eth0");
            }
            n1.cni("GC", "none", &with(&config, "cni.dev/valid-attachments", json!([]))).success();
            assert_eq!(traces_of_pods(n1), "", "after a kill at {call} {nth}");
            if added.ok() {
                break;
            }
        }
    }
}

fn a_pod_whose_lease_was_deleted_keeps_its_address(n1: &Host, config: &Value) {
    n1.sh(&format!("rm -r {LEASES}"));
    let running = n1.cni_pod("running");
    n1.sh(&format!("rm -r {LEASES}"));
    assert!(n1.try_cni_pod("refused", &json!([])).is_err());
    assert_ne!(n1.cni_pod("next").ip, running.ip);
    assert!(running.ping(&n1.ip) && running.ping(&n1.ip6));
    ["running", "next"].iter().for_each(|pod| drop(n1.cni("DEL", pod, config).success()));
}

fn without_the_agent_only_a_host_port_must_wait(n1: &Host, agent: Process, config: &Value) {
    let (_served, _pod) = (n1.cni_pod_with_host_port("served", 8091, PORT), Host::isolated("waiting"));
    let _stranded = Host::isolated("stranded");
    n1.cni("ADD", "stranded", &with(&with_host_port(config), "podCIDRs", json!(["10.244.9.0/24"]))).success();
    agent.kill();
    let before = traces_of_pods(n1);
    assert_eq!((code(n1.cni("ADD", "waiting", &with_host_port(config))), traces_of_pods(n1)), (11, before));
    assert!(n1.cni_pod("plain").ping(&n1.ip));
    ["waiting", "plain", "served", "stranded"].iter().for_each(|pod| drop(n1.cni("DEL", pod, config).success()));
    assert!(!traces_of_pods(n1).contains("\nkna"));
    let agent = join_for_pods(n1, "");
    wait_eq("what is left", "", || traces_of_pods(n1));
    agent.stop();

    // A note that no boot has removed, as on a disk.
    let note = n1.sh("ls /run/kube-node-agent/pods-*.boot");
    n1.sh(&format!("mount -t ramfs ramfs /run/kube-node-agent; echo earlier > {note}"));
    assert_eq!([code(n1.cni("ADD", "waiting", config)), code(n1.cni("STATUS", "none", config))], [11, 50]);
    n1.run_agent(&format!("run --once {}", pod_settings(n1, ""))).success();
    assert_eq!([code(n1.cni("ADD", "waiting", config)), code(n1.cni("STATUS", "none", config))], [0, 0]);
}

#[test]
fn a_pod_sends_at_once_and_only_from_its_own_addresses() {
    with_agent(|n1, outside, agent, config| {
        // ping gives up before a lost solicitation would be repeated.
        for (n, target) in [&n1.ip, &n1.ip6].into_iter().enumerate() {
            let name = format!("first{n}");
            let pod = Host::isolated(&name);
            let add = cni_command("ADD", &name, &config);
            n1.sh(&format!("{add}; nsenter --net=/run/netns/{name} ping -c 1 -W 0.9 {target}"));
            assert_eq!(pod.sh("ip -6 address show tentative"), "");
        }
        let victim = n1.cni_pod("victim");
        victim.sh("nft 'table inet tap { counter seen {}
                     chain in { type filter hook input priority 0; udp dport 9 counter name seen; }; }'");
        let seen =
            || victim.run("nft --json list counter inet tap seen").json()["nftables"][1]["counter"]["packets"].take();
        let pod = n1.cni_pod_with_host_port("pod", 8090, PORT);
        let send = |source: &str, target: &str| {
            pod.inside(|| UdpSocket::bind((source, 0)).unwrap().send_to(b"?", (target, 9)).unwrap());
        };
        for (forged, target) in [
            ("10.244.1.99", &victim.ip),
            ("10.244.2.2", &victim.ip),
            (&outside.ip, &victim.ip),
            ("fd00:244:0:1::99", &victim.ip6),
            (&outside.ip6, &victim.ip6),
        ] {
            pod.add_addresses("lo", &[forged]);
            send(forged, target);
        }
        send(&pod.ip, &victim.ip);
        send(&pod.ip6, &victim.ip6);
        assert!(pod.ping(&victim.ip) && pod.ping(&victim.ip6));
        assert_eq!(seen(), 2);

        // Its hostPort must not open the host's loopback addresses to it.
        let listener = n1.listen("127.0.0.9:0");
        let reaches_loopback = || connect(&pod, "127.0.0.9", listener.local_addr().unwrap().port()).is_some();
        pod.sh("echo 1 > /proc/sys/net/ipv4/conf/eth0/route_localnet; ip route del local 127.0.0.0/8 table local
                ip route add 127.0.0.9 via 10.244.1.1");
        assert!(!reaches_loopback());
        n1.sh("nft flush ruleset; ip route flush proto 108");
        tell_callers(&pod);
        wait_answer(n1, &n1.ip, 8090);
        agent.stop();
        n1.run_agent("cleanup").success();
        assert!(pod.ping(&n1.ip) && !reaches_loopback());
    })
}
