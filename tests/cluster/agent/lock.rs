//! Two agents on one host.

use lab::*;

use crate::support::*;

const REFUSAL: &str = "already running in this network namespace";

#[track_caller]
fn assert_refused(output: &Output, holder: &Process) {
    assert_eq!(output.code, 1, "{}", output.stderr);
    assert_mentions(&output.stderr, &[REFUSAL, &format!("(process {})", holder.pid())]);
}

#[test]
fn a_second_agent_and_cleanup_are_refused_beside_the_service() {
    sealed(|| {
        let Rig { hosts: [n1, n2], .. } = &Rig::new([Near(1), Near(2)]);
        // The two hosts share /run.
        let [service, _other] = [n1, n2].map(|host| join(host, V4, "--masquerade"));
        let [p1, p2] = [pod_on(n1), pod_on(n2)];
        let flags = standalone(n1, V4);
        let elsewhere = format!(
            "--mode routes-only --cluster-cidr 10.99.0.0/16 --state-dir /var/lib/other --kubeconfig {}/kubeconfig",
            n1.state_dir
        );
        wait("the stored peers", || n1.run("test -e /var/lib/kube-node-agent/peers.json").ok());

        without_loss(&p1, &[&p2.ip], || {
            for command in [format!("run {flags}"), format!("run --once {flags}"), format!("run {elsewhere}")] {
                assert_refused(&n1.run_agent(&command), &service);
            }
            let own_mounts = "unshare --mount --pid --fork --mount-proc sh -ec";
            let contained = format!("{own_mounts} 'exec {} cleanup'", agent_binary());
            assert_mentions(&n1.run(&contained).stderr, &[REFUSAL]);
            let cleanup = n1.run_agent("cleanup");
            assert_refused(&cleanup, &service);
            assert_eq!(cleanup.stdout, "");
            n1.sh("test -e /var/lib/kube-node-agent/peers.json");
            for command in ["addresses", "routes", "probe"] {
                n1.run_agent(&format!("{command} {flags}")).success();
            }
        });

        service.kill();
        assert_mentions(&n1.run_agent("cleanup").success(), &["removed the route to 10.244.2.0/24"]);
    });
}

#[test]
fn of_agents_that_start_together_one_runs() {
    sealed(|| {
        let host = Host::isolated("n1");
        let agents = [0; 4].map(|_| host.start_agent(&format!("run --mode routes-only {V4}")));
        wait_eq("the agents that run", 1, || agents.iter().filter(|agent| agent.is_running()).count());
        // The lock is taken before the kubeconfig is read.
        agents.iter().find(|agent| agent.is_running()).unwrap().wait_for_log("kubeconfig");
        assert_eq!(agents.iter().map(|agent| agent.count_in_log(REFUSAL)).sum::<usize>(), 3);
    });
}

#[test]
fn a_child_that_outlives_the_agent_does_not_keep_the_lock() {
    sealed(|| {
        let host = Host::isolated("n1");
        // A credential plugin that never answers.
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": "sh", "args": ["-c", "setsid sh -c 'echo $$ > /var/lib/child; exec sleep 100'"],
        });
        let kubeconfig = json!({
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": "https://127.0.0.1:1", "insecure-skip-tls-verify": true}}],
            "users": [{"name": "lab", "user": {"exec": plugin}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        write(&format!("{}/kubeconfig", host.state_dir), kubeconfig.to_string());
        let agent = host.start_agent(&format!("run --mode routes-only {V4}"));
        wait("the child", || host.run("test -s /var/lib/child").ok());
        agent.kill();
        host.run_agent("cleanup").success();
        host.sh("kill $(cat /var/lib/child)");
    });
}

#[test]
#[ignore = "needs root"]
fn an_agent_without_privileges_runs_and_keeps_no_one_out() {
    sealed_as_root(|| {
        let host = Host::isolated("n1");
        sh(&format!("install -m 755 '{}' {DIR}/kube-node-agent", agent_binary()));
        let as_nobody = |name: &str, flags: &str| {
            let nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
            host.start(name, &format!("{nobody} {DIR}/kube-node-agent run {flags}"))
        };
        let routing = format!("--mode routes-only {V4}");
        let first = as_nobody("first", &routing);
        first.wait_for_log("cannot read the kubeconfig");
        let service = host.start_agent(&format!("run {routing}"));
        service.wait_for_log("cannot read the kubeconfig");

        let harmless = as_nobody("harmless", "--mode standalone");
        harmless.wait_for_log("cannot read the kubeconfig");
        assert!(first.is_running() && service.is_running() && harmless.is_running());
    });
}
