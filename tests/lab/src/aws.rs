//! AWS's API on a test host's loopback interface: moto, behind `aws.py`. Its credentials are made up by moto.

use serde_json::{Value, json};

use crate::host::Host;
use crate::process::{Process, cache_dir, write};
use crate::wait::wait_within;

pub const REGION: &str = "eu-west-1";
const PORT: u16 = 5000;

pub struct Aws<'a> {
    host: &'a Host,
    pub url: String,
    _server: Process,
}

pub struct Instance {
    pub id: String,
    pub interface: String,
}

impl Instance {
    pub fn provider_id(&self) -> String {
        format!("aws:///{REGION}a/{}", self.id)
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

impl<'a> Aws<'a> {
    pub fn start(host: &'a Host) -> Aws<'a> {
        let (python, script) =
            (format!("{}/moto-5.2.7/bin/python", cache_dir()), write("aws.py", include_str!("aws.py")));
        assert!(std::path::Path::new(&python).exists(), "{python} is missing: run `make setup`");
        let server = host.start("aws", &format!("'{python}' {script} {PORT} {REGION}"));
        wait_within(120, "moto", || {
            assert!(server.is_running(), "moto has exited");
            server.log().contains("ready")
        });
        Aws { host, url: format!("http://127.0.0.1:{PORT}"), _server: server }
    }

    fn post(&self, path: &str, options: &str, body: &str) -> Value {
        let body = write("aws.request", body);
        self.host
            .sh(&format!("curl -sS --fail-with-body {options} --data-binary @{body} {}{path}", self.url))
            .parse()
            .unwrap()
    }

    /// A request of the account's owner, with the reply as JSON. `parameters` are those of a query string.
    #[track_caller]
    pub fn call(&self, service: &str, action: &str, parameters: &str) -> Value {
        let scope = format!("AWS4-HMAC-SHA256 Credential=owner/20260101/{REGION}/{service}/aws4_request");
        self.post("/", &format!("-H 'X-Lab: 1' -H 'Authorization: {scope}'"), &format!("Action={action}&{parameters}"))
    }

    /// Sets faults, of which `null` ends one: `fails` with a status and a code, `quota`, `paged`, `stale`, `empty`, and
    /// the token that is `expired`.
    pub fn set(&self, faults: Value) {
        self.post("/lab", "", &faults.to_string());
    }

    /// The action and the status of each request so far, but for the owner's.
    pub fn requests(&self) -> Vec<(String, u16)> {
        serde_json::from_value(self.post("/lab", "", "{}")["requests"].take()).unwrap()
    }

    /// Makes the role `controller`, with only this policy.
    pub fn create_role(&self, policy: &str) {
        let encoded = String::from_iter(policy.bytes().map(|byte| format!("%{byte:02X}")));
        self.call("iam", "CreateRole", "RoleName=controller&AssumeRolePolicyDocument=%7B%7D");
        self.call("iam", "PutRolePolicy", &format!("RoleName=controller&PolicyName=manual&PolicyDocument={encoded}"));
    }

    /// New credentials of that role, as the metadata service gives them.
    pub fn assume_role(&self) -> Value {
        let asked = "RoleArn=arn:aws:iam::123456789012:role/controller&RoleSessionName=lab";
        let given = &self.call("sts", "AssumeRole", asked)["AssumeRoleResult"]["Credentials"];
        json!({
            "AccessKeyId": given["AccessKeyId"],
            "SecretAccessKey": given["SecretAccessKey"],
            "Token": given["SessionToken"],
            "Expiration": given["Expiration"],
        })
    }

    pub fn run_instance(&self) -> Instance {
        let reply = self.call("ec2", "RunInstances", "ImageId=ami-12345678&MinCount=1&MaxCount=1");
        let instance = &reply["instancesSet"]["item"][0];
        let interface = text(&instance["networkInterfaceSet"]["item"][0]["networkInterfaceId"]);
        Instance { id: text(&instance["instanceId"]), interface }
    }

    /// `action` is `Stop`, `Start` or `Terminate`.
    pub fn change_instance(&self, action: &str, instance: &Instance) {
        self.call("ec2", &format!("{action}Instances"), &format!("InstanceId.1={}", instance.id));
    }

    pub fn checks_source(&self, instance: &Instance) -> bool {
        let asked = format!("NetworkInterfaceId={}&Attribute=sourceDestCheck", instance.interface);
        self.call("ec2", "DescribeNetworkInterfaceAttribute", &asked)["sourceDestCheck"]["value"] != "false"
    }

    pub fn create_route_table(&self) -> String {
        let vpc = text(&self.call("ec2", "DescribeVpcs", "")["vpcSet"]["item"][0]["vpcId"]);
        text(&self.call("ec2", "CreateRouteTable", &format!("VpcId={vpc}"))["routeTable"]["routeTableId"])
    }

    /// `target` is the ID of an instance or of an interface.
    pub fn create_route(&self, table: &str, destination: &str, target: &str) {
        let family = if destination.contains(':') { "Ipv6" } else { "" };
        let kind = if target.starts_with("i-") { "Instance" } else { "NetworkInterface" };
        let asked = format!("RouteTableId={table}&Destination{family}CidrBlock={destination}&{kind}Id={target}");
        self.call("ec2", "CreateRoute", &asked);
    }

    /// The destination and the target of each route that leads to an instance or an interface.
    pub fn routes(&self, table: &str) -> Vec<(String, String)> {
        let reply = self.call("ec2", "DescribeRouteTables", &format!("RouteTableId.1={table}"));
        let routes = reply["routeTableSet"]["item"][0]["routeSet"]["item"].as_array().unwrap().iter();
        let either =
            |route: &Value, keys: [&str; 2]| keys.iter().find_map(|key| route[key].as_str()).map(str::to_owned);
        let destination = |route| either(route, ["destinationCidrBlock", "destinationIpv6CidrBlock"]);
        routes.filter_map(|route| destination(route).zip(either(route, ["networkInterfaceId", "instanceId"]))).collect()
    }
}
