use super::*;

const DOCUMENT: &str = "providerID: metal://rack-1/7
region: north
zone: north-a
instanceType: r640
labels:
  example.com/rack: 12
addresses:
  - {type: InternalIP, address: 192.0.2.10}
  - {type: ExternalIP, address: 203.0.113.7}
  - {type: InternalIP, address: 192.0.2.10}
podCIDRs: [10.244.7.0/24]
";

fn flags(document: &str) -> String {
    format!("--cloud-provider file --metadata-file {}", write("metadata.yaml", document))
}

#[test]
fn the_file_says_what_a_cloud_would() {
    sealed(|| {
        let host = instance_host();
        let identity = Identity {
            name: "host",
            provider_id: "metal://rack-1/7",
            labels: labels("north", "north-a", "r640", json!({"example.com/rack": "12"})),
            addresses: "InternalIP 192.0.2.10, ExternalIP 203.0.113.7, Hostname host",
        };
        assert_identity(&host, &flags(DOCUMENT), identity);
        let node = node(&host, &format!("{} --pod-cidr cloud --cluster-cidr 10.244.0.0/16", flags(DOCUMENT)));
        assert_eq!(node["spec"]["podCIDRs"], json!(["10.244.7.0/24"]));

        // A file that lists no addresses leaves the choice to the host's own.
        let report = report(&host, &flags(r#"{"zone": "north-a"}"#));
        assert_eq!(listed(&report["addresses"]), "InternalIP 198.51.100.99, Hostname host");
    });
}

#[test]
fn bad_files_fail() {
    sealed(|| {
        let host = instance_host();
        for (document, cause) in [
            (String::new(), "empty"),
            (DOCUMENT.replace("zone", "zome"), "line 3"),
            (DOCUMENT.replace("r640", "Dell R640"), "instance-type"),
            (DOCUMENT.replace("203.0.113.7", "203.0.113"), "ExternalIP"),
            (DOCUMENT.replace("/24", "/24, 10.244.8.0/24"), "podCIDRs"),
            ("#".repeat(2 << 20), "1024 KiB"),
        ] {
            let message = refusal(&host, &flags(&document));
            assert!(message.contains(cause) && message.contains("metadata.yaml"), "{message}");
        }
        sh(&format!("mkfifo {DIR}/pipe"));
        for (name, cause) in [("pipe", "/pipe"), ("missing", "No such file")] {
            assert!(refusal(&host, &format!("--cloud-provider file --metadata-file {DIR}/{name}")).contains(cause));
        }
    });
}
