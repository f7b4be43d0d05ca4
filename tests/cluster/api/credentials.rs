//! Joining by token, renewal, and credentials that someone else rotates.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use lab::*;

use crate::support::*;

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const EXPIRY: &str = "certificate_expiry_timestamp_seconds";
const ROTATED: &str = "system:node:n2";
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_certificate_is_renewed_with_no_missed_heartbeat_and_once_expired_needs_a_token() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::bare([Near(1)]);
        let leases = cluster.record(LEASES);
        let agent = join_by_token(cluster, n1, "--cluster-signing-duration=60s");
        let first = Issued::read(n1);
        renews_without_the_token(cluster, n1, &agent, &first);
        assert_no_heartbeat_was_missed(&leases.events(), "n1");
        an_expired_certificate_needs_a_token(cluster, n1, agent, &first);
    })
}

#[test]
fn rotated_files_are_followed_with_no_missed_heartbeat() {
    sealed(|| {
        let Rig { cluster, hosts: [n2], .. } = &Rig::bare([Near(2)]);
        let leases = cluster.record(LEASES);
        let rotation = Rotation::waits_for_its_files(cluster, n2);
        rotation.follows_a_swapped_link_past_expiry();
        rotation.outlasts_half_written_files();
        rotation.follows_the_kubeconfig_and_a_token_file();
        assert_no_heartbeat_was_missed(&leases.events(), "n2");
        rotation.keeps_a_failing_plugin_out_of_the_log();
    })
}

fn now() -> f64 {
    Timestamp::now().as_second() as f64
}

fn renew_time(lease: &Value) -> f64 {
    lease["spec"]["renewTime"].as_str().map_or(0.0, |time| time.parse::<Timestamp>().unwrap().as_second() as f64)
}

fn assert_no_heartbeat_was_missed(events: &[Value], node: &str) {
    let leases = events.iter().map(|event| &event["object"]).filter(|lease| lease["metadata"]["name"] == node);
    let times: Vec<f64> = leases.map(renew_time).chain([now()]).collect();
    assert!(times.len() > 3 && times.windows(2).all(|pair| pair[1] - pair[0] < 20.0), "{node} renewed at {times:?}");
}

fn assert_never_logged(agent: &Process, key: &str) {
    let (log, encoded) = (agent.log(), BASE64_STANDARD.encode(key));
    for secret in [key.lines().nth(2).unwrap(), &encoded[100..140], "PRIVATE KEY", TOKEN_SECRET] {
        assert!(!log.contains(secret), "the log holds {secret}");
    }
}

/// A kubeconfig that the agent wrote.
struct Issued {
    text: String,
    key: String,
    expiry: f64,
}

impl Issued {
    fn read(host: &Host) -> Issued {
        let expiry = wait_for("a certificate in use", || metric(host, EXPIRY));
        let path = format!("{}/kubeconfig", host.state_dir);
        assert_eq!(sh(&format!("stat -c %a {path}")), "600\n");
        let text = read(&path);
        let file: Value = text.parse().unwrap();
        let key = BASE64_STANDARD.decode(file["users"][0]["user"]["client-key-data"].as_str().unwrap()).unwrap();
        Issued { text, key: String::from_utf8(key).unwrap(), expiry }
    }
}

fn start_joining(host: &Host) -> Process {
    let flags = format!("--bootstrap-kubeconfig /etc/bootstrap.conf {METRICS} --log-level debug");
    host.start_agent(&format!("run --mode standalone {flags}"))
}

fn provide_token(cluster: &Cluster, host: &Host) {
    write(&format!("{}/etc/bootstrap.conf", host.dir), read(&token_kubeconfig(cluster)));
}

fn pending_request(agent: &Process) -> String {
    let line = agent.wait_for_log("`kubectl certificate approve csr-");
    command_in(&line).rsplit(' ').next().unwrap().to_owned()
}

/// Starts the controllers with `signer_flags` and an agent, and takes its token away once it has joined.
fn join_by_token(cluster: &Cluster, host: &Host, signer_flags: &str) -> Process {
    create_token(cluster);
    let_tokens_join(cluster);
    provide_token(cluster, host);
    cluster.start_controllers("", signer_flags);
    let agent = start_joining(host);
    wait_eq("Ready", "True", || cluster.condition(&host.name, "Ready")["status"].clone());
    host.sh("rm /etc/bootstrap.conf");
    agent
}

#[test]
fn each_obstacle_to_joining_is_explained() {
    sealed(|| {
        let Rig { cluster, hosts: [host], .. } = &Rig::bare([Near(1)]);
        provide_token(cluster, host);
        let agent = start_joining(host);
        agent.wait_for_line(&["ERROR", "/etc/bootstrap.conf", "status 401"]);
        drop(agent);

        create_token(cluster);
        let agent = start_joining(host);
        agent.wait_for_line(&["status 403", "bootstrap.yaml"]);

        // No controller runs yet, so nothing is approved or signed.
        let_tokens_join(cluster);
        let request = pending_request(&agent);
        cluster.kubectl(&format!("certificate deny {request}"));
        agent.wait_for_line(&["ERROR", &request, "Denied"]);
        assert_eq!(cluster.list(REQUESTS).len(), 1);
        drop(agent);

        let agent = start_joining(host);
        let request = pending_request(&agent);
        cluster.kubectl(&format!("certificate approve {request}"));
        agent.wait_for_line(&[&request, "kube-controller-manager"]);
        // As from a signer whose clock is far behind.
        let expired = BASE64_STANDARD.encode(cluster.certificate("system:node:n1", &[], Duration::ZERO).certificate);
        cluster.patch(&format!("{REQUESTS}/{request}/status"), &json!({"status": {"certificate": expired}}));
        agent.wait_for_line(&["ERROR", &request, "clock"]);
        outlasts(REQUEST_RETRY, "no further request", || cluster.list(REQUESTS).len() == 2);
        drop(agent);

        let agent = start_joining(host);
        cluster.start_controllers("", "");
        wait_eq("Ready", "True", || cluster.condition("n1", "Ready")["status"].clone());
        assert_never_logged(&agent, &Issued::read(host).key);
    })
}

fn renews_without_the_token(cluster: &Cluster, host: &Host, agent: &Process, first: &Issued) {
    wait_within(120, "a heartbeat after the first expiry", || renew_time(&cluster.lease("n1")) > first.expiry);
    let second = Issued::read(host);
    assert!(second.expiry > first.expiry && second.key != first.key);
    assert!(cluster.list(REQUESTS).iter().any(|request| request["spec"]["username"] == "system:node:n1"));
    assert_eq!(agent.count_in_log("status 401"), 0);
    assert_never_logged(agent, &first.key);
    assert_never_logged(agent, &second.key);
}

fn an_expired_certificate_needs_a_token(cluster: &Cluster, host: &Host, agent: Process, expired: &Issued) {
    drop(agent);
    write(&format!("{}/kubeconfig", host.state_dir), &expired.text);
    host.start_agent("run --mode standalone").wait_for_line(&["ERROR", "--bootstrap-kubeconfig", "token"]);
    provide_token(cluster, host);
    let _agent = start_joining(host);
    wait_ready(host);
    assert!(Issued::read(host).expiry > now());
}

/// One host's certificate is unknown to the server, and the server's is unknown to the other host.
#[test]
fn credentials_of_another_cluster_are_replaced() {
    sealed(|| {
        let Rig { cluster, hosts: [n1, n3, n4], .. } = &Rig::bare([Near(1), Near(3), Near(4)]);
        let _first = join_by_token(cluster, n1, "");
        let hosts = [n3, n4];
        let ours: Value = Issued::read(n1).text.parse().unwrap();
        let agents = [(hosts[0], false), (hosts[1], true)].map(|(host, foreign_server)| {
            sh(&format!(
                "cd {}; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
             -subj /O=system:nodes/CN=system:node:{} -keyout foreign.key -out foreign.crt",
                host.dir, host.name
            ));
            let [certificate, key] = ["crt", "key"].map(|kind| format!("{}/foreign.{kind}", host.dir));
            let mut file = ours.clone();
            file["users"][0]["user"] = json!({"client-certificate": certificate, "client-key": key});
            if foreign_server {
                file["clusters"][0]["cluster"]["certificate-authority"] = certificate.into();
            }
            write(&format!("{}/kubeconfig", host.state_dir), file.to_string());
            provide_token(cluster, host);
            (start_joining(host), if foreign_server { "invalid peer certificate" } else { "status 401" })
        });
        for (host, (agent, complaint)) in hosts.into_iter().zip(&agents) {
            agent.wait_for_log(complaint);

            wait("a heartbeat", || !cluster.lease(&host.name).is_null());
        }
    })
}

/// An agent whose kubeconfig names a CA file, and a certificate and key behind the link `current`.
struct Rotation<'a> {
    cluster: &'a Cluster,
    host: &'a Host,
    agent: Process,
}

impl<'a> Rotation<'a> {
    fn waits_for_its_files(cluster: &'a Cluster, host: &'a Host) -> Self {
        let flags = format!("--kubeconfig {DIR}/rotated.conf {METRICS}");
        let agent = host.start_agent(&format!("run --mode standalone --log-level debug {flags}"));
        let rotation = Rotation { cluster, host, agent };
        rotation.agent.wait_for_line(&["ERROR", "rotated.conf"]);
        write("ca.crt", cluster.certificate("another authority", &[], HOUR).certificate);
        rotation.issue("short", Duration::from_secs(25));
        rotation.use_user(json!({"client-certificate": "current/crt", "client-key": "current/key"}));
        rotation.agent.wait_for_log("invalid peer certificate");
        write("ca.crt", read("ca.crt") + &read(&cluster.ca_file));
        wait("the Lease", || !cluster.lease("n2").is_null());
        rotation
    }

    fn issue(&self, folder: &str, lifetime: Duration) {
        let pair = self.cluster.certificate(ROTATED, &["system:nodes"], lifetime);
        write(&format!("{folder}/crt"), pair.certificate);
        write(&format!("{folder}/key"), pair.key);
        sh(&format!("cd {DIR}; ln -s {folder} next; mv -T next current"));
    }

    fn use_user(&self, user: Value) {
        write("rotated.conf", read(&self.cluster.kubeconfig_with(user)).replace(&self.cluster.ca_file, "ca.crt"));
    }

    /// Changes the Node until the agent, which reads it after each change, has succeeded as `user`.
    fn acts_as(&self, user: &str) {
        let successes =
            || self.cluster.responses_to(user).iter().filter(|it| it["responseStatus"]["code"] == 200).count();
        let before = successes();
        self.prod_until(&format!("a request by {user}"), || successes() > before);
    }

    fn prod_until(&self, what: &str, done: impl Fn() -> bool) {
        wait(what, || {
            let change = json!({"metadata": {"annotations": {"changed": Timestamp::now()}}});
            self.cluster.patch("/api/v1/nodes/n2", &change);
            done()
        });
    }

    fn follows_a_swapped_link_past_expiry(&self) {
        let expiry = scrape(self.host)[EXPIRY];
        self.issue("long", HOUR);
        wait("a heartbeat after the expiry", || renew_time(&self.cluster.lease("n2")) > expiry);
        assert!(scrape(self.host)[EXPIRY] > expiry);
        assert_eq!(self.agent.count_in_log("status 401"), 0);
    }

    fn survives(&self, file: &str, damaged: &str, user: &str) {
        let whole = read(file);
        for (contents, level) in [(damaged, "WARN"), (&whole, "INFO")] {
            let before = self.agent.count_in_log(level);
            write(file, contents);
            self.prod_until(&format!("{level} about {file}"), || self.agent.count_in_log(level) > before);
            self.acts_as(user);
        }
    }

    fn outlasts_half_written_files(&self) {
        for file in ["current/crt", "current/key", "rotated.conf"] {
            let whole = read(file);
            self.survives(file, &whole[..whole.len() / 2], ROTATED);
        }
        self.survives("ca.crt", "", ROTATED);
        let mut without_users: Value = read("rotated.conf").parse().unwrap();
        without_users["users"] = json!([]);
        self.survives("rotated.conf", &without_users.to_string(), ROTATED);
        // A new certificate whose key has not arrived yet.
        self.survives("current/crt", &read("short/crt"), ROTATED);
        assert_never_logged(&self.agent, &read("current/key"));
    }

    fn follows_the_kubeconfig_and_a_token_file(&self) {
        let accounts = "--serviceaccount default:first --serviceaccount default:second";
        self.cluster.kubectl(&format!("create clusterrolebinding tokens --clusterrole cluster-admin {accounts}"));
        for account in ["first", "second"] {
            self.cluster.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": account}}));
            let token = self.cluster.kubectl(&format!("create token {account}"));
            write("token", format!("{}\n", token.trim()));
            if account == "first" {
                self.use_user(json!({"tokenFile": "token"}));
            }
            self.acts_as(&format!("system:serviceaccount:default:{account}"));
            assert_eq!(self.agent.count_in_log(token.trim()), 0);
        }
        self.survives("token", "", "system:serviceaccount:default:second");
    }

    /// A token that has expired makes the plugin run again within a request.
    fn keeps_a_failing_plugin_out_of_the_log(&self) {
        let (version, token) = ("client.authentication.k8s.io/v1", read("token"));
        let status = json!({"token": token.trim(), "expirationTimestamp": "2000-01-01T00:00:00Z"});
        let reply = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let script = write("plugin.sh", format!("echo '{reply}'; test ! -e {DIR}/plugin-fails"));
        let exec = json!({"apiVersion": version, "command": "sh", "args": [script], "interactiveMode": "Never"});
        self.use_user(json!({"exec": exec}));
        (0..2).for_each(|_| self.acts_as("system:serviceaccount:default:second"));
        write("plugin-fails", "");
        self.prod_until("the complaint", || self.agent.count_lines(&["WARN", "exit status: 1"]) > 0);
        assert_eq!(self.agent.count_in_log(&token[token.len() - 40..token.len() - 10]), 0);
    }
}
