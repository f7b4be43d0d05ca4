//! Reads what `doctor` says, and runs its remedies.

use std::collections::BTreeSet;

use lab::*;

/// One run of `doctor -o json`.
pub struct Findings<'a> {
    host: &'a Host,
    pub code: i32,
    pub checks: Vec<Value>,
}

#[track_caller]
pub fn doctor<'a>(host: &'a Host, arguments: &str) -> Findings<'a> {
    doctor_under(host, "", arguments)
}

/// `wrapper` is a command that runs another. Every run is held to the rules that all findings follow.
#[track_caller]
pub fn doctor_under<'a>(host: &'a Host, wrapper: &str, arguments: &str) -> Findings<'a> {
    let output = host.run(&format!("exec timeout 120 {wrapper} '{}' doctor -o json {arguments}", agent_binary()));
    let report: Value = output.stdout.parse().unwrap_or_else(|_| panic!("no JSON: {}", output.stderr));
    let checks = report["checks"].as_array().unwrap().clone();
    for check in &checks {
        assert_ne!(check["detail"], "", "{check}");
        assert_eq!(check["status"] == "fail", check["remedy"] != "", "{check}");
        if check["status"] == "fail" {
            sh(&format!("sh -n {}", write("remedy.sh", check["remedy"].as_str().unwrap())));
        }
    }
    assert_eq!(output.ok(), checks.iter().all(|check| check["status"] != "fail"), "{report:#}");
    Findings { host, code: output.code, checks }
}

impl Findings<'_> {
    pub fn names(&self) -> String {
        self.checks.iter().map(|check| check["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn check(&self, name: &str) -> &Value {
        self.checks
            .iter()
            .find(|check| check["name"] == name)
            .unwrap_or_else(|| panic!("no {name} among {}", self.names()))
    }

    pub fn has_passed(&self, name: &str) -> bool {
        self.checks.iter().any(|check| check["name"] == name && check["status"] == "pass")
    }

    /// Returns the remedy.
    #[track_caller]
    fn expect(&self, name: &str, status: &str, detail: &str) -> &str {
        let check = self.check(name);
        let as_expected = check["status"] == status && check["detail"].as_str().unwrap().contains(detail);
        assert!(as_expected, "expected {status} with {detail:?}: {check:#}");
        check["remedy"].as_str().unwrap()
    }

    #[track_caller]
    pub fn passes(&self, names: &str) -> &Self {
        for name in names.split(' ') {
            self.expect(name, "pass", "");
        }
        self
    }

    #[track_caller]
    pub fn skips(&self, name: &str, reason: &str) -> &Self {
        self.expect(name, "skip", reason);
        self
    }

    #[track_caller]
    pub fn fails(&self, name: &str, detail: &str) -> &str {
        self.expect(name, "fail", detail)
    }

    /// Returns the remedy.
    #[track_caller]
    pub fn fails_for(&self, name: &str, reason: &str) -> &str {
        let remedy = self.fails(name, "");
        let has_reason = |check: &Value| check["reasons"].as_array().unwrap().contains(&json!(reason));
        assert!(self.checks.iter().any(|check| check["name"] == name && has_reason(check)), "{:#?}", self.checks);
        remedy
    }

    pub fn reasons(&self) -> BTreeSet<String> {
        let reasons = self.checks.iter().flat_map(|check| check["reasons"].as_array().unwrap());
        reasons.map(|reason| reason.as_str().unwrap().to_owned()).collect()
    }

    /// Runs a failure's remedy on the host.
    #[track_caller]
    pub fn paste(&self, name: &str, detail: &str) {
        self.host.sh(self.fails(name, detail));
    }
}

/// Runs a remedy where `kubectl` is the administrator's. It stops where the remedy turns to the host.
pub fn paste_as_administrator(cluster: &Cluster, remedy: &str) {
    let kubectl =
        format!("'{}' --cache-dir={DIR}/kubectl --kubeconfig={}", program("kubectl"), cluster.admin_kubeconfig);
    sh(&format!("kubectl() {{ {kubectl} \"$@\"; }}\n{}", remedy.split("# On this host").next().unwrap()));
}
