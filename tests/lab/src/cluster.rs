//! A real control plane: etcd and kube-apiserver, with controllers and a scheduler on request.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fs};

use serde_json::{Value, json};

use crate::api::Client;
use crate::host::Host;
use crate::network::{API_IP, Network};
use crate::peers::peer;
use crate::pki::{Authority, Certificate, DAY};
use crate::process::{Output, Process, Signal, Usage, program, read, run, sh, start, write};
use crate::seal::DIR;
use crate::wait::{wait, wait_within};

pub const API_URL: &str = "https://192.0.2.2:6443";

/// Trades memory for a faster start.
const LAZY_GC: &str = "GOGC=400 GOMEMLIMIT=2GiB";

pub struct Cluster {
    /// The path of the CA's certificate.
    pub ca_file: String,
    /// The path of a kubeconfig in the group system:masters, whose requests are not audited.
    pub admin_kubeconfig: String,
    pub(crate) authority: Arc<Authority>,
    client: Client,
    etcd: Mutex<Process>,
    apiserver: Mutex<Option<Process>>,
    /// The controllers and the scheduler.
    others: Mutex<Vec<Process>>,
}

/// Where etcd's data is kept as an API server's first start leaves it. Writing that takes a third of a start's
/// processor time. It lies beside the running test, and holds for these programs and the flags in this file.
fn seed_path() -> String {
    let built = ["etcd", "kube-apiserver"].map(|name| fs::metadata(program(name)).unwrap().modified().unwrap());
    let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((built, include_str!("cluster.rs")));
    env::current_exe().unwrap().with_file_name(format!("etcd-{key:016x}")).display().to_string()
}

fn start_etcd() -> Process {
    let flags = "--unsafe-no-fsync --quota-backend-bytes=4000000000 --heartbeat-interval=50 --election-timeout=250";
    let etcd = start(
        "etcd",
        &format!("ETCD_UNSUPPORTED_ARCH=arm64 '{}' --data-dir={DIR}/cluster/etcd {flags}", program("etcd")),
    );
    // Moves etcd past version 1, so that a watch from there counts as expired.
    let put = r#"curl -sf -m 5 -d '{"key": "bGFi"}' http://127.0.0.1:2379/v3/kv/put"#;
    wait("etcd", || run(&format!("{put}; {put}")).ok());
    etcd
}

impl Cluster {
    /// A ready API server with the Node authorizer, RBAC, NodeRestriction, bootstrap tokens and an audit log.
    pub fn start(network: &Network) -> Self {
        let seed = seed_path();
        let is_seeded = Path::new(&seed).exists();
        if is_seeded {
            sh(&format!("mkdir -p {DIR}/cluster; cp -R --sparse=always '{seed}' {DIR}/cluster/etcd"));
        }
        let cluster = Self::stopped(network);
        cluster.start_apiserver();
        if !is_seeded {
            cluster.back_up();
            // Other tests may do the same at this moment, and the first rename wins.
            sh(&format!(
                "partial=$(mktemp -d '{seed}.XXXXXX'); cp -R --sparse=always {DIR}/cluster/backup/. \"$partial\"
                 mv -T \"$partial\" '{seed}' || rm -r \"$partial\""
            ));
        }
        cluster
    }

    /// Credentials and etcd, with no API server until [`Self::start_apiserver`].
    pub fn stopped(_: &Network) -> Self {
        let authority = Arc::new(Authority::new());
        let ca_file = save("ca", &authority.own()).0;
        save("apiserver", &authority.server());
        save("service-accounts", &authority.server());
        let rules = json!([{"level": "None", "userGroups": ["system:masters"]}, {"level": "Metadata"}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules});
        write("cluster/audit.json", policy.to_string());
        let client = Client::new(authority.client_tls("admin", &["system:masters"]));
        let (etcd, apiserver, others) = (Mutex::new(start_etcd()), Mutex::default(), Mutex::default());
        let mut cluster = Self { ca_file, admin_kubeconfig: String::new(), authority, client, etcd, apiserver, others };
        cluster.admin_kubeconfig = cluster.kubeconfig("admin", &["system:masters"]);
        cluster
    }

    /// Starts the API server and waits until it is ready.
    pub fn start_apiserver(&self) {
        self.start_apiserver_with("");
    }

    /// As [`Self::start_apiserver`], with more flags. Pods get no token unless these enable that admission plugin.
    pub fn start_apiserver_with(&self, flags: &str) {
        let tokens = if flags.contains("=ServiceAccount") { "" } else { "--disable-admission-plugins=ServiceAccount" };
        let command = format!(
            "--chdir={DIR}/cluster {LAZY_GC} '{}' --etcd-servers=http://127.0.0.1:2379 --advertise-address={API_IP} \
             --tls-cert-file=apiserver.crt --tls-private-key-file=apiserver.key --client-ca-file=ca.crt \
             --enable-bootstrap-token-auth --authorization-mode=Node,RBAC --allow-privileged \
             --enable-admission-plugins=NodeRestriction {tokens} \
             --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=service-accounts.crt \
             --service-account-signing-key-file=service-accounts.key --service-cluster-ip-range=10.96.0.0/16,fd00:96::/112 \
             --audit-policy-file=audit.json --audit-log-path={DIR}/logs/audit.log --audit-log-maxsize=4000 \
             {flags}",
            program("kube-apiserver")
        );
        *self.apiserver.lock().unwrap() = Some(start("kube-apiserver", &command));
        let answers = |path| self.api("GET", path, &Value::Null).0 == 200;
        wait_within(180, "the API server to be ready", || {
            assert!(self.with_apiserver(Process::is_running), "the API server has exited");
            ["/readyz", "/api/v1/namespaces/kube-node-lease", "/api/v1/namespaces/default"].into_iter().all(answers)
        });
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop_apiserver(&self) {
        self.apiserver.lock().unwrap().take();
    }

    /// Copies etcd's data, as it would be after a power cut.
    pub fn back_up(&self) {
        let etcd = self.etcd.lock().unwrap();
        etcd.signal(Signal::SIGSTOP);
        wait("etcd to stand still", || {
            !run(&format!("grep -L stopped /proc/{}/task/*/status", etcd.pid())).stdout.contains("status")
        });
        sh(&format!("cd {DIR}/cluster; rm -rf backup; cp -a --sparse=always etcd backup"));
        etcd.signal(Signal::SIGCONT);
    }

    /// Puts etcd back to the backup, revision and all. The API server must be stopped.
    pub fn restore(&self) {
        let mut etcd = self.etcd.lock().unwrap();
        etcd.kill();
        sh(&format!("cd {DIR}/cluster; rm -rf etcd; mv backup etcd"));
        *etcd = start_etcd();
    }

    /// Moves etcd's revision on, by writes that the API server never sees.
    pub fn write_filler(&self, count: usize) {
        sh(&format!(r#"curl -sf -d '{{"key": "bGFi"}}' 'http://127.0.0.1:2379/v3/kv/put?[1-{count}]' > /dev/null"#));
    }

    /// Stops the API server's process, whose connections stay open and silent.
    pub fn freeze_apiserver(&self) {
        self.with_apiserver(|process| process.signal(Signal::SIGSTOP));
    }

    pub fn thaw_apiserver(&self) {
        self.with_apiserver(|process| process.signal(Signal::SIGCONT));
    }

    pub fn apiserver_usage(&self) -> Usage {
        self.with_apiserver(Process::usage)
    }

    fn with_apiserver<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        action(self.apiserver.lock().unwrap().as_ref().expect("a running API server"))
    }

    /// Starts kube-controller-manager for node lifecycle and certificates and, unless `cluster_cidrs` is empty, to
    /// allocate pod CIDRs. `--controllers=NAME` among `flags` adds a controller.
    pub fn start_controllers(&self, cluster_cidrs: &str, flags: &str) {
        let mut flags = format!(
            "--controllers=nodelifecycle,csrapproving,csrsigning --root-ca-file={0} --cluster-signing-cert-file={0} \
             --cluster-signing-key-file={DIR}/cluster/ca.key --kube-api-qps=200 --kube-api-burst=200 {flags}",
            self.ca_file
        );
        if !cluster_cidrs.is_empty() {
            flags += &format!(" --controllers=nodeipam --allocate-node-cidrs --cluster-cidr={cluster_cidrs}");
        }
        self.start_component("kube-controller-manager", &flags);
    }

    /// Kills the controllers and the scheduler.
    pub fn stop_controllers(&self) {
        self.others.lock().unwrap().clear();
    }

    pub fn start_scheduler(&self) {
        self.start_component("kube-scheduler", "");
    }

    fn start_component(&self, name: &str, flags: &str) {
        let common = format!("--kubeconfig={} --leader-elect=false --secure-port=0", self.admin_kubeconfig);
        self.others.lock().unwrap().push(start(name, &format!("{LAZY_GC} '{}' {common} {flags}", program(name))));
    }

    /// A client certificate that expires after `lifetime`, for at most two groups.
    pub fn certificate(&self, user: &str, groups: &[&str], lifetime: Duration) -> Certificate {
        self.authority.client(user, groups, lifetime)
    }

    /// Writes a kubeconfig with this `user` section, and returns its path.
    pub fn kubeconfig_with(&self, user: Value) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": API_URL, "certificate-authority": self.ca_file}}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        });
        write(&format!("cluster/{}.kubeconfig", fresh_name()), format!("{config:#}"))
    }

    /// The path of a kubeconfig for any user.
    pub fn kubeconfig(&self, user: &str, groups: &[&str]) -> String {
        let (certificate, key) = save(&fresh_name(), &self.certificate(user, groups, DAY));
        self.kubeconfig_with(json!({"client-certificate": certificate, "client-key": key}))
    }

    /// The path of a kubeconfig with the identity that the kubelet of `node` has.
    pub fn node_kubeconfig(&self, node: &str) -> String {
        self.kubeconfig(&format!("system:node:{node}"), &["system:nodes"])
    }

    /// Puts the host's node identity where the agent looks by default, and returns that path.
    pub fn enroll(&self, host: &Host) -> String {
        write(&format!("{}/kubeconfig", host.state_dir), read(&self.node_kubeconfig(&host.name)))
    }

    /// Lets every node identity list and watch Nodes.
    pub fn let_nodes_watch_nodes(&self) {
        let (rbac, name) = ("/apis/rbac.authorization.k8s.io/v1", json!({"name": "lab-peers"}));
        let rule = json!({"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]});
        self.create(&format!("{rbac}/clusterroles"), &json!({"metadata": name, "rules": [rule]}));
        let role = json!({"kind": "ClusterRole", "name": "lab-peers"});
        let binding =
            json!({"metadata": name, "roleRef": role, "subjects": [{"kind": "Group", "name": "system:nodes"}]});
        self.create(&format!("{rbac}/clusterrolebindings"), &binding);
        let asked = json!({"verb": "list", "resource": "nodes"});
        let review = json!({"spec": {"user": "any", "groups": ["system:nodes"], "resourceAttributes": asked}});
        wait("the new role to count", || {
            self.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)["status"]["allowed"] == true
        });
    }

    /// Runs kubectl as the administrator. It must succeed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments).success()
    }

    pub fn try_kubectl(&self, arguments: &str) -> Output {
        run(&self.kubectl_command(arguments))
    }

    fn kubectl_command(&self, arguments: &str) -> String {
        format!("'{}' --cache-dir={DIR}/kubectl --kubeconfig={} {arguments}", program("kubectl"), self.admin_kubeconfig)
    }

    /// One request as the administrator: the status, 0 without an answer, and the reply. PATCH is a JSON merge patch.
    pub fn api(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        self.client.call(method, path, content_type, body)
    }

    #[track_caller]
    fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, reply) = self.api(method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {reply}");
        reply
    }

    /// The object or list at `path`, or null after a 404.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        match self.api("GET", path, &Value::Null) {
            (200, object) => object,
            (404, _) => Value::Null,
            (status, reply) => panic!("GET {path}: {status} {reply}"),
        }
    }

    /// The items of the list at `path`.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.must("GET", path, &Value::Null)["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: &Value) -> Value {
        self.must("POST", path, object)
    }

    /// Applies a JSON merge patch, which replaces lists whole.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: &Value) -> Value {
        self.must("PATCH", path, patch)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.must("DELETE", path, &Value::Null);
    }

    /// The Node, or null.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("/api/v1/nodes/{name}"))
    }

    /// The Node's Lease, or null.
    #[track_caller]
    pub fn lease(&self, name: &str) -> Value {
        self.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"))
    }

    /// The Node's addresses of one type, in order.
    #[track_caller]
    pub fn addresses(&self, node: &str, kind: &str) -> Vec<String> {
        let node = self.node(node);
        let listed = node["status"]["addresses"].as_array().into_iter().flatten();
        listed.filter(|entry| entry["type"] == kind).map(|entry| entry["address"].as_str().unwrap().into()).collect()
    }

    /// The Node's condition of one type, or null.
    #[track_caller]
    pub fn condition(&self, node: &str, kind: &str) -> Value {
        let node = self.node(node);
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
    }

    /// The Events about one object.
    #[track_caller]
    pub fn events(&self, name: &str) -> Vec<Value> {
        self.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={name}"))
    }

    /// Creates a Node with no host behind it; see [`peer`].
    #[track_caller]
    pub fn add_peer(&self, name: &str, ips: &[&str], pod_cidrs: &[&str]) -> Value {
        self.create("/api/v1/nodes", &peer(name, ips, pod_cidrs))
    }

    /// Starts to record every later revision of the objects in the list at `path`.
    pub fn record(&self, path: &str) -> Recording {
        let version = self.get(path)["metadata"]["resourceVersion"].take();
        let separator = if path.contains('?') { '&' } else { '?' };
        let watch = format!("{path}{separator}watch=1&resourceVersion={}", version.as_str().expect("a list"));
        let process = start("watch", &self.kubectl_command(&format!("get --raw '{watch}'")));
        process.forget_log();
        Recording(process)
    }

    /// The audit events of the requests that `user` has sent, oldest first.
    pub fn requests_by(&self, user: &str) -> Vec<Value> {
        audit(user, "RequestReceived")
    }

    /// As [`Self::requests_by`], for requests that have ended. These have `responseStatus.code`.
    pub fn responses_to(&self, user: &str) -> Vec<Value> {
        audit(user, "ResponseComplete")
    }
}

fn audit(user: &str, stage: &str) -> Vec<Value> {
    let log = read("logs/audit.log");
    let events = log.lines().filter(|line| line.contains(user)).filter_map(|line| line.parse::<Value>().ok());
    events.filter(|event| event["stage"] == stage && event["user"]["username"] == user).collect()
}

pub(crate) fn fresh_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("user-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Returns the paths of the certificate and the key.
fn save(name: &str, pair: &Certificate) -> (String, String) {
    (write(&format!("cluster/{name}.crt"), &pair.certificate), write(&format!("cluster/{name}.key"), &pair.key))
}

/// A running watch. It ends with the API server.
pub struct Recording(Process);

impl Recording {
    /// The watch events that have arrived, each with `type` and `object`.
    pub fn events(&self) -> Vec<Value> {
        self.0.log().lines().filter_map(|line| line.parse().ok()).collect()
    }
}
