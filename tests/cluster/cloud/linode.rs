use super::*;
use lab::metadata::{Reply, Request, State};

/// Every reply, the token too, is plain text unless JSON is asked for.
fn gate(request: &Request, state: &mut State) -> Option<Reply> {
    let wants_json = request.header("accept") == Some("application/json");
    if request.path == "/v1/token" {
        if request.method != "PUT" || request.header("metadata-token-expiry-seconds").is_none() {
            return Some(Reply::status(400));
        }
        let token = state.issue_token();
        return Some(Reply(200, if wants_json { json!([token]).to_string() } else { token }));
    }
    if !state.accepts(request.header("metadata-token")) {
        return Some(Reply::status(401));
    }
    (!wants_json).then(|| Reply(200, "id: 1001".into()))
}

pub fn cloud(ip: &str) -> Cloud {
    let instance = json!({
        "id": 1001, "label": "linode-1", "region": "nl-ams", "type": "g6-standard-2", "tags": [SECRET],
        "backups": {"enabled": false, "status": null},
    });
    let network = json!({
        "interfaces": [{"purpose": "public", "label": null, "ipam_address": null}],
        "ipv4": {"public": [format!("{PUBLIC_IP}/32")], "private": [format!("{ip}/17")], "shared": ["203.0.113.5/32"]},
        "ipv6": {"slaac": "2001:db8::a/128", "link_local": "fe80::a/128", "ranges": ["2001:db8:1::/64"]},
    });
    let items = [("instance", instance), ("network", network)];
    let items = items.map(|(name, body)| (format!("/v1/{name}"), body.to_string()));
    Cloud { provider: "linode", gate, items: items.into(), label_source: "g6-standard-2" }
}

#[test]
fn gives_what_the_linode_controller_would() {
    sealed(|| {
        let host = instance_host();
        let identity = Identity {
            name: "linode-1",
            provider_id: "linode://1001",
            labels: labels("nl-ams", "", "g6-standard-2", json!({})),
            addresses: "Hostname linode-1, ExternalIP 203.0.113.7, InternalIP 192.0.2.10, ExternalIP 2001:db8::a",
        };
        assert_identity(&host, &Mock::start(&host, cloud("192.0.2.10")).flags(), identity);
    });
}

#[test]
fn bad_replies_fail() {
    sealed(|| assert_bad_replies_fail(cloud));
}
