use super::*;
use lab::metadata::{Reply, Request, State};

const OCID: &str = "ocid1.instance.oc1.phx.aaaabbbbccccddddeeeeffffgggghhhhiiiijjjjkkkkllllmmmmnnnnoooo";

fn gate(request: &Request, _: &mut State) -> Option<Reply> {
    (request.header("authorization") != Some("Bearer Oracle")).then(|| Reply::status(401))
}

pub fn cloud(ip: &str) -> Cloud {
    let instance = json!({
        "id": OCID, "displayName": "Oracle-1", "hostname": "host-1", "shape": "VM.Standard.E4.Flex",
        "region": "phx", "canonicalRegionName": "us-phoenix-1", "ociAdName": "phx-ad-3",
        "availabilityDomain": "AbCd:PHX-AD-1", "faultDomain": "FAULT-DOMAIN-2", "metadata": {"user_data": SECRET},
    });
    let vnics = json!([
        {"privateIp": ip, "vlanTag": 7, "macAddr": "02:00:00:00:00:0A", "ipv6Addresses": ["2001:db8::a"]},
        {"vlanTag": 8, "subnetCidrBlock": "<null>", "ipv6Addresses": ["2001:db8:1::3"]},
    ]);
    let items = [("instance", instance), ("vnics", vnics)];
    let items = items.map(|(name, body)| (format!("/opc/v2/{name}/"), body.to_string()));
    Cloud { provider: "oracle", gate, items: items.into(), label_source: "VM.Standard.E4.Flex" }
}

#[test]
fn gives_what_the_oracle_controller_would() {
    sealed(|| {
        let host = instance_host();
        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let fault_domain = json!({"oci.oraclecloud.com/fault-domain": "FAULT-DOMAIN-2"});
        let identity = Identity {
            name: "oracle-1",
            provider_id: &format!("oci://{OCID}"),
            labels: labels("phx", "PHX-AD-1", "VM.Standard.E4.Flex", fault_domain),
            addresses: "InternalIP 192.0.2.10, Hostname oracle-1",
        };
        assert_identity(&host, &mock.flags(), identity);

        let dual_stack = report(&host, &format!("{} --ip-family ipv4,ipv6", mock.flags()));
        let expected = "InternalIP 192.0.2.10, ExternalIP 2001:db8::a, Hostname oracle-1";
        assert_eq!(listed(&dual_stack["addresses"]), expected);
        mock.set("/opc/v2/vnics/", "[]");
        assert!(refusal(&host, &mock.flags()).contains("--ip-family"));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
