use std::time::Duration;

use super::*;
use lab::metadata::{Reply, Request, State};

pub const INSTANCE: &str = "/metadata/instance?api-version=2021-10-01&format=json";
pub const LOAD_BALANCER: &str = "/metadata/loadbalancer?api-version=2020-10-01&format=json";
pub const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";

fn gate(request: &Request, state: &mut State) -> Option<Reply> {
    let last_second = state.requests.iter().filter(|earlier| request.time - earlier.time < Duration::from_secs(1));
    if last_second.count() >= 5 {
        return Some(Reply::status(429));
    }
    let direct = request.header("metadata") == Some("true") && request.header("x-forwarded-for").is_none();
    (!direct).then(|| Reply::status(400))
}

fn interface(ipv4: &str, ipv6: Value) -> Value {
    let addresses = [ipv4, "192.0.2.5"].map(|ip| json!({"privateIpAddress": ip, "publicIpAddress": ""}));
    json!({"macAddress": "020000000001", "ipv4": {"ipAddress": addresses}, "ipv6": {"ipAddress": ipv6}})
}

/// A member of a Uniform scale set, whose public address belongs to a load balancer.
pub fn cloud(ip: &str) -> Cloud {
    let set = "providers/Microsoft.Compute/virtualMachineScaleSets/Pool";
    let instance = json!({
        "compute": {
            "name": "Pool_3", "location": "WestEurope", "zone": "2", "platformFaultDomain": "0",
            "platformSubFaultDomain": "1", "vmSize": "Standard_D2s_v5", "userData": SECRET,
            "subscriptionId": "0000-ABCD", "resourceGroupName": "Demo-RG", "osProfile": {"computerName": "Pool000003"},
            "resourceId": format!("/subscriptions/0000-ABCD/resourceGroups/Demo-RG/{set}/virtualMachines/3"),
            "tagsList": [{"name": "owner", "value": "a b"}, {"name": "Platform_Interconnect_Group", "value": "g7"}],
        },
        "network": {"interface": [
            interface(ip, json!([{"privateIpAddress": "2001:db8::a"}])),
            interface("192.0.2.3", json!([])),
        ]},
    });
    let load_balancer = json!({"loadbalancer": {"inboundRules": [], "publicIpAddresses": [
        {"frontendIpAddress": "203.0.113.5", "privateIpAddress": "192.0.2.5"},
        {"frontendIpAddress": PUBLIC_IP, "privateIpAddress": ip},
        {"frontendIpAddress": "[2001:db8:1::7]", "privateIpAddress": "[2001:db8::a]"},
    ]}});
    let events = json!({"DocumentIncarnation": 1, "Events": []});
    let items = [(INSTANCE, instance), (LOAD_BALANCER, load_balancer), (EVENTS, events)];
    let items = items.map(|(path, body)| (path.to_owned(), body.to_string()));
    Cloud { provider: "azure", gate, items: items.into(), label_source: "Standard_D2s_v5" }
}

#[test]
fn gives_what_the_azure_node_manager_would() {
    sealed(|| {
        let host = instance_host();
        let identity = Identity {
            name: "pool000003",
            provider_id: "azure:///subscriptions/0000-abcd/resourceGroups/demo-rg/providers/Microsoft.Compute/\
                          virtualMachineScaleSets/Pool/virtualMachines/3",
            labels: json!({
                "topology.kubernetes.io/region": "westeurope",
                "topology.kubernetes.io/zone": "westeurope-2",
                "node.kubernetes.io/instance-type": "Standard_D2s_v5",
                "topology.kubernetes.azure.com/sub-fault-domain": "1",
                "topology.kubernetes.azure.com/interconnect-group": "g7",
            }),
            addresses: "Hostname pool000003, InternalIP 192.0.2.10, ExternalIP 203.0.113.7, \
                        InternalIP 2001:db8::a, ExternalIP 2001:db8:1::7",
        };
        assert_identity(&host, &Mock::start(&host, cloud("192.0.2.10")).flags(), identity);

        let mock = Mock::start(&host, cloud("192.0.2.10"));
        let pinned = report(&host, &format!("{} --node-ip 192.0.2.10", mock.flags()));
        assert!(listed(&pinned["addresses"]).contains("InternalIP 2001:db8::a"), "a node IP displaces nothing");

        let mock = Mock::start(&host, cloud("192.0.2.10"));
        mock.remove(LOAD_BALANCER);
        let addresses = || listed(&report(&host, &mock.flags())["addresses"]);
        assert_eq!(addresses(), "Hostname pool000003, InternalIP 192.0.2.10, InternalIP 2001:db8::a");
        mock.replace(r#""publicIpAddress":"""#, r#""publicIpAddress":"203.0.113.9""#);
        assert!(addresses().contains("InternalIP 192.0.2.10, ExternalIP 203.0.113.9, InternalIP"));
        assert_eq!(mock.count("loadbalancer"), 1, "not asked when the VM has a public address of its own");
        assert_eq!(mock.count("scheduledevents"), 0, "asking would switch scheduled events on");

        // Azure answers like this while a VM is being set up.
        mock.replace("resourceId", "other");
        assert!(refusal(&host, &mock.flags()).contains("resourceId"));
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
