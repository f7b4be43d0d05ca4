//! The ways in which a kubeconfig can lead to the API server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use lab::*;

/// An HTTP proxy that leads to the API server alone. Returns its port, and the head of each request.
fn connect_proxy() -> (u16, Receiver<String>) {
    let listener = TcpListener::bind((API_IP, 0)).unwrap();
    let (port, (heads, received)) = (listener.local_addr().unwrap().port(), channel());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            heads.send(Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n")).ok();
            let server = TcpStream::connect((API_IP, 6443)).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    (port, received)
}

#[test]
fn relative_paths_and_a_proxy_with_a_password_work() {
    sealed(|| {
        let network = Network::new();
        let (n1, cluster) = (network.host(1), Cluster::start(&network));
        let identity = cluster.certificate("system:node:n1", &["system:nodes"], Duration::from_secs(3600));
        write("user/pki/ca.crt", read(&cluster.ca_file));
        write("user/pki/n1.pem", identity.certificate + &identity.key);
        let (port, heads) = connect_proxy();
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

        let refused = start("socks5");
        refused.wait_for_log("must begin with http:// or https://");
        assert_eq!(refused.count_in_log("ssword"), 0);
        drop(refused);

        let _agent = start("http");
        wait_eq("Ready", "True", || cluster.condition("n1", "Ready")["status"].clone());
        let head = heads.try_recv().unwrap();
        assert!(head.starts_with("CONNECT 192.0.2.2:6443 ") && head.contains("Basic bWU6cEBzc3dvcmQ="), "{head}");
    });
}
