//! What EC2 can't build is refused before anything changes.

use serde_json::json;

use super::{AMI, Account, use_existing_vpc};

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn a_class_that_cannot_be_built_changes_nothing_and_a_retired_image_matters_only_to_new_machines() {
    let mut image = String::new();
    let account = Account::small(0, |project, moto| {
        let copy = json!({"SourceImageId": AMI, "SourceRegion": "us-east-1", "Name": "passing"});
        image = moto.ec2("copy_image", copy, "ImageId").as_str().unwrap().to_owned();
        project.edit(AMI, &image);
        project.edit("[us-east-1a]", "[us-east-1a, us-east-1e]");
    });
    let project = &account.project;
    account.api.take_requests();
    project.assert_in_sync();
    assert!(!account.api.take_requests().concat().contains("DescribeInstanceTypeOfferings"));

    let (class, small) = (format!("ami: {image} # replace"), format!("diskSize: 2\n    ami: {AMI} #"));
    for (from, to, message) in [
        (image.as_str(), "ami-0badbad0", "no image ami-0badbad0 in this region. Correct `instanceClass.ami`"),
        ("t3.medium", "t3.meduim", "us-east-1 has no instance type t3.meduim"),
        ("t3.medium", "t4g.medium", "is for x86_64, which t4g.medium can't run"),
        ("replicas: 0", "replicas: 1\n    zones: [us-east-1e]", "t3.large is not offered in us-east-1e"),
        (&class, &small, "needs a disk of 15 GiB"),
    ] {
        account.assert_refused(from, to, message);
    }

    account.moto.ec2("deregister_image", json!({"ImageId": image}), "@");
    project.edit("t3.medium", "t3.small");
    project.run("converge --yes").exits(0);
    project.run("check --replace demo-master-0").exits(1).says(&format!("no image {image}"));
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn settings_that_cannot_work_are_refused_by_name() {
    let account = Account::small(0, |project, moto| drop(use_existing_vpc(project, moto, "10.0.0.0/16")));
    let place = "[us-east-1a]\nsettings:\n  region: us-east-1";
    for (from, to, message) in [
        ("10.9.16.0/20", "10.8.16.0/20", "settings.cidr 10.8.16.0/20 is outside vpc-"),
        ("[us-east-1a]", "[us-east-1a, eu-west-1b]", "not all are in settings.region us-east-1"),
        (place, &place.replace("us-east-1", "us-east-2"), "settings.region"),
        ("  cidr:", "  accountId: '210987654321'\n  cidr:", "not for the account in `settings.accountId`"),
        ("t3.medium", "t3.medium\n    diskSize: 29", "root_block_device.volume_size can't shrink"),
        ("t3.medium", "t3.medium\n    dataDiskSize: 19", "aws_ebs_volume.data[0].size can't shrink"),
    ] {
        account.assert_refused(from, to, message);
    }
    account.project.edit("t3.medium", "t3.medium\n    kmsKeyArn: arn:aws:kms:us-east-1:123456789012:key/1");
    account.project.run("check").exits(2).says("deletes data for good");
}
