use super::amnesia::lose_apply;
use crate::support::openstack::Tenant;
use crate::support::project::Project;

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn what_no_journal_has_an_id_for_is_found_and_kept() {
    let tenant = Tenant::create();
    let (project, before) =
        (Project::example("tofu", "examples/openstack.yaml").with_env(&tenant.env), tenant.inventory());
    project.edit("replicas: 2", "replicas: 0");
    project.edit("masterAntiAffinity: soft", "");

    lose_apply(&project, "bootstrap --yes", "base-infrastructure");
    // Nothing can list a group's rules: they are known by Neutron's refusal to make them again.
    project
        .run("bootstrap --yes")
        .exits(1)
        .says("recovered openstack_networking_router_interface_v2")
        .says("as a duplicate");
    lose_apply(&project, "bootstrap --yes", "node");
    let made = tenant.inventory();
    project.run("bootstrap --yes").exits(0).says("recovered openstack_compute_instance_v2.node");
    assert_eq!(tenant.inventory(), made);
    project.assert_in_sync();

    project.run("--state elsewhere bootstrap --yes").exits(1).says("already has a cluster `stack`");
    let port = tenant.named("ports", "stack-master-0");
    let fields =
        ["name", "description", "network_id", "security_groups"].map(|key| (key.to_owned(), port[key].clone()));
    let twin = tenant.create_one("network", "/v2.0/ports", "port", fields.into_iter().collect());
    project.run("destroy --yes").exits(0).says(&format!("delete openstack_networking_port_v2.{twin}"));
    assert_eq!(tenant.inventory(), before);
}
