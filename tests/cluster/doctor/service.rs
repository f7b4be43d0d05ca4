//! `doctor` finds the service of its own host, with no systemd to ask.

use lab::*;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::support::*;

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
        let fresh = doctor(&n1, &format!("{SETTINGS} {V4} --masquerade --cni-conf-dir /etc/cni/net.d"));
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

#[test]
fn finds_a_frozen_service_that_takes_no_more_connections() {
    sealed(|| {
        let (n1, n2) = (host("n1"), host("n2"));
        let agent = n1.start_agent(&format!("run {SETTINGS}"));
        let path =
            wait_for("the socket", || Some(n1.run("ls /run/kube-node-agent/*.socket")).filter(Output::ok)).stdout;
        agent.signal(Signal::SIGSTOP);
        let address = SockAddr::unix(path.trim()).unwrap();
        let connects =
            || Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap().connect(&address).is_ok();
        assert!((0..100_000).any(|_| !connects()));
        assert!(doctor(&n1, SETTINGS).fails("service", "frozen").contains("systemctl restart"));
        doctor(&n2, SETTINGS).fails("service", "not running");
    })
}

#[test]
fn another_program_that_follows_netlink_neither_passes_for_the_service_nor_blocks_cleanup() {
    sealed(|| {
        let n1 = host("n1");
        // It has the agent's name, the argument `run`, and the agent's subscriptions.
        let script = r#"socket(S, 16, 3, 0); bind(S, pack("SSLL", 16, 0, 0, 0x555)) or die; warn "up"; sleep 100"#;
        sh(&format!("ln -s $(command -v perl) {DIR}/kube-node-agent"));
        let other = n1.start("other", &format!("{DIR}/kube-node-agent {} run", write("other.pl", script)));
        other.wait_for_log("up");
        doctor(&n1, SETTINGS).fails("service", "not running");
        n1.run_agent("cleanup").success();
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
        let by_anyone = n1.run(&format!("{AS_NOBODY} {binary} doctor {SETTINGS}")).stdout;
        assert!(by_anyone.lines().any(|line| line.split_whitespace().take(2).eq(["service", "skip"])), "{by_anyone}");
    })
}
