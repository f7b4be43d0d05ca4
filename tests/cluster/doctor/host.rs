//! The checks of `doctor` that need no cluster.

use lab::*;

use crate::support::*;

fn host() -> Host {
    let host = Host::isolated("n1");
    host.add_nic("eth0", &["192.0.2.11/24", "2001:db8::11/64"]);
    host
}

fn worker(more: &str) -> String {
    format!("--mode kubelet {V4} {more}")
}

#[test]
fn a_bad_setting_is_a_finding() {
    sealed(|| {
        let host = host();
        let file = write("it's.yaml", "mode: standalone\nclusterCidr: 10.244.0.0/16\n");
        let config = format!("--config \"{file}\"");
        let findings = doctor(&host, &config);
        assert_eq!((findings.code, findings.names().as_str()), (78, "config"));
        let editor = "EDITOR='sed -i s/Cidr/CIDR/'; alias systemctl='echo systemctl'";
        let said = host.sh(&format!("{editor}\n{}", findings.fails("config", "clusterCidr")));
        assert_eq!(said.trim(), "systemctl restart kube-node-agent");
        doctor(&host, &config).passes("config");

        let modeless = doctor(&host, "");
        modeless.passes("address").fails("config", "--mode");
        assert_eq!((modeless.code, modeless.names().as_str()), (1, "config credentials api-server address"));

        host.sh(": > /etc/machine-id");
        let unfit = doctor(&host, "--mode standalone --provider-id 'metal://{machineID}'");
        unfit.fails("config", "/etc/machine-id");
        assert_eq!(unfit.code, 78);
    });
}

#[test]
fn diagnoses_the_host() {
    sealed(|| {
        let host = host();
        addresses_and_metadata(&host);
        overlaps(&host);
        a_kubelet_beside_standalone_mode(&host);
        cni_files(&host);
        cni_plugins(&host);
        mtu(&host);
        forwarding_keeps_router_advertisements(&host);
        what_cannot_be_seen_is_skipped(&host);
    });
}

fn addresses_and_metadata(host: &Host) {
    doctor(host, &worker("--interface 'wlan*'")).skips("mtu", "uplink").fails("address", "no usable address");
    doctor(host, &worker("--node-ip 192.0.2.99")).fails("address", "192.0.2.99");
    let unanswered = doctor(host, &worker("--cloud-provider hetzner --metadata-url http://127.0.0.1:9"));
    unanswered.skips("address", "metadata").fails("metadata", "127.0.0.1:9");
    let file = write("instance.yaml", "providerID: metal://a\n");
    doctor(host, &worker(&format!("--cloud-provider file --metadata-file {file}"))).passes("metadata address");
}

fn overlaps(host: &Host) {
    doctor(host, &worker("")).passes("overlap").skips("service-range", "--service-cidr");
    doctor(host, &worker("--service-cidr 10.96.0.0/12")).passes("service-range");
    host.add_nic("docker0", &["10.244.7.1/24"]);
    let findings = doctor(host, &worker("--service-cidr 10.240.0.0/12"));
    findings.fails("overlap", "10.244.7.0/24 on docker0");
    findings.fails("service-range", "10.240.0.0/12");
    host.sh("ip link del docker0");
}

fn a_kubelet_beside_standalone_mode(host: &Host) {
    // The check goes by the name of the process.
    let script = write("kubelet", "#!/bin/sh\necho up; kill -STOP $$\n");
    sh(&format!("chmod +x {script}"));
    let elsewhere = start("kubelet", &script);
    elsewhere.wait_for_log("up");
    doctor(host, "--mode standalone").passes("kubelet");
    let here = host.start("kubelet", &script);
    here.wait_for_log("up");
    doctor(host, "--mode standalone").fails("kubelet", &format!("process {}", here.pid()));
}

fn write_cni_file(host: &Host, name: &str, mtu: u32) {
    let kind = if name.contains("kube-node-agent") { "kube-node-agent" } else { "flannel" };
    let plugin = json!({"type": kind, "podCIDRs": ["10.244.1.0/24"], "mtu": mtu});
    write(&format!("{}/etc/cni/net.d/{name}", host.dir), json!({"plugins": [plugin]}).to_string());
}

/// The remedy is taken from the table, as an operator would take it.
fn cni_files(host: &Host) {
    let settings = worker("--cni-conf-dir /etc/cni/net.d");
    doctor(host, &settings).fails_for("cni-file", "CNIFileMissing");
    for name in ["10-kube-node-agent.conflist", "10-flannel.conflist", "0 it's $(exit 1).conf", "0\n\u{1b}[2J.json"] {
        write_cni_file(host, name, 1450);
    }
    doctor(host, &settings).fails("cni-file", "10-flannel.conflist");
    let table = host.run_agent(&format!("doctor {settings}")).stdout;
    assert!(table.starts_with("CHECK") && !table.contains('\u{1b}'), "{table}");
    host.sh(table.split("\n\n").find(|part| part.starts_with("# Remedy for cni-file")).unwrap());
    doctor(host, &settings).passes("cni-file");
}

fn cni_plugins(host: &Host) {
    let settings = worker("--cni-conf-dir /etc/cni/net.d");
    write(&format!("{}/etc/containerd/config.toml", host.dir), "bin_dir = \"/var/lib/cni bin\"\n");
    doctor(host, &settings).fails("cni-plugins", "/var/lib/cni bin");
    host.run_agent(&format!("install-plugin {settings}")).success();
    doctor(host, &settings).skips("cni-plugins", "cniBinDir");
}

fn mtu(host: &Host) {
    let with = |more: &str| doctor(host, &worker(&format!("--cni-conf-dir /etc/cni/net.d {more}")));
    with("").passes("mtu");
    assert!(with("--mtu 1500").fails("mtu", "eth0 (MTU 1500) has room for only 1450").contains("mtu: 1450"));
    with("--mtu 1400").fails("mtu", "the CNI file has MTU 1450, not 1400");
    let _pod = host.add_pod("p1", &["10.244.1.2"]);
    with("").passes("overlap mtu cni-plugins");
}

fn forwarding_keeps_router_advertisements(host: &Host) {
    let settings = "--mode kubelet --cluster-cidr 10.244.0.0/16,fd00:244::/56";
    host.sh("cd /proc/sys/net/ipv6/conf; echo 0 > all/forwarding; echo 1 > eth0/accept_ra");
    doctor(host, settings).paste("forwarding", "IPv6");
    doctor(host, settings).passes("forwarding");
    assert_eq!(host.sh("cat /proc/sys/net/ipv6/conf/eth0/accept_ra").trim(), "2");
}

fn what_cannot_be_seen_is_skipped(host: &Host) {
    let settings = worker("--masquerade");
    let findings = doctor(host, &settings);
    for check in ["firewall", "tunnel-port", "host-to-pod", "pod-to-api", "services"] {
        findings.passes("net-admin").skips(check, "");
    }
    let unprivileged = doctor_under(host, "setpriv --bounding-set -net_admin --inh-caps -net_admin", &settings);
    unprivileged.skips("nat", "root").fails("net-admin", "CAP_NET_ADMIN");
    host.sh("nft add table inet other");
    let without_tools = doctor_under(host, "env PATH=/nowhere", &settings);
    assert!(without_tools.fails_for("nat", "NATMissing").contains("install nftables"));
}
