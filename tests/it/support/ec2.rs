//! The emulator's API, used as someone would who goes behind hullctl's back.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::faulty_api::FaultyApi;
use super::project::{Project, launched};
use super::testbed::Moto;

/// Takes a list of `[service, method, arguments, JMESPath]`, and prints the list of results.
const CLIENT: &str = r#"
import boto3, functools, jmespath, json, sys
client = functools.cache(boto3.client)
calls = json.loads(sys.argv[1])
results = [jmespath.search(pick, getattr(client(service), method)(**given)) for service, method, given, pick in calls]
print(json.dumps(results, default=str))
"#;

/// How to list each kind of thing that the templates make.
const KINDS: [(&str, &str, &str); 14] = [
    ("ec2", "describe_instances", "Reservations[].Instances[] | [?State.Name != 'terminated'].InstanceId"),
    ("ec2", "describe_vpcs", "Vpcs[].VpcId"),
    ("ec2", "describe_subnets", "Subnets[].SubnetId"),
    ("ec2", "describe_internet_gateways", "InternetGateways[].InternetGatewayId"),
    ("ec2", "describe_nat_gateways", "NatGateways[?State != 'deleted'].NatGatewayId"),
    ("ec2", "describe_route_tables", "RouteTables[].RouteTableId"),
    ("ec2", "describe_security_groups", "SecurityGroups[?GroupName != 'default'].GroupId"),
    ("ec2", "describe_network_interfaces", "NetworkInterfaces[].NetworkInterfaceId"),
    ("ec2", "describe_addresses", "Addresses[].AllocationId"),
    ("ec2", "describe_volumes", "Volumes[].VolumeId"),
    ("ec2", "describe_key_pairs", "KeyPairs[].KeyPairId"),
    ("ec2", "describe_launch_templates", "LaunchTemplates[].LaunchTemplateId"),
    ("elbv2", "describe_load_balancers", "LoadBalancers[].LoadBalancerArn"),
    ("elbv2", "describe_target_groups", "TargetGroups[].TargetGroupArn"),
];

impl Moto {
    /// Leads the project's requests through a proxy.
    pub fn proxy_for(&self, project: &mut Project) -> FaultyApi {
        let proxy = FaultyApi::to(self.endpoint());
        project.env.extend(self.env.clone());
        project.env.insert("AWS_ENDPOINT_URL".to_owned(), proxy.url());
        proxy
    }

    /// One call by its boto3 name. `pick` is a JMESPath into the answer; `@` is all of it.
    #[track_caller]
    pub fn call(&self, service: &str, method: &str, arguments: Value, pick: &str) -> Value {
        self.calls(json!([[service, method, arguments, pick]])).remove(0)
    }

    #[track_caller]
    pub fn ec2(&self, method: &str, arguments: Value, pick: &str) -> Value {
        self.call("ec2", method, arguments, pick)
    }

    /// Every instance that is not terminated, as `describe_instances` gives it.
    pub fn instances(&self) -> Vec<Value> {
        let pick = "Reservations[].Instances[] | [?State.Name != 'terminated']";
        serde_json::from_value(self.ec2("describe_instances", json!({}), pick)).unwrap()
    }

    /// The one instance whose tag `Name` is `name`.
    #[track_caller]
    pub fn instance(&self, name: &str) -> Value {
        let mut found: Vec<_> = self.instances().into_iter().filter(|one| tag(one, "Name") == Some(name)).collect();
        assert_eq!(found.len(), 1, "instances named {name}");
        found.remove(0)
    }

    #[track_caller]
    pub fn terminate(&self, name: &str) {
        self.ec2("terminate_instances", json!({"InstanceIds": [self.instance(name)["InstanceId"]]}), "@");
    }

    #[track_caller]
    pub fn set_tag(&self, name: &str, key: &str, value: &str) {
        let id = &self.instance(name)["InstanceId"];
        self.ec2("create_tags", json!({"Resources": [id], "Tags": [{"Key": key, "Value": value}]}), "@");
    }

    /// The IDs of all that exists. A new emulator already has a default VPC, so compare with an earlier answer.
    pub fn inventory(&self) -> BTreeSet<String> {
        let calls = KINDS.map(|(service, method, pick)| json!([service, method, {}, pick]));
        let lists = self.calls(json!(calls)).into_iter();
        lists.flat_map(|ids| serde_json::from_value::<Vec<String>>(ids).unwrap()).collect()
    }

    #[track_caller]
    fn calls(&self, calls: Value) -> Vec<Value> {
        let mut python = launched(&self.launcher, "python3");
        python.args(["-c", CLIENT, &calls.to_string()]).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let output = python.envs(&self.env).env("AWS_DEFAULT_REGION", &self.env["AWS_REGION"]).output().unwrap();
        assert!(output.status.success(), "{calls}\n{}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }
}

pub fn tag<'a>(resource: &'a Value, key: &str) -> Option<&'a str> {
    resource["Tags"].as_array()?.iter().find(|tag| tag["Key"] == key)?["Value"].as_str()
}

/// The actions that could change something, among the requests since the last look.
pub fn writes(api: &FaultyApi) -> Vec<String> {
    let requests = api.take_requests();
    let actions = requests.iter().filter_map(|request| request.split_once("Action=")?.1.split('&').next());
    actions.filter(|action| !action.starts_with("Describe") && !action.starts_with("Get")).map(str::to_owned).collect()
}
