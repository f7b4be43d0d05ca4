//! Flags and the config file, as the binary reads them.

use lab::*;

use crate::support::*;

#[test]
fn a_file_reads_alike_however_it_was_saved_and_flags_win() {
    sealed(|| {
        let host = Host::isolated("h");
        host.add_nic("eth0", &["192.0.2.11/24", "2001:db8::b/64"]);
        let report = |file: &str, flags: &str| {
            host.run_agent(&format!("addresses -o json --config {} {flags}", write("config.yaml", file))).json()
        };
        let clean = "nodeName: edge\nnodeIP: 2001:db8::b,192.0.2.11\nnodeLabels: a=1,b=2\n";
        let messy = "\u{feff}# The edge box\r\nnodeName: Edge  # its name\r\n\r\nnodeIP: 2001:DB8:0::B, 192.0.2.11\r\nnodeLabels:\r\n  a: 1\r\n  b: 2";
        assert_eq!(report(messy, ""), report(clean, ""));
        assert_eq!(report(clean, "")["addresses"][0]["address"], "2001:db8::b");
        let overridden = report(clean, "--hostname-override other --node-labels c=3 --node-labels d=4");
        assert_eq!((&overridden["nodeName"], &overridden["labels"]), (&json!("other"), &json!({"c": "3", "d": "4"})));

        write(&format!("{}/etc/kube-node-agent/config.yaml", host.dir), clean);
        assert_eq!(host.run_agent("addresses -o json").json()["nodeName"], "edge");
    })
}

#[test]
fn a_wrong_setting_is_named_before_anything_is_written() {
    sealed(|| {
        let host = Host::isolated("h");
        host.add_nic("eth0", &["192.0.2.11/24"]);
        let file = |name: &str, text: &str| format!("--mode standalone {V4} --config {}", write(name, text));
        for (arguments, code, parts) in [
            (String::new(), 78, vec!["--mode"]),
            ("--mode worker".into(), 2, vec!["--mode", "standalone"]),
            ("--mode standalone --node-ip 192.0.2.1x".into(), 2, vec!["--node-ip", "192.0.2.1x"]),
            ("--mode standalone --nodeip 192.0.2.11".into(), 2, vec!["--nodeip"]),
            ("--mode standalone --node-labels 'a=b c'".into(), 2, vec!["--node-labels", "b c"]),
            ("--mode routes-only".into(), 78, vec!["--cluster-cidr"]),
            (format!("--mode standalone {V4} --pod-cidr 10.9.0.0/24"), 78, vec!["--pod-cidr", "--cluster-cidr"]),
            ("--mode standalone --provider-id x://{systemUUID}".into(), 78, vec!["--provider-id", "product_uuid"]),
            ("--mode standalone --config /etc/absent.yaml".into(), 78, vec!["/etc/absent.yaml"]),
            (file("a.yaml", "# top\n\nnodeLables: a=b\n"), 78, vec!["a.yaml", "line 3", "nodeLables"]),
            (file("b.yaml", "mtu: large\n"), 78, vec!["line 1", "mtu"]),
            (file("c.yaml", "nodeName: [a\n"), 78, vec!["c.yaml", "line"]),
            (file("d.yaml", &"# padding\n".repeat(30_000)), 78, vec!["256 KiB"]),
            ("--mode standalone --config /dev/zero".into(), 78, vec!["256 KiB"]),
        ] {
            let output = host.run_agent(&format!("run {arguments}"));
            assert_eq!(output.code, code, "{arguments}: {}", output.stderr);
            assert_mentions(&output.stderr, &parts);
        }
        assert_eq!((sh(&format!("ls -A {}", host.state_dir)), host.agent_routes()), (String::new(), vec![]));
    })
}
