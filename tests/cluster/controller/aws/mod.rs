//! The controller against moto, with the IAM rights that the manual lists.

mod machines;
mod routes;

use lab::aws::{Aws, Instance, REGION};

use super::*;

const SECRET_FIELDS: [&str; 3] = ["AccessKeyId", "SecretAccessKey", "Token"];

fn start_aws(host: &Host) -> Aws<'_> {
    let aws = Aws::start(host);
    aws.create_role(&example(MANUAL, "ec2:CreateRoute"));
    aws
}

/// A Node with no host.
fn add_node(cluster: &Cluster, name: &str, provider_id: &str, pod_cidrs: &[&str]) {
    let mut node = peer(name, &[], pod_cidrs);
    node["spec"]["providerID"] = json!(provider_id);
    node["status"]["conditions"] = json!([{"type": "Ready", "status": "True"}]);
    cluster.create("/api/v1/nodes", &node);
}

fn assert_keeps_secret(cluster: &Cluster, controller: &Process, credentials: &Value) {
    let seen = [controller.log(), cluster.get("/api/v1/events").to_string(), cluster.get("/api/v1/nodes").to_string()];
    for field in SECRET_FIELDS {
        assert!(seen.iter().all(|text| !text.contains(credentials[field].as_str().unwrap())), "{field} shows");
    }
}
