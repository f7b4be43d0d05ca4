//! A kubeconfig's exec plugin that is slow, or hangs.

use super::*;

#[test]
fn a_slow_plugin_serves_and_one_that_hangs_is_ended_and_named() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let Certificate { certificate, key } =
            cluster.certificate("system:node:n1", &["system:nodes"], Duration::from_secs(3600));
        let answer = |status: Value| {
            let answer =
                json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
            write(&format!("{}/answer", n1.dir), answer.to_string())
        };
        let mut status = json!({"clientCertificateData": certificate, "clientKeyData": key});
        let dir = &n1.dir;
        let script = format!(
            "#!/bin/sh\necho >> {dir}/runs\nif [ -e {dir}/hang ]; then sleep 600 & echo $! >> {dir}/hung; wait; fi\n\
             sleep 3\ncat {}\n",
            answer(status.clone())
        );
        let plugin = write(&format!("{dir}/get-credential"), script);
        sh(&format!("chmod +x {plugin}; touch {dir}/hung"));
        let exec =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "interactiveMode": "Never"});
        let kubeconfig = cluster.kubeconfig_with(json!({"exec": exec}));
        let flags = format!("{METRICS} --kubeconfig {kubeconfig}");
        let runs = || read(&format!("{dir}/runs")).lines().count();
        let still_hanging = || {
            let is_alive = |pid: &&str| run(&format!("grep -q sleep /proc/{pid}/cmdline")).ok();
            read(&format!("{dir}/hung")).lines().filter(is_alive).count()
        };

        let agent = join(n1, V4, &flags);
        wait_ready(n1);
        sh(&format!("touch {dir}/hang"));
        cluster.stop_apiserver();
        cluster.start_apiserver();
        wait_renewal(cluster, "n1");
        assert_eq!(runs(), 1, "new connections need no new credential");
        agent.stop();

        // By this host's clock it has expired, so the plugin is asked again and again while the server still takes it.
        sh(&format!("rm {dir}/hang"));
        status["expirationTimestamp"] = json!("2020-01-01T00:00:00Z");
        answer(status);
        let agent = join(n1, V4, &flags);
        wait_ready(n1);
        sh(&format!("touch {dir}/hang"));
        while agent.count_lines(&["WARN", &plugin]) == 0 {
            assert!(runs() < 8 && still_hanging() <= 1);
            wait_renewal(cluster, "n1");
        }
        agent.wait_for_line(&[&plugin, "25 s"]);
        follows_a_new_peer(cluster, n1, 50);
        wait_eq("the plugins that hang", 1, still_hanging);
        assert_eq!(agent.stop(), 0);
        wait_eq("the plugins that outlive the agent", 0, still_hanging);
    })
}
