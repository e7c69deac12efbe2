//! The AWS templates, on the real plugin against moto. The plugin sleeps a lot, so the scenarios are few and long.

mod faults;
mod refusals;

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::support::ec2::{tag, writes};
use crate::support::faulty_api::FaultyApi;
use crate::support::project::{Project, first_engine};
use crate::support::testbed::{Moto, required};

const REFERENCE: &str = "examples/reference/cluster.yaml";
const AMI: &str = "ami-03cf127a";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe";
const NEWER_AMI: &str = "ami-1e749f67";

/// A cluster in an account of its own.
struct Account {
    project: Project,
    moto: Moto,
    api: FaultyApi,
    before: BTreeSet<String>,
}

impl Account {
    /// `adapt` may make things in the account, and name them in the file.
    fn bootstrap(engine: &str, example: &str, adapt: impl FnOnce(&Project, &Moto)) -> Self {
        let moto = Moto::start();
        let mut project = Project::example(engine, example);
        let api = moto.proxy_for(&mut project);
        if let Some(folder) = example.strip_suffix("/cluster.yaml") {
            project.copy_in(folder);
        }
        adapt(&project, &moto);
        let before = moto.inventory();
        Self { project: project.bootstrapped(), moto, api, before }
    }

    /// One master and `workers` workers, in one zone.
    fn small(workers: u32, adapt: impl FnOnce(&Project, &Moto)) -> Self {
        Self::bootstrap("terraform", "examples/aws.yaml", |project, moto| {
            project.edit(", us-east-1b, us-east-1c", "");
            project.edit("replicas: 3", "replicas: 1");
            project.edit("    replicas: 2", &format!("    replicas: {workers}"));
            adapt(project, moto);
        })
    }

    fn base(&self, output: &str) -> Value {
        self.project.outputs()["base"][output].clone()
    }

    fn instance_ids(&self) -> BTreeMap<String, Value> {
        let named = |one: &Value| (tag(one, "Name").unwrap().to_owned(), one["InstanceId"].clone());
        self.moto.instances().iter().map(named).collect()
    }

    /// What a node keeps when its machine goes: the private address, and the volume that is attached for data.
    fn belongings(&self, node: &str) -> (Value, Value) {
        let instance = self.moto.instance(node);
        let disks = instance["BlockDeviceMappings"].as_array().unwrap();
        let data = disks.iter().find(|disk| disk["DeviceName"] == "/dev/sdf");
        (instance["PrivateIpAddress"].clone(), data.map_or(Value::Null, |disk| disk["Ebs"]["VolumeId"].clone()))
    }

    /// Each way in from an address range, as `GROUP PORT RANGE`.
    fn openings(&self) -> Vec<String> {
        let groups = self.moto.ec2("describe_security_groups", json!({}), "SecurityGroups");
        let mut found = Vec::new();
        for group in groups.as_array().unwrap() {
            for rule in group["IpPermissions"].as_array().unwrap() {
                assert_eq!(rule["Ipv6Ranges"].as_array().map_or(0, Vec::len), 0, "{group}");
                let ranges = rule["IpRanges"].as_array().unwrap().iter();
                let opening =
                    |range: &Value| format!("{} {} {}", group["GroupName"], rule["FromPort"], range["CidrIp"]);
                found.extend(ranges.map(|range| opening(range).replace('"', "")));
            }
        }
        found.sort();
        found
    }

    fn assert_machines_are_hardened(&self) {
        assert!(self.moto.instances().iter().all(|one| one["MetadataOptions"]["HttpTokens"] == "required"));
        let encrypted = self.moto.ec2("describe_volumes", json!({}), "Volumes[].Encrypted");
        assert!(encrypted.as_array().unwrap().iter().all(|one| one == true), "{encrypted}");
    }

    fn assert_drift_is_found_and_mended(&self, terminated: &str, retagged: &str) {
        self.project.assert_in_sync();
        let before = self.instance_ids();
        self.moto.terminate(terminated);
        self.moto.set_tag(retagged, "Name", "edited");

        let check = self.project.run("check -o json").exits(2);
        let units = check.json()["units"].as_array().cloned().unwrap();
        let found = units.iter().filter(|unit| unit["status"] != "ok").map(|unit| unit["name"].as_str().unwrap());
        assert_eq!(found.collect::<BTreeSet<_>>(), [terminated, retagged].into());
        for (node, action) in [(terminated, "create"), (retagged, "update")] {
            let changes = check.unit(node)["changes"].as_array().cloned().unwrap();
            let machine = changes.iter().find(|change| change["address"] == "aws_instance.node").unwrap();
            assert_eq!((&machine["action"], &machine["drifted"]), (&json!(action), &json!(true)), "{node}");
        }

        self.project.run("converge --yes").exits(0);
        self.assert_only_new_machine(terminated, &before);
    }

    fn assert_only_new_machine(&self, node: &str, before: &BTreeMap<String, Value>) {
        let now = self.instance_ids();
        assert!(now.keys().eq(before.keys()), "{now:?}");
        assert_eq!(now.keys().filter(|name| now[*name] != before[*name]).collect::<Vec<_>>(), [node]);
    }

    fn assert_replacement_keeps_address_and_data(&self, master: &str) {
        let (before, belongings) = (self.instance_ids(), self.belongings(master));
        assert!(belongings.0.is_string() && belongings.1.is_string(), "{belongings:?}");
        self.project.run(&format!("converge --yes --allow-destructive --replace {master}")).exits(0);
        self.assert_only_new_machine(master, &before);
        assert_eq!(self.belongings(master), belongings);
    }

    /// Puts a zone that sorts first in front, and turns the rest around.
    fn assert_new_zone_renumbers_no_subnet(&self, subnets_in_a_zone: usize) {
        let subnets = || {
            let ranges = self.moto.ec2("describe_subnets", json!({}), "Subnets[].join(' ', [SubnetId, CidrBlock])");
            serde_json::from_value::<BTreeSet<String>>(ranges).unwrap()
        };
        let (before, machines) = (subnets(), self.instance_ids());
        self.project.edit("[us-east-1b, us-east-1c]", "[us-east-1a, us-east-1c, us-east-1b]");
        self.project.run("converge --yes").exits(0);
        let now = subnets();
        assert!(now.is_superset(&before) && now.len() == before.len() + subnets_in_a_zone, "{before:?} to {now:?}");
        assert_eq!(self.instance_ids(), machines);
    }

    fn assert_another_account_is_refused(&self) {
        let other = Moto::start();
        let (empty, stored) = (other.inventory(), self.project.outputs());
        for args in ["converge --yes --allow-destructive", "destroy --yes"] {
            let output = self.project.command(args).envs(&other.env).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.code() == Some(1) && said.contains("--assume-absent"), "{args}\n{said}");
        }
        assert_eq!((other.inventory(), self.project.outputs()), (empty, stored));
    }

    /// With this edit, which is then undone, converge fails having only read from the cloud.
    #[track_caller]
    fn assert_refused(&self, from: &str, to: &str, message: &str) {
        let file = self.project.read("cluster.yaml");
        self.project.edit(from, to);
        self.api.take_requests();
        self.project.run("converge --yes --allow-destructive").exits(1).says(message);
        assert_eq!(writes(&self.api), [""; 0]);
        self.project.write("cluster.yaml", &file);
    }

    fn assert_in_sync_and_destroy_leaves_nothing(self) {
        self.project.assert_in_sync();
        self.project.run("destroy --yes").exits(0);
        assert_eq!(self.moto.inventory(), self.before);
    }
}

/// Makes a VPC with a gateway, and has the cluster take `cidr`, a part of it. Returns its ID.
fn use_existing_vpc(project: &Project, moto: &Moto, cidr: &str) -> Value {
    let vpc = moto.ec2("create_vpc", json!({"CidrBlock": "10.9.0.0/16"}), "Vpc.VpcId");
    let gateway = moto.ec2("create_internet_gateway", json!({}), "InternetGateway.InternetGatewayId");
    moto.ec2("attach_internet_gateway", json!({"VpcId": vpc, "InternetGatewayId": gateway}), "@");
    project.edit(cidr, &format!("10.9.16.0/20\n  existingVpcId: {vpc}"));
    vpc
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn without_nat_lives_through_drift_and_replacement_on_terraform() {
    let account = Account::bootstrap("terraform", "examples/aws.yaml", |_, _| {});
    assert_eq!(account.openings(), ["demo-nodes 22 198.51.100.0/24"]);
    account.assert_machines_are_hardened();
    let worker = account.moto.instance("demo-worker-0");
    assert_eq!((tag(&worker, "team"), tag(&worker, "kubernetes.io/cluster/demo")), (Some("platform"), Some("owned")));

    let belongings = account.belongings("demo-master-1");
    account.assert_drift_is_found_and_mended("demo-master-1", "demo-worker-0");
    assert_eq!(account.belongings("demo-master-1"), belongings);
    account.assert_replacement_keeps_address_and_data("demo-master-0");
    account.assert_another_account_is_refused();
    account.assert_in_sync_and_destroy_leaves_nothing();
}

#[test]
#[ignore = "needs moto, the AWS plugin and both engines"]
fn without_nat_uses_an_existing_vpc_profile_and_group_and_leaves_them_on_tofu() {
    let mut group = Value::Null;
    let account = Account::bootstrap("tofu", "examples/aws.yaml", |project, moto| {
        let vpc = use_existing_vpc(project, moto, "10.0.0.0/16");
        let extra = json!({"VpcId": vpc, "GroupName": "extra", "Description": "extra"});
        group = moto.ec2("create_security_group", extra, "GroupId");
        moto.call("iam", "create_instance_profile", json!({"InstanceProfileName": "masters"}), "@");
        let options = format!("instanceProfile: masters\n    elasticIp: true\n    additionalSecurityGroups: [{group}]");
        project.edit("t3.medium", &format!("t3.medium\n    {options}"));
        project.edit("us-east-1a, ", "");
        project.edit("  sshAllowList: [198.51.100.0/24]\n", "");
        project.edit("replicas: 3", "replicas: 1");
        project.edit("replicas: 2", "replicas: 1");
    });
    assert_eq!(account.openings(), [""; 0]);
    let profile = &account.moto.instance("demo-master-0")["IamInstanceProfile"]["Arn"];
    assert!(profile.as_str().is_some_and(|arn| arn.ends_with("/masters")), "{profile}");
    let members = json!({"Filters": [{"Name": "group-id", "Values": [group]}]});
    let members = account.moto.ec2("describe_network_interfaces", members, "NetworkInterfaces[].Description");
    assert_eq!(members, json!(["demo-master-0"]));

    account.assert_drift_is_found_and_mended("demo-worker-0", "demo-master-0");
    let public = account.moto.ec2("describe_addresses", json!({}), "Addresses[0].PublicIp");
    account.assert_replacement_keeps_address_and_data("demo-master-0");
    assert_eq!(account.project.node_outputs("ssh_address")["demo-master-0"], public);
    account.assert_new_zone_renumbers_no_subnet(1);
    account.assert_in_sync_and_destroy_leaves_nothing();
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn with_nat_is_entered_only_through_its_bastion_and_load_balancer_on_terraform() {
    let account = Account::bootstrap("terraform", "examples/aws-with-nat.yaml", |project, _| {
        project.edit("sshUser:", "apiAddress: api.example.com\n  sshUser:");
    });
    let name = account.moto.call("elbv2", "describe_load_balancers", json!({}), "LoadBalancers[0].DNSName");
    assert_eq!(
        (account.base("api_address"), account.base("api_load_balancer_address")),
        (json!("api.example.com"), name)
    );
    let gateways = account.base("nat_addresses").as_object().cloned().unwrap();
    let ranges = gateways.values().map(|address| format!("private-api 6443 {}/32", address.as_str().unwrap()));
    let listed = ["private-api 6443 198.51.100.0/24", "private-bastion 22 198.51.100.0/24"].map(String::from);
    assert_eq!(BTreeSet::from_iter(account.openings()), ranges.chain(listed).collect());
    account.assert_machines_are_hardened();

    account.assert_drift_is_found_and_mended("private-worker-0", "private-master-0");
    account.assert_replacement_keeps_address_and_data("private-master-0");
    let group = json!({"TargetGroupArn": account.base("api_target_group_arn")});
    let targets = account.moto.call("elbv2", "describe_target_health", group, "TargetHealthDescriptions[].Target.Id");
    assert_eq!(targets, json!([account.belongings("private-master-0").0]));
    account.assert_in_sync_and_destroy_leaves_nothing();
}

#[test]
#[ignore = "needs moto, the AWS plugin and both engines"]
fn with_nat_routes_each_zone_of_an_existing_vpc_through_its_own_gateway_on_tofu() {
    let account = Account::bootstrap("tofu", "examples/aws-with-nat.yaml", |project, moto| {
        use_existing_vpc(project, moto, "10.1.0.0/16");
        project.edit("[us-east-1a, us-east-1b]", "[us-east-1b, us-east-1c]");
        for key in ["  bastion", "  apiLoadBalancer", "  sshAllowList", "  apiAllowList"] {
            remove_key(project, key);
        }
    });
    assert_eq!(account.openings(), [""; 0]);
    account.assert_drift_is_found_and_mended("private-worker-0", "private-master-0");
    account.assert_replacement_keeps_address_and_data("private-master-0");
    account.assert_new_zone_renumbers_no_subnet(2);

    let subnets = account.base("subnet_ids").as_object().cloned().unwrap();
    let gateways = subnets.values().map(|subnet| {
        let of_subnet = json!({"Filters": [{"Name": "association.subnet-id", "Values": [subnet]}]});
        let pick = "RouteTables[].Routes[] | [?DestinationCidrBlock == '0.0.0.0/0'].NatGatewayId | [0]";
        account.moto.ec2("describe_route_tables", of_subnet, pick).as_str().unwrap().to_owned()
    });
    assert_eq!(gateways.collect::<BTreeSet<_>>().len(), 3);
    account.assert_in_sync_and_destroy_leaves_nothing();
}

#[test]
#[ignore = "needs moto, the AWS plugin and both engines"]
fn existing_network_uses_the_subnets_given_and_opens_only_the_ports_listed_on_tofu() {
    let mut subnets = Vec::new();
    let account = Account::bootstrap("tofu", "examples/aws-existing-network.yaml", |project, moto| {
        let vpc = moto.ec2("create_vpc", json!({"CidrBlock": "10.9.0.0/16"}), "Vpc.VpcId");
        for (number, zone) in ["b", "a", "a", "b"].iter().enumerate() {
            let (range, zone) = (format!("10.9.{number}.0/24"), format!("us-east-1{zone}"));
            let subnet = json!({"VpcId": vpc, "CidrBlock": range, "AvailabilityZone": zone});
            subnets.push(moto.ec2("create_subnet", subnet, "Subnet.SubnetId"));
        }
        project.edit("[subnet-0a1b2c3d, subnet-1b2c3d4e]", &json!(subnets[..2]).to_string());
    });
    let project = &account.project;
    assert_eq!(account.base("subnet_ids"), json!({"us-east-1a": subnets[1], "us-east-1b": subnets[0]}));
    assert_eq!(account.moto.instance("guest-master-0")["SubnetId"], subnets[1]);
    assert_eq!(account.base("api_address"), "api.example.com");
    assert_eq!(account.openings(), ["guest-masters 6443 10.0.0.0/8", "guest-nodes 30000 10.0.0.0/8"]);

    let (ours, other) = (subnets[0].to_string(), subnets[2].to_string());
    account.assert_refused(&ours, &other, "settings.existingSubnets has 0 subnets in us-east-1b");
    let keyless = format!("bastion: {{ami: {AMI}}}\n  firewallRules:");
    account.assert_refused("firewallRules:", &keyless, "settings.bastion needs settings.sshPublicKey");
    account.assert_refused("endPort: 32767", "endPort: 80", "endPort 80 below port 30000");
    account.assert_refused("port: 30000, endPort: 32767", "port: 6443, to: masters", "as an allow list does");

    let machines = account.instance_ids();
    let rule = "{port: 51820, protocol: udp, to: masters, from: [192.0.2.0/24, 192.0.2.0/24]}";
    let more = format!(
        "existingPublicSubnets: {}\n  bastion: {{ami: {AMI}}}\n  sshPublicKey: {KEY}\n  firewallRules:\n    - {rule}",
        json!(subnets[2..])
    );
    project.edit("firewallRules:", &more);
    project.run("converge --yes").exits(0);
    assert_eq!(account.openings()[0], "guest-masters 51820 192.0.2.0/24");
    assert_eq!(account.moto.instance("guest-bastion")["SubnetId"], subnets[2]);
    assert!(machines.iter().all(|(name, id)| account.moto.instance(name)["InstanceId"] == *id));
    account.assert_in_sync_and_destroy_leaves_nothing();
}

/// Takes a key out of the cluster file with all that is below it. `key` is indented as it is there.
fn remove_key(project: &Project, key: &str) {
    let indent = " ".repeat(key.len() - key.trim_start().len() + 1);
    let entry = regex::Regex::new(&format!(r"(?m)^{key}:.*\n({indent}.*\n)*")).unwrap();
    project.edit(entry.find(&project.read("cluster.yaml")).unwrap().as_str(), "");
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn the_reference_cluster_is_mended_guarded_and_destroyed() {
    let account = Account::bootstrap("terraform", REFERENCE, |_, _| {});
    assert_eq!(account.moto.instances().len(), 20);
    account.assert_drift_is_found_and_mended("bench-worker-11", "bench-master-2");
    account.assert_another_account_is_refused();
    account.assert_in_sync_and_destroy_leaves_nothing();
}

const LOGGING_HOOKS: &str = r#"
hooks:
  before: echo "before $HULLCTL_ACTION $HULLCTL_NODE" >>hooks.log
  ready: "true"
  after: echo "after $HULLCTL_ACTION $HULLCTL_NODE" >>hooks.log
"#;

/// Empties the hooks' log. Gives each node as it was taken out of service, with how many were then out.
fn take_roll(project: &Project, action: &str) -> Vec<(String, usize)> {
    let (log, mut out, mut roll) = (project.read("hooks.log"), BTreeSet::new(), Vec::new());
    for line in log.lines() {
        let (hook, node) = line.split_once(&format!(" {action} bench-")).unwrap_or_else(|| panic!("{line}"));
        if hook == "before" {
            out.insert(node);
            roll.push((node.to_owned(), out.len()));
        } else {
            assert!(out.remove(node), "{line}");
        }
    }
    assert!(out.is_empty(), "{out:?} never came back");
    project.write("hooks.log", "");
    roll
}

fn masters_one_at_a_time() -> Vec<(String, usize)> {
    (0..3).map(|index| (format!("master-{index}"), 1)).collect()
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn images_and_types_roll_in_order_and_width_and_tags_change_at_once() {
    let account = Account::bootstrap("terraform", REFERENCE, |project, _| {
        project.edit("replicas: 17", "replicas: 6\n    maxUnavailable: 2");
    });
    let project = &account.project;
    let all_have = |key: &str, value: &str| account.moto.instances().iter().filter(|one| one[key] == value).count();
    project.write("cluster.yaml", &(project.read("cluster.yaml") + LOGGING_HOOKS));

    project.edit(AMI, NEWER_AMI);
    project.run("converge --yes --allow-destructive -j 9").exits(0);
    let roll = take_roll(project, "replace");
    let (masters, workers) = roll.split_at(3);
    assert_eq!(masters, masters_one_at_a_time());
    assert_eq!(workers.iter().map(|(node, _)| node).collect::<BTreeSet<_>>().len(), 6, "{roll:?}");
    assert_eq!((workers[0].1, workers.iter().map(|(_, out)| *out).max()), (1, Some(2)), "{roll:?}");
    assert_eq!(all_have("ImageId", NEWER_AMI), 9);

    // The reference takes no tags from the file.
    let module = project.read("templates/ec2/node/main.tf");
    project.write("templates/ec2/node/main.tf", &module.replace("{ Name =", "{ team = \"a\", Name ="));
    let run = project.run("converge --yes -j 9").exits(0);
    // A roll would finish one master before it began anything else.
    let begun = run.stderr.split(": done in").next().unwrap().matches(": applying").count();
    assert!(begun > 3, "{}", run.stderr);
    assert_eq!(project.read("hooks.log"), "");
    assert_eq!(account.moto.instances().iter().filter(|one| tag(one, "team") == Some("a")).count(), 9);

    let machines = account.instance_ids();
    project.edit("t3.large", "t3.xlarge");
    project.run("converge --yes --only master -j 9").exits(0);
    assert_eq!(take_roll(project, "update"), masters_one_at_a_time());
    assert_eq!((all_have("InstanceType", "t3.xlarge"), account.instance_ids()), (3, machines));
}

const CLOUD_CONFIG: &str = "#cloud-config
hostname: {{ node.name | tojson }}
runcmd:
  - [{{ 'found' if founder else 'join' }}, {{ base.api_address | tojson }}, {{ joinToken | tojson }}]
  - [peers{% for master in masters %}, {{ master.outputs.internal_ip | default('') | tojson }}{% endfor %}]
";

#[test]
#[ignore = "needs moto, the AWS plugin and cloud-init"]
fn machines_get_valid_user_data_and_only_the_first_master_founds() {
    let account = Account::bootstrap("terraform", "examples/aws-with-nat.yaml", |project, _| {
        project.write("node.yaml", CLOUD_CONFIG);
        project.edit("Group:\n  replicas: 1", "Group:\n  replicas: 3\n  cloudConfig: !file node.yaml");
        project.edit("name: worker", "name: worker\n    cloudConfig: !file node.yaml");
    });
    let (machines, api, mut tokens) = (account.instance_ids(), account.base("api_address"), BTreeSet::new());
    assert_eq!(machines.len(), 5);
    for (name, id) in machines {
        let asked = json!({"InstanceId": id, "Attribute": "userData"});
        let encoded = account.moto.ec2("describe_instance_attribute", asked, "UserData.Value");
        let user_data = String::from_utf8(BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap()).unwrap();
        account.project.write("user-data", &user_data);
        assert_cmd::Command::new(format!("{}/cloud-init/cloud-init", required("HULLCTL_TOOLS")))
            .args(["schema", "--config-file"])
            .arg(account.project.path("user-data"))
            .assert()
            .success();
        if name == "private-bastion" {
            continue;
        }

        let config: Value = serde_yaml::from_str(&user_data).unwrap();
        let command = &config["runcmd"][0];
        let verb = if name == "private-master-0" { "found" } else { "join" };
        assert_eq!((&config["hostname"], &command[0], &command[1]), (&json!(name), &json!(verb), &api));
        tokens.insert(command[2].as_str().unwrap().to_owned());
        if name == "private-master-2" {
            let [first, second] = ["private-master-0", "private-master-1"].map(|peer| account.belongings(peer).0);
            assert_eq!(config["runcmd"][1], json!(["peers", first, second]));
        }
    }
    assert_eq!(tokens.len(), 1);
    account.project.run("check -v").exits(0).never_says(tokens.first().unwrap());
}

#[test]
fn the_examples_with_kubernetes_are_valid() {
    for example in [
        "examples/kubernetes/cluster.yaml",
        "examples/kubernetes/lone-master.yaml",
        "examples/kubernetes/own/cluster.yaml",
    ] {
        let project = Project::example(first_engine(), example);
        project.copy("examples/kubernetes/own/templates", "templates");
        project.run("validate").exits(0);
    }
}
