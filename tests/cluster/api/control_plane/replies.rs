//! Replies that no API server would send.

use super::*;

/// A length-delimited protobuf field.
fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], contents.len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [bytes, vec![length as u8], contents.to_vec()].concat()
}

#[test]
fn endless_and_swollen_replies_are_refused_quickly_and_in_little_memory() {
    sealed(|| {
        let Rig { cluster, hosts: [n1], .. } = &Rig::new([Near(1)]);
        let proxy = Proxy::start(cluster);
        proxy.enroll(cluster, n1);
        let list = |contents: Vec<u8>| [b"k8s\0".to_vec(), field(2, &contents)].concat();
        let goes_on = field(1, &field(3, b"more"));
        let json_node =
            |count| format!(r#"{{"status": {{"conditions": [{}{{}}]}}}}"#, "{},".repeat(count)).into_bytes();
        let (routes, doctor) = (format!("routes --mode routes-only {V4}"), "doctor --mode standalone".to_owned());
        for (command, reply, most_requests, refusal) in [
            (&routes, list(goes_on.clone()), 17, " 16 "),
            (&routes, list([goes_on.clone(), field(2, &[])].concat()), 17, " 16 "),
            (&routes, list([goes_on, field(2, &[]).repeat(1000)].concat()), 21, "20000"),
            (&routes, list(field(2, &field(1, &field(1, &[b'n'; 4096])))), 1, "name"),
            (&doctor, json_node(4 << 20), 1, "8 MiB"),
        ] {
            proxy.invent_nodes(Some(reply));
            let count = || proxy.exchanges().iter().filter(|it| it.uri.starts_with("/api/v1/nodes")).count();
            let before = count();
            let output = n1.run(&format!("prlimit --data={} '{}' {command}", 256 << 20, agent_binary()));
            assert!(
                output.code == 1 && (output.stderr.clone() + &output.stdout).contains(refusal),
                "{refusal}: {output:?}"
            );
            assert_eq!(count() - before, most_requests, "{refusal}");
        }
    })
}
