//! Servers that are off, broken or half resized, and classes that the cloud can't build.

use serde_json::json;

use super::Cloud;
use crate::support::openstack::id;
use crate::support::project::wait_until;

const MASTER: &str = "stack-master-0";

impl Cloud {
    fn wait_for_status(&self, status: &str) {
        wait_until(&format!("the server is {status}"), || self.servers()[MASTER]["status"] == status);
    }
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn a_server_that_is_off_half_resized_or_in_error_is_brought_back() {
    let mut cloud = Cloud::one_master("terraform");
    let (nova, _keystone) = cloud.tenant.nova_proxy_for(&mut cloud.project);
    cloud.bootstrap();
    let (project, tenant, servers) = (&cloud.project, &cloud.tenant, cloud.servers());

    tenant.act_on(MASTER, json!({"os-stop": null}));
    cloud.wait_for_status("SHUTOFF");
    assert_eq!(project.run("check -o json").exits(2).units("status", "changed"), [MASTER]);
    project.run("converge --yes").exits(0);
    assert_eq!(cloud.servers()[MASTER]["status"], "ACTIVE");

    project.edit("m1.small", "m1.medium");
    nova.fail("confirmResize", 400, "{}");
    project.run("converge --yes").exits(1).says("Error confirming resize");
    nova.restore();
    project.run("check").exits(1).says(&format!("`openstack server resize confirm {}`", id(&servers[MASTER])));
    tenant.act_on(MASTER, json!({"confirmResize": null}));
    cloud.wait_for_status("ACTIVE");
    project.run("converge --yes").exits(0);
    project.assert_in_sync();

    tenant.act_on(MASTER, json!({"os-resetState": {"state": "error"}}));
    assert_eq!(project.run("check -o json").exits(2).units("status", "changed"), [MASTER]);
    project.run("converge --yes").exits(1).says("--replace");
    cloud.assert_renews(MASTER, &servers, &format!("--allow-destructive --replace {MASTER}"));
    cloud.assert_in_sync_and_destroy_leaves_only_what_was_there();
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn what_cannot_be_built_is_refused_before_anything_changes() {
    let cloud = Cloud::one_master("terraform");
    let (project, tenant) = (&cloud.project, &cloud.tenant);
    for (name, needs) in [("roomy", json!({"min_disk": 5})), ("hungry", json!({"min_ram": 1024}))] {
        tenant.upload_image_with(name, needs);
    }
    let image = tenant.upload_image("plain");
    project.edit("image: test", &format!("image: {image}"));
    project.edit("  cidr:", "  region: RegionOne\n  cidr:");
    cloud.bootstrap();

    let (file, inventory) = (project.read("cluster.yaml"), tenant.inventory());
    for (from, to, message) in [
        ("m1.small", "m1.smal", "no flavor m1.smal. Correct `instanceClass.flavor`"),
        (&image, "0badbad0-0000-4000-8000-000000000000", "no active image with the ID 0badbad0"),
        (&image, "roomy", "needs a disk of at least 5 GiB, and would get 1"),
        (&image, "hungry", "needs 1024 MiB of memory, and m1.small has 512"),
        ("replicas: 0", "replicas: 1\n    zones: [nowhere]", "no zone nowhere. Take zones from these: nova"),
        ("dataDiskSize: 10", "dataDiskSize: 9", "data[0].size can't shrink from 10 to 9"),
        ("RegionOne", "RegionTwo", "settings.region"),
        ("  replicas: 1\n", "  replicas: 1\n  cloudConfig: '{\"ignition\": {} }'\n", "Set settings.keyPair to true"),
    ] {
        project.edit(from, to);
        if to.contains("zones") {
            project.edit("layout: standard", "layout: standard\nzones: [nova, nowhere]");
        }
        project.run("converge --yes --allow-destructive").exits(1).says(message);
        project.write("cluster.yaml", &file);
    }
    assert_eq!(tenant.inventory(), inventory);

    project.edit("dataDiskSize: 10", "");
    project.run("check").exits(2).says("deletes data for good");
    cloud.assert_destroy_leaves_only_what_was_there();
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn a_server_whose_flavor_was_deleted_is_resized_by_hand_as_the_error_says() {
    let cloud = Cloud::one_master("terraform");
    let (project, tenant, name) = (&cloud.project, &cloud.tenant, &cloud.tenant.env["OS_USERNAME"]);
    let flavor = json!({"flavor": {"name": name, "vcpus": 1, "ram": 512, "disk": 1}});
    let flavor = id(&tenant.call_as_admin("POST", "compute", "/flavors", Some(flavor))["flavor"]);
    project.edit("m1.small", name);
    project.run("bootstrap --yes").exits(0);

    tenant.call_as_admin("DELETE", "compute", &format!("/flavors/{flavor}"), None);
    project.run("check").exits(1).says("`openstack server resize --flavor");
    let flavors = tenant.call("GET", "compute", "/flavors", None);
    let small = flavors["flavors"].as_array().unwrap().iter().find(|one| one["name"] == "m1.small").unwrap();
    tenant.act_on(MASTER, json!({"resize": {"flavorRef": small["id"]}}));
    cloud.wait_for_status("VERIFY_RESIZE");
    tenant.act_on(MASTER, json!({"confirmResize": null}));
    cloud.wait_for_status("ACTIVE");
    project.edit(name, "m1.small");
    cloud.assert_in_sync_and_destroy_leaves_only_what_was_there();
}
