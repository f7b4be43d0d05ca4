//! The ways in which a kubeconfig can lead to the API server.

mod differential;
mod joining;
mod relays;
mod shapes;

use std::time::Duration;

use lab::*;

use relays::Relay;

#[test]
fn relative_paths_and_a_proxy_with_a_password_work() {
    sealed(|| {
        let network = Network::new();
        let (n1, cluster) = (network.host(1), Cluster::start(&network));
        let identity = cluster.certificate("system:node:n1", &["system:nodes"], Duration::from_secs(3600));
        write("user/pki/ca.crt", read(&cluster.ca_file));
        write("user/pki/n1.pem", identity.certificate + &identity.key);
        let proxy = Relay::http();
        let port = proxy.port;
        let start = |scheme: &str| {
            let kubeconfig = format!(
                "\u{feff}---
apiVersion: v1
kind: Config
preferences: {{}}
current-context: lab
contexts: [{{name: lab, context: {{cluster: lab, user: lab}}}}]
users: [{{name: lab, user: {{client-certificate: pki/n1.pem, client-key: ./pki/n1.pem}}}}]
clusters:
- name: lab
  cluster:
    server: {API_URL}
    certificate-authority: pki/ca.crt
    proxy-url: {scheme}://me:p%40ssword@{API_IP}:{port}
"
            );
            n1.start_agent(&format!("run --mode standalone --kubeconfig {}", write("user/kubeconfig", kubeconfig)))
        };

        let refused = start("ftp");
        refused.wait_for_log("its proxy-url is not a URL that begins with http://");
        assert_eq!(refused.count_in_log("ssword"), 0);
        drop(refused);

        let _agent = start("http");
        wait_eq("Ready", "True", || cluster.condition("n1", "Ready")["status"].clone());
        assert_eq!(proxy.take_callers()[0], "me:p@ssword 192.0.2.2:6443");
    });
}
