//! Deleting by today's templates, deleting a named node, and replacing outdated ones.

use serde_json::json;

use crate::support::project::{Project, on_both_engines};
use crate::support::testbed::Moto;

on_both_engines!(
    todays_templates_guard_and_mend_a_deletion,
    a_deletion_follows_moves_and_new_inputs_and_keeps_an_extensions_guard,
    a_named_node_goes_whole,
    outdated_machines_are_listed_and_replaced
);
on_both_engines!(
    #[ignore = "needs moto and both engines"]
    templates_that_look_elsewhere_delete_nothing,
    a_new_engine_and_its_constraint_go_with_a_deletion
);

const NODE: &str = "own/steered/node/main.tf";

fn with_own_templates(engine: &str, workers: u32) -> Project {
    let project = Project::steered(engine, 1, workers, "");
    project.copy("tests/fixtures/templates", "own");
    project.edit("templates: ", "templates: own #");
    project
}

fn edit(project: &Project, file: &str, from: &str, to: &str) {
    assert!(project.read(file).contains(from));
    project.write(file, &project.read(file).replace(from, to));
}

fn todays_templates_guard_and_mend_a_deletion(engine: &str) {
    let project = with_own_templates(engine, 2);
    let lookup = "data \"terraform_remote_state\" \"shared\" {\n  backend = \"local\"\n  config = { path = \"{dir}/shared.tfstate\" }\n}\n";
    project.write("own/steered/node/lookup.tf", lookup);
    project.write(
        "shared.tfstate",
        &json!({"version": 4, "serial": 1, "lineage": "a", "outputs": {}, "resources": []}).to_string(),
    );
    let project = project.bootstrapped();
    let store = project.tree(".hullctl");
    project.edit("2 # workers", "1 # workers");
    let (guard, typo) = ("lifecycle { prevent_destroy = true }", "lifecycle { prevent_destroy = tru }");
    edit(&project, NODE, "# GUARD", guard);
    for command in ["converge --yes --allow-destructive --only demo-worker-1", "destroy --yes"] {
        let run = project.run(&format!("{command} -o json")).exits(1).never_says("--stored-templates");
        assert_eq!(run.unit("demo-worker-1")["error"]["code"], "refused");
    }
    edit(&project, NODE, guard, typo);
    project.run("destroy --yes").exits(1).says("--stored-templates");
    assert_eq!(project.tree(".hullctl"), store);

    edit(&project, NODE, typo, "");
    project.remove("shared.tfstate");
    project.remove("own/steered/node/lookup.tf");
    project
        .run("destroy --yes --stored-templates")
        .exits(1)
        .says("stored templates")
        .says("Unable to find remote state");
    project.run("converge --yes --allow-destructive").exits(0).says("today's templates");
    project.edit("templates: own", "templates: onw");
    project.run("destroy --yes").exits(1).says("which was in `own`");
    project.edit("templates: onw", "templates: own");
    project.remove("own");
    project.run("destroy --yes").exits(0).says("can't be found");
}

fn a_deletion_follows_moves_and_new_inputs_and_keeps_an_extensions_guard(engine: &str) {
    let project = Project::local(engine, 1, 1, "templates: own\n");
    project.write("own/local/provider.yaml", "extends: local");
    project.write("own/local/node/extra.tf", "resource \"terraform_data\" \"old\" {}");
    let project = project.bootstrapped();
    project.write("own/local/provider.yaml", "extends: local\nsettings: {properties: {tier: {default: gold}}}");
    let role = "resource \"terraform_data\" \"role\" {\n lifecycle { prevent_destroy = true }\n}\noutput \"role\" { value = terraform_data.role.id }";
    project.write("own/local/base-infrastructure/role.tf", role);
    let extra = "moved {\n from = terraform_data.old\n to = terraform_data.new\n}\n\
                 resource \"terraform_data\" \"new\" {}\noutput \"role\" { value = [var.base.role, var.settings.tier] }";
    project.write("own/local/node/extra.tf", extra);
    project.edit("1 # workers", "0");
    assert_eq!(project.run("check -o json").exits(2).units("status", "abandoned"), ["demo-worker-0"]);
    project.run("converge --yes --allow-destructive").exits(0);

    project.write("cluster.yaml", "prefix: demo");
    project.run("destroy --yes").exits(1).says("stored templates").says("cannot be destroyed");
}

fn a_new_engine_and_its_constraint_go_with_a_deletion(engine: &str) {
    let (old, constraint) =
        if engine == "tofu" { ("terraform", ["> 1.12", "< 1.12"]) } else { ("tofu", ["< 1.12", "> 1.12"]) };
    let project = with_own_templates(old, 1);
    let require = |version| {
        project.write("own/steered/node/version.tf", &format!("terraform {{ required_version = \"{version}\" }}"))
    };
    require(constraint[0]);
    project.run("bootstrap --yes").exits(0);
    require(constraint[1]);
    project.edit("1 # workers", "0");
    project.run(&format!("converge --yes --allow-destructive --engine {engine}")).exits(0);
    assert_eq!(project.node_outputs("machine_id").len(), 1);
}

fn templates_that_look_elsewhere_delete_nothing(engine: &str) {
    let moto = Moto::start();
    let file = "apiVersion: hullctl/v1\nkind: Cluster\nprefix: demo\nprovider: quick\ntemplates: own\nmasterNodeGroup: {replicas: 1, instanceClass: {generation: 1}}";
    let project = Project::new(engine, file).with_env(&moto.env);
    project.copy("tests/fixtures/templates", "own");
    let project = project.bootstrapped();
    // A resource keeps the region that it was made in, so it takes another account to lose sight of it.
    let role = "provider \"aws\" {\n  assume_role { role_arn = \"arn:aws:iam::111111111111:role/other\" }";
    edit(&project, "own/quick/node/main.tf", "provider \"aws\" {", role);
    project.run("destroy --yes").exits(1).says("which the stored ones still see");
    project.run("destroy --yes --stored-templates").exits(0);
}

fn a_named_node_goes_whole(engine: &str) {
    let project = Project::local(engine, 1, 3, "").bootstrapped();
    let names = || project.node_outputs("machine_id").into_keys().collect::<Vec<_>>();
    project.run("converge --yes --remove demo-worker-7").exits(1).says("--remove: there is no node `demo-worker-7`");
    project.edit("3 # workers", "2 # workers");
    let run = project.run("check -o json --remove demo-worker-0").exits(2);
    assert_eq!(run.units("status", "abandoned"), ["demo-worker-0"]);
    project
        .run(&format!("converge --remove demo-worker-0 --approve {}", run.json()["planId"].as_str().unwrap()))
        .exits(0);
    project.assert_in_sync();
    project.run("converge --yes --allow-destructive --remove demo-worker-1").exits(0);
    assert_eq!(names(), ["demo-master-0", "demo-worker-0", "demo-worker-2"]);
    project.assert_in_sync();
}

fn outdated_machines_are_listed_and_replaced(engine: &str) {
    let project = Project::gated(engine, 1, 2, "    cloudConfig: one\n").bootstrapped();
    let outdated = || project.run("check -o json").exits(0).json()["outdated"].clone();
    project.edit("cloudConfig: one", "cloudConfig: two");
    project.run("converge --yes --allow-destructive --replace demo-worker-0").exits(0);
    assert_eq!(outdated(), json!(["demo-worker-1"]));
    let replaced = |what| {
        project
            .run(&format!("converge --yes --allow-destructive -o json --replace {what}"))
            .exits(0)
            .units("outcome", "applied")
    };
    assert_eq!(replaced("outdated"), ["demo-worker-1"]);
    assert_eq!((outdated(), replaced("outdated")), (json!([]), vec![]));
    assert_eq!(replaced("worker"), ["demo-worker-0", "demo-worker-1"]);
}
