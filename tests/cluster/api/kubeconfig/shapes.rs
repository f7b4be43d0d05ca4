//! The table of the differential test: kubeconfigs and proxy variables, and what must come of each.

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::*;

use super::differential::{RANCHER_PATH, SECRET, Stage};
use Expected::{Both, Neither, OnlyKubectl};

const FIRST: &str = "system:serviceaccount:default:first";
const SECOND: &str = "system:serviceaccount:default:second";
const SEC1: Expected = Both("sec1");

#[derive(Clone, Copy, Debug)]
pub enum Expected {
    /// The user that both log in as.
    Both(&'static str),
    /// The cause that the agent names.
    OnlyKubectl(&'static str),
    Neither(&'static str),
}

pub struct Shape {
    pub name: String,
    pub file: Vec<u8>,
    /// Assignments for a shell.
    pub variables: String,
    pub is_proxied: bool,
    pub expected: Expected,
}

pub fn all(stage: &Stage) -> Vec<Shape> {
    let groups = [distributions(stage), files(), keys(), servers(stage), logins(stage), plugins(stage), proxies(stage)];
    groups.into_iter().flatten().collect()
}

fn shape(name: &str, file: impl Into<Vec<u8>>, expected: Expected) -> Shape {
    Shape { name: name.to_owned(), file: file.into(), variables: String::new(), is_proxied: false, expected }
}

/// As kubectl lays a file out. `cluster` and `user` hold a field on each line.
fn config(cluster: &str, user: &str) -> String {
    let (cluster, user) = (cluster.replace('\n', "\n    "), user.replace('\n', "\n    "));
    format!(
        "apiVersion: v1
clusters:
- cluster:
    {cluster}
  name: kubernetes
contexts:
- context:
    cluster: kubernetes
    user: someone
  name: someone@kubernetes
current-context: someone@kubernetes
kind: Config
preferences: {{}}
users:
- name: someone
  user:
    {user}
"
    )
}

fn data(file: &str) -> String {
    BASE64_STANDARD.encode(read(&format!("user/{file}")))
}

fn at(server: &str) -> String {
    format!("server: {server}\ncertificate-authority-data: {}", data("ca.crt"))
}

fn inline(name: &str) -> String {
    let (certificate, key) = (data(&format!("{name}.crt")), data(&format!("{name}.key")));
    format!("client-certificate-data: {certificate}\nclient-key-data: {key}")
}

fn with_user(user: &str) -> String {
    config(&at(API_URL), user)
}

fn with_cluster(cluster: &str) -> String {
    config(cluster, &inline("sec1"))
}

fn distributions(stage: &Stage) -> Vec<Shape> {
    let token = format!("token: \"{}\"", stage.tokens[0]);
    write("user/k3s.crt", read("user/sec1.crt") + &read("user/ca.crt"));
    write("user/k3s.key", sh(&format!("openssl ec -in {DIR}/user/sec1.key")));
    let both = write("user/pki/kubelet-client-current.pem", read("user/sec1.crt") + &read("user/sec1.key"));
    let extension = "extensions:\n- extension: {last-update: 'Mon, 01 Jan', provider: minikube}\n  name: cluster_info";
    vec![
        shape("kubeadm admin", with_user(&inline("pkcs1")), Both("pkcs1")),
        shape("kubeadm kubelet", with_user(&format!("client-certificate: {both}\nclient-key: {both}")), SEC1),
        shape("k3s", config(&at("https://127.0.0.1:16443"), &inline("k3s")), SEC1),
        shape("MicroK8s", config(&at("https://127.0.0.1:16443"), &token), Both(FIRST)),
        shape("Rancher", config(&at(&format!("\"https://{API_IP}{RANCHER_PATH}\"")), &token), Both(FIRST)),
        shape("Rancher with a slash", config(&at(&format!("https://{API_IP}{RANCHER_PATH}/")), &token), Both(FIRST)),
        shape("minikube", with_cluster(&format!("{}\n{extension}", at(API_URL))), SEC1),
    ]
}

fn files() -> Vec<Shape> {
    let plain = with_user(&inline("sec1"));
    let wrapped = |file: &str| sh(&format!("base64 {DIR}/user/{file} | sed 's/^/  /'"));
    let cluster = format!("server: {API_URL}\ncertificate-authority-data: |\n{}", wrapped("ca.crt"));
    let user =
        format!("client-certificate-data: |\n{}client-key-data: |-\n{}", wrapped("sec1.crt"), wrapped("sec1.key"));
    let utf16 = Vec::from_iter(format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes));
    let empty_cluster = "certificate-authority: ''\nproxy-url: ''\ntls-server-name: ''\nextensions: null";
    let empty_user = "token: ''\ntokenFile: ''\nas: ''\nusername: ''\npassword: ''\nclient-key: ''\nexec: null";
    let empty = config(&format!("{}\n{empty_cluster}", at(API_URL)), &format!("{}\n{empty_user}", inline("sec1")));
    let unused = "users:\n- {name: a, user: {auth-provider: {name: gcp, config: null}}}\n- {name: b}\n";
    let relative = config(
        &format!("server: {API_URL}\ncertificate-authority: ca.crt"),
        "client-certificate: ./sec1.crt\nclient-key: ../user/sec1.key",
    );
    let merged = plain.replace("- context:\n", "- context:\n    <<: &common {namespace: default}\n");
    let json = sh(&format!("'{}' config view --raw -o json --kubeconfig {}", program("kubectl"), write("a", &plain)));
    vec![
        shape("wrapped base64", config(&cluster, &user), SEC1),
        shape("document markers", format!("---\n{plain}---\n"), SEC1),
        shape("a second document", format!("{plain}---\nkind: Secret\n"), SEC1),
        shape("BOM and CRLF", format!("\u{feff}{plain}").replace('\n', "\r\n"), SEC1),
        shape("UTF-16", &utf16[..], SEC1),
        shape("JSON", json, SEC1),
        shape("a merge key", merged, SEC1),
        shape("a repeated key", format!("current-context: old\n{plain}"), SEC1),
        shape("no kind", plain.replace("kind: Config\n", "").replace("apiVersion: v1\n", ""), SEC1),
        shape("empty fields", empty, SEC1),
        shape("unused entries", plain.replace("users:\n", unused), SEC1),
        shape("relative paths", relative, SEC1),
        shape("UTF-16 cut short", &utf16[..101], Neither("not a valid kubeconfig")),
        shape("not YAML", format!("users: [{SECRET}"), Neither("not a valid kubeconfig")),
        shape("not base64", plain.replace("key-data: ", "key-data: ?"), Neither("client-key-data is not base64")),
    ]
}

fn keys() -> Vec<Shape> {
    let pair =
        |certificate: &str, key: &str| with_user(&format!("client-certificate: {certificate}\nclient-key: {key}"));
    let trusting = |file: &str| with_cluster(&format!("server: {API_URL}\ncertificate-authority: {file}"));
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    write("user/bundle.crt", format!("{damaged}{}{}", read("user/self-signed.crt"), read("user/ca.crt")));
    for file in ["sec1.crt", "sec1.key"] {
        write(&format!("user/crlf-{file}"), read(&format!("user/{file}")).replace('\n', "\r\n"));
    }
    let mut shapes = Vec::from_iter(
        ["v1", "pkcs8", "sec1", "p384", "ed25519"].map(|name| shape(name, with_user(&inline(name)), Both(name))),
    );
    shapes.extend([
        shape("text before the PEM", pair("bag.pem", "bag.pem"), SEC1),
        shape("PEM with CRLF", pair("crlf-sec1.crt", "crlf-sec1.key"), SEC1),
        shape("text before the CA", trusting("text-ca.crt"), SEC1),
        shape("a bundle with a damaged CA", trusting("bundle.crt"), SEC1),
        shape("P-521", with_user(&inline("p521")), OnlyKubectl("client key is of a kind that")),
        shape("RSA 1024", with_user(&inline("rsa1024")), OnlyKubectl("client key is of a kind that")),
        shape("another key", pair("v1.crt", "sec1.key"), Neither("does not belong")),
        shape("a passphrase", pair("sec1.crt", "encrypted.key"), Neither("has a passphrase")),
        shape("no key", with_user("client-certificate: sec1.crt"), Neither("has no key")),
        shape("another CA", trusting("self-signed.crt"), Neither("did not sign its certificate")),
        shape("a key for a CA", trusting("sec1.key"), Neither("holds no certificate")),
    ]);
    shapes
}

fn servers(stage: &Stage) -> Vec<Shape> {
    let named = at("https://api.lab.example:6443");
    let insecure =
        |word| with_cluster(&format!("server: https://api.lab.example:6443\ninsecure-skip-tls-verify: {word}"));
    let front = |port: u16, authority: &str| {
        let cluster = format!("server: https://{API_IP}:{port}{RANCHER_PATH}\ncertificate-authority: {authority}");
        config(&cluster, &format!("token: {}", stage.tokens[0]))
    };
    let no_user = |server: &str| config(&format!("server: {server}"), "").replace("    user: someone\n", "");
    let with_roots =
        |file: &str, shape| Shape { variables: format!("SSL_CERT_FILE={file} SSL_CERT_DIR=/none"), ..shape };
    let no_ca = with_cluster(&format!("server: {API_URL}"));
    vec![
        shape("a trailing slash", with_cluster(&at(&format!("{API_URL}/"))), SEC1),
        shape("IPv6", with_cluster(&at("https://[2001:db8::2]:6443")), SEC1),
        shape("a login in the URL", with_cluster(&at(&format!("https://me:{SECRET}@{API_IP}:6443"))), SEC1),
        shape("tls-server-name", with_cluster(&format!("{named}\ntls-server-name: 10.96.0.1")), SEC1),
        shape("insecure, in YAML 1.1", insecure("yes"), SEC1),
        with_roots("/dev/null", shape("insecure, on a host with no roots", insecure("true"), SEC1)),
        with_roots(&format!("{DIR}/user/ca.crt"), shape("the host's roots", no_ca, SEC1)),
        shape("kubectl proxy", no_user(&format!("http://{API_IP}:8001{RANCHER_PATH}")), Both(SECOND)),
        shape("kubectl proxy with no scheme", no_user(&format!("{API_IP}:8002")), Both(SECOND)),
        shape(
            "a token, which plain HTTP must not carry",
            config(&format!("server: http://{API_IP}:8002"), &format!("token: {}", stage.tokens[0])),
            Both(SECOND),
        ),
        shape("a CA that serves", front(444, "self-signed.crt"), OnlyKubectl("marked CA:TRUE")),
        shape("a server with P-521", front(445, "p521-server.crt"), OnlyKubectl("no cipher or kind of key")),
        shape("no scheme", with_cluster(&at("192.0.2.2:6443")), Neither("has no scheme; put https://")),
        shape("another name", with_cluster(&named), Neither("not valid for name")),
        shape("a bad port", with_cluster(&at("https://192.0.2.2:65979")), Neither("not a URL")),
        shape("a long path", with_cluster(&at(&format!("{API_URL}/{}", "a".repeat(65_500)))), Neither("longer than")),
    ]
}

fn logins(stage: &Stage) -> Vec<Shape> {
    let [first, second] = &stage.tokens;
    write("user/token", format!("{second}\n"));
    let impersonating = "as: other\nas-uid: '7'\nas-groups: [a, b]\nas-user-extra: {example.org/reason: [test]}";
    let provider =
        |name: &str, settings: &str| with_user(&format!("auth-provider: {{name: {name}, config: {settings}}}"));
    let oidc = format!("{{idp-issuer-url: 'https://{API_IP}', client-id: a, id-token: {first}}}");
    vec![
        shape("tokenFile", with_user("tokenFile: token"), Both(SECOND)),
        shape("token and tokenFile", with_user(&format!("token: {first}\ntokenFile: token")), Both(SECOND)),
        shape("token and a missing tokenFile", with_user(&format!("token: {first}\ntokenFile: gone")), Both(FIRST)),
        shape("token and an empty tokenFile", with_user(&format!("token: {first}\ntokenFile: /dev/null")), Both(FIRST)),
        shape("token and certificate", with_user(&format!("token: {first}\n{}", inline("sec1"))), SEC1),
        shape("token and a lone key", with_user(&format!("token: {first}\nclient-key: gone")), Both(FIRST)),
        shape("impersonation", with_user(&format!("{}\n{impersonating}", inline("sec1"))), Both("other")),
        shape("oidc", provider("oidc", &oidc), Both(FIRST)),
        shape("gcp", provider("gcp", "{cmd-path: /bin/true}"), Neither("not in kubectl any more")),
        shape("azure", provider("azure", "{}"), Neither("not in kubectl any more")),
        shape("a wrong token", with_user(&format!("token: {SECRET}")), Neither("rejects the credentials")),
        shape("a broken token", with_user(&format!("token: \"{SECRET}\\nx\"")), Neither("line break")),
    ]
}

fn plugins(stage: &Stage) -> Vec<Shape> {
    // It answers only if its arguments, its variables and KUBERNETES_EXEC_INFO have arrived.
    let script = "#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" | grep -q \"$EXPECT\" && test \"$EXPECT\" && cat \"$1\"\n";
    sh(&format!("chmod +x {}", write("user/bin/plugin", script)));
    let exec = |name: &str, version: &str, status: Value, command: &str, expect: &str, more: &str| {
        let version = format!("client.authentication.k8s.io/{version}");
        let reply = json!({"apiVersion": version, "kind": "ExecCredential", "spec": {}, "status": status});
        let reply = write(&format!("user/{name}.json"), format!("{reply:#}"));
        let env = format!("[{{name: EXPECT, value: '{expect}'}}]");
        with_user(&format!("exec: {{apiVersion: {version}, command: {command}, args: [{reply}], env: {env}, {more}}}"))
    };
    let token = json!({"token": stage.tokens[0], "expirationTimestamp": "2099-01-01T00:00:00Z"});
    let pair = json!({"clientCertificateData": read("user/sec1.crt"), "clientKeyData": read("user/sec1.key")});
    let gke = "provideClusterInfo: true, installHint: Install it, interactiveMode: IfAvailable";
    let failing = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: 'false', args: null, env: null}";
    vec![
        Shape {
            variables: format!("PATH={DIR}/user/bin:$PATH"),
            ..shape("EKS", exec("eks", "v1beta1", token.clone(), "plugin", "v1beta1", ""), Both(FIRST))
        },
        shape("GKE", exec("gke", "v1beta1", token.clone(), "bin/plugin", API_URL, gke), Both(FIRST)),
        shape("AKS", exec("aks", "v1", token, "./bin/plugin", "ExecCredential", "interactiveMode: Never"), Both(FIRST)),
        shape("Teleport", exec("tsh", "v1beta1", pair, "bin/plugin", "ExecCredential", ""), SEC1),
        shape("a plugin beside a token", with_user(&format!("{failing}\ntoken: {}", stage.tokens[0])), Both(FIRST)),
        shape("a plugin beside a certificate", with_user(&format!("{failing}\n{}", inline("sec1"))), SEC1),
        shape("a failing plugin", with_user(failing), Neither("the exec plugin false")),
    ]
}

fn proxies(stage: &Stage) -> Vec<Shape> {
    let (http, socks) = (format!("{API_IP}:{}", stage.http.port), format!("{API_IP}:{}", stage.socks.port));
    let login = format!("m%65:{SECRET}%40%2F");
    let (by_address, loopback) = (at(API_URL), at("https://127.0.0.1:16443"));
    let by_name = |name: &str| format!("{}\ntls-server-name: {API_IP}", at(&format!("https://{name}")));
    let (named, localhost) = (by_name("api.lab.example:6443"), by_name("localhost:16443"));
    let via = |cluster: &str, url: String| format!("{cluster}\nproxy-url: {url}");
    let except = |list: &str| format!("HTTPS_PROXY=http://{http} NO_PROXY='{list}'");
    let table = [
        (via(&by_address, format!("http://{http}")), String::new(), true),
        (via(&by_address, format!("http://{login}@{http}/")), "NO_PROXY='*'".to_owned(), true),
        (via(&by_address, format!("https://{API_IP}:3129")), String::new(), true),
        (via(&by_address, format!("socks5://{socks}")), format!("HTTPS_PROXY={http}"), true),
        (via(&by_name("only.the.proxy.knows"), format!("socks5://{login}@{socks}")), String::new(), true),
        (via(&loopback, format!("http://{http}")), String::new(), true),
        (by_address.clone(), format!("https_proxy={http}"), true),
        (by_address.clone(), format!("HTTPS_PROXY={login}@{http} https_proxy=socks5://{socks}"), true),
        (by_address.clone(), format!("HTTPS_PROXY= https_proxy=http://me:{SECRET}@x@{http}/"), true),
        (by_address.clone(), format!("HTTPS_PROXY=http://me@{http}"), true),
        (named.clone(), format!("HTTPS_PROXY=socks5h://{socks}"), true),
        (by_address.clone(), format!("HTTP_PROXY={http} ALL_PROXY={http}"), false),
        (by_address.clone(), "HTTPS_PROXY= NO_PROXY=,".to_owned(), false),
        (by_address.clone(), format!("HTTPS_PROXY='%{SECRET} ?'"), false),
        (by_address.clone(), format!("HTTPS_PROXY={http} NO_PROXY= no_proxy={API_IP}"), false),
        (by_address.clone(), format!("HTTPS_PROXY={http} NO_PROXY=$(printf '\\377'),{API_IP}"), false),
        (loopback, except(""), false),
        (localhost, except(""), false),
        (by_address.clone(), except("*"), false),
        (by_address.clone(), except("localhost,,10.0.0.0/8, 192.0.2.0/24,"), false),
        (by_address.clone(), except("192.0.2.2:6443"), false),
        (by_address.clone(), except("192.0.2.2:443,192.0.2.*,api.lab.example,a b,[,::/0"), true),
        (at("https://[2001:db8::2]:6443"), except("2001:db8::/64"), false),
        (at("https://[2001:db8::2]:6443"), except("2001:db8::3"), true),
        (named.clone(), except("LAB.example"), false),
        (named.clone(), except(".example:6443"), false),
        (named.clone(), except("a,*.lab.example"), false),
        (named, except("ab.example,.api.lab.example,lab.example:443,192.0.2.0/24"), true),
    ];
    let mut shapes = Vec::from_iter(table.into_iter().enumerate().map(|(row, (cluster, variables, is_proxied))| {
        Shape { variables, is_proxied, ..shape(&format!("proxies, row {}", row + 1), with_cluster(&cluster), SEC1) }
    }));
    let proxied = |url: &str| with_cluster(&via(&by_address, url.replace("@", &format!("{login}@{API_IP}"))));
    shapes.extend([
        shape("a dead proxy", proxied("http://@:1"), Neither("through the proxy http://")),
        shape("a dead SOCKS proxy", proxied("socks5://@:1"), Neither("Connection refused")),
        shape("an unknown kind of proxy", proxied("ftp://@:1"), Neither("its proxy-url is not")),
    ]);
    shapes
}
