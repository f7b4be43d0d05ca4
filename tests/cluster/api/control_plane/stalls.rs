//! What hangs on the agent's own host.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// Makes the agent log more lines than its queue holds. A request after each signal keeps signals from merging.
fn flood_log(host: &Host, agent: &Process) {
    host.inside(|| {
        for _ in 0..3000 {
            agent.signal(Signal::SIGHUP);
            let mut stream = TcpStream::connect(METRICS_ADDRESS).unwrap();
            stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
            stream.read_exact(&mut [0]).unwrap();
        }
    });
}

#[test]
fn neither_a_hang_up_nor_a_stalled_log_stops_the_agent() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let log = LogPipe::new(n1);
        let agent = join(n1, V4, &format!("{METRICS} --log-level debug >{} 2>&1", log.path));
        wait_ready(n1);
        agent.signal(Signal::SIGHUP);
        log.reader.wait_for_log("SIGHUP");

        log.stall(n1);
        agent.signal(Signal::SIGHUP);
        follows_a_new_peer(cluster, n1, 50);
        wait_renewal(cluster, "n1");
        log.resume();
        wait_eq("the line that waited", 2, || log.reader.count_in_log("SIGHUP"));

        log.stall(n1);
        flood_log(n1, &agent);
        log.resume();
        log.reader.wait_for_line(&["WARN", "lines"]);

        log.stall(n1);
        flood_log(n1, &agent);
        follows_a_new_peer(cluster, n1, 51);
        assert_eq!(agent.stop(), 0);
    })
}

#[test]
#[ignore = "needs root"]
fn files_on_hung_mounts_hold_up_neither_the_lease_nor_routing_nor_a_stop() {
    sealed_as_root(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let (credentials, metadata) = (format!("{}/credentials", n1.dir), format!("{}/metadata", n1.dir));
        sh(&format!("mkdir {credentials} {metadata}"));
        n1.sh("mkdir -p /etc/containerd /etc/cni/net.d");
        let kubeconfig = write(&format!("{credentials}/kubeconfig"), read(&cluster.node_kubeconfig("n1")));
        let facts = write(&format!("{metadata}/facts.yaml"), "zone: a");
        let flags = format!(
            "{METRICS} --kubeconfig {kubeconfig} --cloud-provider file --metadata-file {facts} --cni-conf-dir /etc/cni/net.d"
        );
        let agent = join(n1, V4, &flags);
        wait_ready(n1);

        let state = "/var/lib/kube-node-agent";
        let hung = HungMounts::over(n1, &[&credentials, &metadata, state, "/etc/cni/net.d", "/etc/containerd"]);
        n1.sh(&format!("ss --kill dst {API_IP}"));
        follows_a_new_peer(cluster, n1, 50);
        wait_renewal(cluster, "n1");
        agent.wait_for_line(&["WARN", &kubeconfig, "10 s"]);
        wait_renewal(cluster, "n1");
        follows_a_new_peer(cluster, n1, 51);
        assert_eq!(agent.stop(), 0);
        drop(hung);

        // The record in the state directory is needed only for the defaults.
        let hung = HungMounts::over(n1, &[state]);
        let agent = join(n1, V4, &format!("{flags} --masquerade --accept-forwarding=auto"));
        follows_a_new_peer(cluster, n1, 52);
        wait_renewal(cluster, "n1");
        drop(hung);
        wait_ready(n1);
        assert_eq!(agent.stop(), 0);
    })
}
