//! What the built-in `aws` provider's inventory finds, and what becomes of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::crash::amnesia::lose_apply;
use crate::support::ec2::writes;
use crate::support::project::{Project, Run};
use crate::support::testbed::Moto;

const MASTER: &str = "demo-master-0";

/// Each as its type, and what becomes of it.
fn listed(run: &Run, key: &str) -> Vec<String> {
    let describe = |one: &Value| {
        let fate = one["kept"].as_str().unwrap_or(if one["deleted"] == true { "deleted" } else { "to delete" });
        format!("{} {fate}", one["type"].as_str().unwrap())
    };
    let mut all: Vec<_> = run.json()[key].as_array().unwrap().iter().map(describe).collect();
    all.sort();
    all
}

fn text(value: Value) -> String {
    value.as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn twins_are_deleted_on_approval_and_what_may_matter_is_only_reported() {
    let (moto, mut project) = (Moto::start(), Project::example("terraform", "examples/aws.yaml"));
    let (api, before) = (moto.proxy_for(&mut project), moto.inventory());
    project.edit(", us-east-1b, us-east-1c", "");
    project.edit("replicas: 2", "replicas: 0");
    project.edit("replicas: 3\n  instanceClass:", "replicas: 1\n  instanceClass:\n    elasticIp: true");

    ["Action=CreateVpc&", "Action=CreateInternetGateway&", "Action=AllocateAddress&"]
        .into_iter()
        .for_each(|one| api.lose_answer(one));
    let built = project.run("bootstrap --yes -o json").exits(2);
    assert_eq!(listed(&built, "strays"), ["aws_eip to delete", "aws_internet_gateway to delete", "aws_vpc to delete"]);
    let id = text(built.json()["approvalId"].clone());
    project.run("check").exits(2).says("delete aws_vpc.vpc-").says(&id).says("--allow-destructive");
    project.run(&format!("converge --yes --approve {id}")).exits(0).says("Deleted: 3 strays");
    api.take_requests();
    project.assert_in_sync();
    assert_eq!(api.take_requests().iter().filter(|one| one.contains("hullctl%3Auuid")).count(), 10);

    let refusal = "<Response><Errors><Error><Code>UnauthorizedOperation</Code></Error></Errors></Response>";
    api.fail("Action=DescribeNatGateways", 403, refusal);
    assert_eq!(project.run("check -o json").exits(1).says("can't list").json()["error"]["code"], "unauthorized");
    project.run("check --skip-inventory").exits(0).says("not asked for strays");
    api.restore();

    let record: Value = serde_json::from_str(&project.read(".hullctl/demo/cluster.json")).unwrap();
    project
        .run("--state forgotten bootstrap --yes")
        .exits(1)
        .says(record["uuid"].as_str().unwrap())
        .says("another prefix");
    // With only some of the states pushed, the cluster is still the same one, and no node is made twice.
    project.write("base.json", &project.pulled("base-infrastructure").to_string());
    project.run("--state pushed state push base-infrastructure base.json --yes").exits(0);
    project.run("--state pushed bootstrap --yes").exits(1).says("would get a second machine");
    assert_eq!(writes(&api), [""; 0]);

    // A machine that was forgotten is taken in again, and stays as it is.
    let machine = text(moto.instance(MASTER)["InstanceId"].clone());
    project.run(&format!("exec {MASTER} -- state rm aws_instance.node")).exits(0);
    project.run("check").exits(2).says("made to forget").says(&format!("import 'aws_instance.node' {machine}"));
    project.run(&format!("exec {MASTER} -- import aws_instance.node {machine}")).exits(0);
    project.assert_in_sync();

    let kept = leave_as_kubernetes_and_an_operator_would(&moto, &project, &record["uuid"]);
    let destroyed = project.run("destroy --yes -o json").exits(2);
    assert_eq!(listed(&destroyed, "strays"), ["aws_ebs_volume holds_data"]);
    let of_kubernetes = [
        "aws_ebs_volume holds_data",
        "aws_elb deleted",
        "aws_lb deleted",
        "aws_lb elsewhere",
        "aws_security_group deleted",
        "aws_security_group elsewhere",
    ];
    assert_eq!(listed(&destroyed, "leftByKubernetes"), of_kubernetes);
    assert_eq!(&moto.inventory() - &before, kept);
    assert_eq!(moto.call("elb", "describe_load_balancers", json!({}), "LoadBalancerDescriptions"), json!([]));
}

/// Returns the ids of what a destroy must leave.
fn leave_as_kubernetes_and_an_operator_would(moto: &Moto, project: &Project, uuid: &Value) -> BTreeSet<String> {
    let (owned, base) = (
        json!([{"Key": "kubernetes.io/cluster/demo", "Value": "owned"}]),
        &project.pulled("base-infrastructure")["outputs"],
    );
    let own = (base["vpc_id"]["value"].clone(), base["subnet_ids"]["value"]["us-east-1a"].clone());
    let other = moto.ec2("describe_subnets", json!({}), "Subnets[?DefaultForAz] | [0]");
    let group = |vpc: &Value| {
        let tags = json!([{"ResourceType": "security-group", "Tags": owned}]);
        let group = json!({"GroupName": "k8s-elb", "Description": "k8s", "VpcId": vpc, "TagSpecifications": tags});
        moto.ec2("create_security_group", group, "GroupId")
    };
    let balancer = |name: &str, subnet: &Value| {
        let balancer = json!({"Name": name, "Type": "network", "Subnets": [subnet], "Tags": owned});
        moto.call("elbv2", "create_load_balancer", balancer, "LoadBalancers[0].LoadBalancerArn")
    };
    let volume = |tags: &Value| {
        let tags = json!([{"ResourceType": "volume", "Tags": tags}]);
        moto.ec2(
            "create_volume",
            json!({"AvailabilityZone": "us-east-1a", "Size": 1, "TagSpecifications": tags}),
            "VolumeId",
        )
    };
    let listeners = json!([{"Protocol": "tcp", "LoadBalancerPort": 80, "InstancePort": 30080}]);
    let classic = json!({
        "LoadBalancerName": "classic", "Listeners": listeners, "Subnets": [own.1], "SecurityGroups": [group(&own.0)], "Tags": owned,
    });
    moto.call("elb", "create_load_balancer", classic, "@");
    // On AWS each has one, and the plugin crashes without.
    let check =
        json!({"Target": "TCP:30080", "Interval": 10, "Timeout": 5, "UnhealthyThreshold": 2, "HealthyThreshold": 2});
    moto.call("elb", "configure_health_check", json!({"LoadBalancerName": "classic", "HealthCheck": check}), "@");
    balancer("ours", &own.1);
    let of_a_node = json!([
        {"Key": "hullctl:uuid", "Value": uuid},
        {"Key": "hullctl:unit", "Value": MASTER},
        {"Key": "hullctl:address", "Value": "aws_ebs_volume.data/0"},
    ]);
    [group(&other["VpcId"]), balancer("theirs", &other["SubnetId"]), volume(&owned), volume(&of_a_node)]
        .map(text)
        .into()
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn every_kind_of_resource_is_found_with_no_id_and_a_destroy_resumes_at_its_very_end() {
    let (moto, mut project) = (Moto::start(), Project::example("tofu", "examples/aws-with-nat.yaml"));
    let (api, before) = (moto.proxy_for(&mut project), moto.inventory());
    project.edit(", us-east-1b", "");
    project.edit("- name: worker\n    replicas: 1", "- name: worker\n    replicas: 0");

    lose_apply(&project, "bootstrap --yes", "base-infrastructure");
    api.take_requests();
    lose_apply(&project, "bootstrap --yes", "node");
    // A security group may be half made, so one that nothing uses yet is made again, with its rules.
    let mut made = writes(&api);
    made.retain(|action| {
        !action.contains("SecurityGroup") && !action.contains("Tags") && !action.starts_with("Modify")
    });
    made.sort();
    assert_eq!(made, ["AttachVolume", "CreateNetworkInterface", "CreateVolume", "RegisterTargets", "RunInstances"]);
    project.run("bootstrap --yes").exits(0).says("recovered aws_instance.node").says("recovered aws_volume_attachment");
    assert_eq!(writes(&api), ["RegisterTargets"]);
    project.assert_in_sync();

    lose_apply(&project, "destroy --yes", "base-infrastructure");
    project.run("destroy --yes").exits(0);
    assert_eq!(moto.inventory(), before);
}
