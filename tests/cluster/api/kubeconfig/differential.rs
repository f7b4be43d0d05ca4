//! kubectl and the agent get the same kubeconfig and variables. They must log in as one user, by one way.

use lab::*;

use super::relays::Relay;
use super::shapes::{self, Expected, Shape};

/// Stands for every password and made-up token in the shapes.
pub const SECRET: &str = "s3cret";
pub const RANCHER_PATH: &str = "/k8s/clusters/c-m-1";

/// What the shapes are made of. The files are in the folder `user`.
pub struct Stage {
    pub http: Relay,
    pub socks: Relay,
    /// Of the service accounts `first` and `second`.
    pub tokens: [String; 2],
    _servers: Vec<Process>,
}

const MAKE_FILES: &str = r#"
cp ../cluster/ca.crt .
echo extendedKeyUsage=clientAuth > v3
sign() {
    name=$1; shift
    openssl req -new -key $name.key -subj /O=system:masters/CN=$name |
        openssl x509 -req -CA ca.crt -CAkey ../cluster/ca.key -set_serial 7 -days 1 -out $name.crt "$@"
}
openssl genrsa -traditional -out pkcs1.key 2048
openssl pkey -in pkcs1.key -out pkcs8.key
openssl ecparam -genkey -name prime256v1 -out sec1.key
openssl ecparam -genkey -name secp384r1 -noout -out p384.key
openssl ecparam -genkey -name secp521r1 -noout -out p521.key
openssl genpkey -algorithm ed25519 -out ed25519.key
openssl genrsa -out rsa1024.key 1024
openssl pkey -in sec1.key -aes256 -passout pass:word -out encrypted.key
for name in pkcs1 pkcs8 sec1 p384 p521 ed25519 rsa1024; do sign $name -extfile v3; done
cp pkcs8.key v1.key; sign v1
(openssl x509 -in ca.crt -text; openssl pkey -in sec1.key -pubout) > text-ca.crt
openssl pkcs12 -export -in sec1.crt -inkey sec1.key -passout pass: | openssl pkcs12 -nodes -passin pass: -out bag.pem
serve="openssl req -x509 -subj /CN=front -days 1 -addext subjectAltName=IP:192.0.2.2"
$serve -key sec1.key -addext basicConstraints=critical,CA:TRUE -out self-signed.crt
$serve -key p521.key -out p521-server.crt
"#;

impl Stage {
    fn set(cluster: &Cluster, host: &Host) -> Stage {
        sh(&format!("mkdir -p {DIR}/user; cd {DIR}/user\n{MAKE_FILES}"));
        let tokens = ["first", "second"].map(|account| {
            cluster.create("/api/v1/namespaces/default/serviceaccounts", &json!({"metadata": {"name": account}}));
            cluster.kubectl(&format!("create token {account}")).trim().to_owned()
        });
        host.sh(&format!("echo '127.0.0.1 localhost\n{API_IP} api.lab.example' > /etc/hosts"));

        let (http, socks) = (Relay::http(), Relay::socks());
        let tls = |port: u16, certificate: &str, key: &str, to: u16| {
            let listen = format!("OPENSSL-LISTEN:{port},fork,verify=0,cert={DIR}/{certificate},key={DIR}/{key}");
            start(&format!("tls-{port}"), &format!("socat -d -d {listen} TCP:{API_IP}:{to}"))
        };
        // These pass a caller's token on, and otherwise act as `second`.
        let as_second = cluster.kubeconfig_with(json!({"token": tokens[1]}));
        let fronts = [(8001, RANCHER_PATH), (8002, "")].map(|(port, path)| {
            let flags = format!("--address {API_IP} --port {port} --accept-hosts . --api-prefix {path}/");
            start(&format!("front-{port}"), &format!("'{}' proxy --kubeconfig {as_second} {flags}", program("kubectl")))
        });
        fronts.iter().for_each(|front| drop(front.wait_for_log("Starting to serve")));
        let mut servers = vec![
            tls(443, "cluster/apiserver.crt", "cluster/apiserver.key", 8001),
            tls(444, "user/self-signed.crt", "user/sec1.key", 8001),
            tls(445, "user/p521-server.crt", "user/p521.key", 8001),
            tls(3129, "cluster/apiserver.crt", "cluster/apiserver.key", http.port),
            host.start("loopback", &format!("socat -d -d TCP-LISTEN:16443,fork,bind=127.0.0.1 TCP:{API_IP}:6443")),
        ];
        servers.iter().for_each(|server| drop(server.wait_for_log("listening on")));
        servers.extend(fronts);
        Stage { http, socks, tokens, _servers: servers }
    }

    /// What the proxies were last asked for.
    fn way(&self) -> Option<String> {
        [self.http.take_callers(), self.socks.take_callers()].concat().pop()
    }
}

/// The user that the server saw, or the complaint.
type Login = Result<String, String>;

fn kubectl(host: &Host, variables: &str, file: &str) -> Login {
    let flags = format!("--kubeconfig {file} --cache-dir {DIR}/kubectl -o jsonpath={{.status.userInfo.username}}");
    let output = host.run(&format!("{variables} timeout 60 '{}' auth whoami {flags} </dev/null", program("kubectl")));
    if output.ok() { Ok(output.stdout) } else { Err(output.stderr) }
}

fn agent(host: &Host, variables: &str, file: &str) -> Login {
    let output = host.run(&format!("{variables} timeout 60 '{}' doctor -o json --kubeconfig {file}", agent_binary()));
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(output.code <= 1 && !said.contains("panicked") && !said.contains(SECRET), "{file}: {said}");
    let report: Value = output.stdout.parse().unwrap();
    let detail = |name: &str| {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
        check["detail"].as_str().unwrap().to_owned()
    };
    let credentials = detail("credentials");
    match credentials.split_once(" logs in as ") {
        Some((_, user)) => Ok(user.to_owned()),
        None => Err(format!("{credentials}; {}", detail("api-server"))),
    }
}

fn discrepancy(stage: &Stage, host: &Host, shape: &Shape) -> Option<String> {
    let file = write(&format!("user/{}.conf", shape.name.replace(|c: char| !c.is_alphanumeric(), "-")), &shape.file);
    let (theirs, their_way) = (kubectl(host, &shape.variables, &file), stage.way());
    let (ours, our_way) = (agent(host, &shape.variables, &file), stage.way());
    let names = |cause: &str| ours.as_ref().is_err_and(|complaint| complaint.contains(cause));
    let is_as_expected = match shape.expected {
        Expected::Both(user) => theirs.as_deref() == Ok(user) && ours == theirs && our_way == their_way,
        Expected::OnlyKubectl(cause) => theirs.is_ok() && names(cause),
        Expected::Neither(cause) => theirs.is_err() && names(cause),
    };
    let is_as_expected = is_as_expected && our_way.is_some() == shape.is_proxied;
    let seen = format!("kubectl {theirs:?} by {their_way:?}\n  agent {ours:?} by {our_way:?}");
    (!is_as_expected).then(|| format!("{}: expected {:?}\n  {seen:.900}", shape.name, shape.expected))
}

#[test]
fn the_agent_gets_through_wherever_kubectl_does() {
    sealed_for(900, || {
        let network = Network::new();
        let (n1, cluster) = (network.host(1), Cluster::start(&network));
        let stage = Stage::set(&cluster, &n1);
        let shapes = shapes::all(&stage);
        let found: Vec<String> = shapes.iter().filter_map(|shape| discrepancy(&stage, &n1, shape)).collect();
        assert!(found.is_empty(), "{} of {} shapes:\n{}", found.len(), shapes.len(), found.join("\n"));
        println!("{} shapes agree", shapes.len());
    });
}
