//! `doctor` finds the service of its own host, with no systemd to ask.

use lab::*;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::doctor::cluster::{RANGE, doctor};

const SETTINGS: &str = "--mode standalone --kubeconfig /etc/none";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn host(name: &str) -> Host {
    let host = Host::isolated(name);
    host.add_nic("eth0", &["192.0.2.11/24"]);
    host
}

#[test]
fn tells_a_service_that_is_absent_frozen_or_not_ready() {
    sealed(|| {
        let (n1, n2) = (host("n1"), host("n2"));
        let fresh = doctor(&n1, &format!("{SETTINGS} {RANGE} --masquerade --cni-conf-dir /etc/cni/net.d"));
        assert!(fresh.fails("service", "not running").starts_with("systemctl enable --now"));
        for check in ["forwarding", "nat", "cni-file"] {
            fresh.fails(check, "see `service`");
        }

        let shared = format!("{SETTINGS} --state-dir {DIR}/shared");
        let agent = n1.start_agent(&format!("run {shared}"));
        agent.wait_for_log("cannot read the kubeconfig");
        doctor(&n1, &shared).fails("service", "is not ready: cannot read the kubeconfig");
        doctor(&n2, &shared).fails("service", "not running");

        agent.signal(Signal::SIGSTOP);
        doctor(&n1, &shared).paste("service", &format!("(process {}) is frozen", agent.pid()));
        doctor(&n1, &shared).fails("service", "is not ready");
        agent.kill();
        doctor(&n1, &shared).fails("service", "not running");
    })
}

/// Its process is then looked for, as that of a release with no socket is.
#[test]
fn finds_a_frozen_service_that_takes_no_more_connections() {
    sealed(|| {
        let (n1, n2) = (host("n1"), host("n2"));
        let agent = n1.start_agent(&format!("run {SETTINGS}"));
        agent.wait_for_log("cannot read the kubeconfig");
        let name = wait_for("the socket", || Some(n1.sh("cat /proc/net/unix").split_once('@')?.1.trim().to_owned()));
        agent.signal(Signal::SIGSTOP);
        let address = SockAddr::unix(format!("\0{name}")).unwrap();
        let connects =
            || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap().connect(&address).is_ok();
        assert!(n1.inside(|| (0..100).any(|_| !connects())));
        doctor(&n1, SETTINGS).fails("service", &format!("(process {}) is frozen", agent.pid()));
        doctor(&n2, SETTINGS).fails("service", "not running");
    })
}

#[test]
#[ignore = "needs root"]
fn another_users_agent_is_not_the_service() {
    sealed_as_root(|| {
        let n1 = host("n1");
        let binary = format!("{DIR}/kube-node-agent");
        sh(&format!("install -m 755 '{}' {binary}; install -d -o 65534 {DIR}/theirs", agent_binary()));
        let theirs = n1.start("agent", &format!("{AS_NOBODY} {binary} run {SETTINGS} --state-dir {DIR}/theirs"));
        theirs.wait_for_log("cannot read the kubeconfig");
        doctor(&n1, SETTINGS).fails("service", "not running");

        let ours = n1.start_agent(&format!("run {SETTINGS}"));
        ours.wait_for_log("cannot read the kubeconfig");
        doctor(&n1, SETTINGS).fails("service", &format!("(process {})", ours.pid()));
    })
}
