//! A join from a folder that holds the bootstrap kubeconfig and its CA, both named by relative paths.

use lab::*;

use crate::support::wait_condition;
use crate::support::{TOKEN_SECRET, create_token, let_tokens_join};

#[test]
fn a_relative_ca_is_kept_and_one_that_a_release_stored_is_migrated() {
    sealed(|| {
        let network = Network::new();
        let (n1, cluster) = (network.host(1), Cluster::start(&network));
        create_token(&cluster);
        let_tokens_join(&cluster);
        cluster.start_controllers("", "");
        let token = read(&cluster.kubeconfig_with(json!({"token": format!("abcdef.{TOKEN_SECRET}")})));
        write("join/token.kubeconfig", token.replace(&cluster.ca_file, "ca.crt"));
        write("join/ca.crt", read(&cluster.ca_file));
        let command = format!("'{}' run --mode standalone --bootstrap-kubeconfig token.kubeconfig", agent_binary());
        let join = || n1.start("agent", &format!("--chdir={DIR}/join {command}"));
        let state = format!("{}/kubeconfig", n1.state_dir);

        let agent = join();
        wait_condition(&cluster, "n1", "Ready", "True");
        agent.stop();
        let joined: Value = read(&state).parse().unwrap();

        let mut released = joined.clone();
        released["clusters"][0]["cluster"] = json!({"server": API_URL, "certificate-authority": "ca.crt"});
        write(&state, released.to_string());
        cluster.delete("/api/v1/nodes/n1");
        let agent = join();
        wait_condition(&cluster, "n1", "Ready", "True");
        agent.stop();
        assert!(read(&state).parse::<Value>().unwrap() == joined, "the migrated kubeconfig is not as a join writes it");
        assert_eq!(sh(&format!("stat -c %a {state}")), "600\n");

        sh(&format!("rm -r {DIR}/join"));
        cluster.delete("/api/v1/nodes/n1");
        let _agent = n1.start_agent("run --mode standalone");
        wait_condition(&cluster, "n1", "Ready", "True");
    });
}
