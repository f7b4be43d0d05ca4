//! The CNI file and the plugin's directory, which other programs share.

use lab::*;

use crate::support::*;

fn plugins(host: &Host) -> String {
    let file = host.run(&format!("cat {CNI_FILE}")).json();
    let plugins = file["plugins"].as_array().into_iter().flatten();
    Vec::from_iter(plugins.map(|plugin| plugin["type"].as_str().unwrap())).join(" ")
}

#[test]
fn an_appended_plugin_stays_and_a_file_that_delegates_is_no_fault() {
    sealed(|| {
        let Rig { hosts: [n1], .. } = &Rig::new([Near(1)]);
        let agent = join_for_pods(n1, "");
        n1.cni_config();
        let mut file = n1.run(&format!("test ! -L {CNI_FILE}; cat {CNI_FILE}")).json();
        let multus = json!({"cniVersion": "0.3.1", "name": "multus", "type": "multus", "delegates": [file]});
        write(&format!("{}/etc/cni/net.d/00-multus.conf", n1.dir), multus.to_string());
        file["plugins"].as_array_mut().unwrap().push(json!({"type": "istio-cni", "ambient_enabled": true}));
        write(&format!("{}{CNI_FILE}.new", n1.dir), file.to_string());
        n1.sh(&format!("mv {CNI_FILE}.new {CNI_FILE}"));
        outlasts(HOST_RECHECK, "the appended plugin", || plugins(n1) == "kube-node-agent istio-cni");
        doctor(n1, &pod_settings(n1, "")).passes("cni-file");
        agent.stop();

        // A boot, and then other settings.
        n1.sh("rm -r /run/kube-node-agent");
        n1.run_agent(&format!("load-guard {}", pod_settings(n1, ""))).success();
        assert_eq!(plugins(n1), "");
        n1.run_agent(&format!("run --once {}", pod_settings(n1, "--mtu 1400"))).success();
        let now = n1.run(&format!("cat {CNI_FILE}")).json();
        assert_eq!((&now["plugins"][0]["mtu"], &now["plugins"][1]), (&json!(1400), &file["plugins"][1]));
    })
}

#[test]
fn the_file_waits_for_the_plugin_which_goes_where_containerd_looks() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        n1.sh("mkdir -p /etc/containerd/conf.d /var/lib/plugins; mount -t tmpfs -o ro tmpfs /var/lib/plugins
               cd /etc/containerd; echo 'imports = [\"conf.d/*.toml\"]' > config.toml
               echo 'bin_dir = \"/var/lib/plugins\"' > conf.d/cni.toml");
        let settings = format!("--mode standalone {V4} {FOR_PODS}");
        let _agent = n1.start_agent(&format!("run {settings} --reregister"));
        let assign = |cidr: &str| {
            wait("a Node without a pod CIDR", || {
                cluster.node("n1")["spec"].as_object().is_some_and(|it| !it.contains_key("podCIDR"))
            });
            cluster.patch("/api/v1/nodes/n1", &json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}}));
        };

        assign("10.244.1.0/31");
        wait_reason(cluster, "n1", "PodCIDRTooSmall");
        doctor(n1, &settings).fails("pod-cidr", "10.244.1.0/31");
        cluster.delete("/api/v1/nodes/n1");
        assign("10.244.1.0/30");
        wait_reason(cluster, "n1", "CNIPluginsMissing");
        doctor(n1, &settings).passes("pod-cidr").fails("cni-plugins", "/var/lib/plugins");
        assert!(!n1.run(&format!("test -e {CNI_FILE}")).ok());

        n1.sh(&format!("umount /var/lib/plugins; cp {CNI_PLUGINS}/loopback /var/lib/plugins"));
        n1.cni_config();
        n1.sh(&format!(
            "cd /var/lib/plugins; cmp loopback {CNI_PLUGINS}/loopback; cmp kube-node-agent '{}'",
            agent_binary()
        ));
        doctor(n1, &settings).skips("cni-plugins", "/var/lib/plugins");
        assert_eq!(n1.cni_pod("p1").ip, "10.244.1.2");
        doctor(n1, &settings).passes("cni-plugins");
    })
}
