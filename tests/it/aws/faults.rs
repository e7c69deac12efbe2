//! EC2 stops machines and runs out of capacity.

use serde_json::json;

use super::Account;
use crate::support::ec2::{tag, writes};

const WORKER: &str = "demo-worker-0";

impl Account {
    fn run_out_of_capacity_for(&self, action: &str) {
        let error = "<Code>InsufficientInstanceCapacity</Code><Message>Insufficient capacity.</Message>";
        let body = format!("<Response><Errors><Error>{error}</Error></Errors><RequestID>1</RequestID></Response>");
        self.api.fail(&format!("Action={action}"), 500, &body);
    }

    fn not_running(&self) -> Vec<String> {
        let off = self.moto.instances().into_iter().filter(|one| one["State"]["Name"] != "running");
        off.map(|one| tag(&one, "Name").unwrap().to_owned()).collect()
    }
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn a_machine_runs_again_after_a_stop_or_a_detach_and_keeps_its_source_check_off() {
    let account = Account::small(1, |project, _| project.edit("diskSize: 50", "dataDiskSize: 5"));
    let (project, moto, machines) = (&account.project, &account.moto, account.instance_ids());
    let (id, off) = (&machines[WORKER], json!({"Value": false}));

    // EC2 has one switch where moto has two.
    let interface = &moto.instance(WORKER)["NetworkInterfaces"][0]["NetworkInterfaceId"];
    let of_interface = json!({"NetworkInterfaceId": interface, "SourceDestCheck": off});
    moto.ec2("modify_network_interface_attribute", of_interface, "@");
    moto.ec2("modify_instance_attribute", json!({"InstanceId": id, "SourceDestCheck": off}), "@");
    project.assert_in_sync();

    moto.ec2("stop_instances", json!({"InstanceIds": [id]}), "@");
    assert_eq!(project.run("check -o json").exits(2).units("status", "changed"), [WORKER]);
    account.api.take_requests();
    project.run("converge --yes").exits(0);
    assert_eq!(writes(&account.api), ["StartInstances"]);
    project.assert_in_sync();

    project.edit("dataDiskSize: 5", "");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(writes(&account.api), ["StopInstances", "DetachVolume", "DeleteVolume", "StartInstances"]);
    assert_eq!((account.not_running(), account.instance_ids()), (vec![], machines));
    project.assert_in_sync();
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn a_resized_machine_that_cannot_start_stops_this_roll_and_the_next() {
    let account = Account::small(2, |_, _| {});
    let project = &account.project;
    project.edit("t3.large", "t3.xlarge");
    account.run_out_of_capacity_for("StartInstances");
    for _ in 0..2 {
        let run = project.run("converge --yes -o json").exits(1);
        assert_eq!(run.unit(WORKER)["error"]["code"], "resources_depleted", "{}", run.text());
        assert_eq!(account.not_running(), [WORKER]);
    }

    account.api.restore();
    project.run("converge --yes").exits(0);
    assert_eq!(account.not_running(), [""; 0]);
    assert_eq!(account.moto.instance("demo-worker-1")["InstanceType"], "t3.xlarge");
    project.assert_in_sync();
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn a_replacement_without_capacity_gives_up_soon_and_resumes() {
    let account = Account::small(1, |_, _| {});
    let machines = account.instance_ids();
    account.run_out_of_capacity_for("RunInstances");
    account.api.take_requests();
    let run = account.project.run(&format!("converge --yes --allow-destructive --replace {WORKER} -o json")).exits(1);
    assert_eq!(run.unit(WORKER)["error"]["code"], "resources_depleted", "{}", run.text());
    // The plugin doubles its pause each time: 8 attempts take seconds, and its default of 25 most of an hour.
    run.says("exceeded maximum number of attempts, 8");

    account.api.restore();
    account.project.run("converge --yes").exits(0);
    account.assert_only_new_machine(WORKER, &machines);
}
