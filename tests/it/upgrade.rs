//! A cluster that any release's templates have built takes today's with no node replaced, restarted or drained.

use std::path::{Path, PathBuf};

use crate::support::ec2::writes;
use crate::support::openstack::Tenant;
use crate::support::project::{Project, first_engine};
use crate::support::testbed::{Moto, repository};

const HOOKS: &str = "hooks:\n  before: touch drained\n  ready: 'true'\n";

fn releases() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(repository().join("tests/fixtures/releases")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

fn old_project(release: &Path, provider: &str) -> Project {
    let file = std::fs::read_to_string(release.join(format!("{provider}.yaml"))).unwrap();
    Project::new(first_engine(), &format!("templates: {}\n{file}", release.join("templates").display()))
}

fn assert_takes_todays_templates(project: &Project) {
    let outputs = project.outputs()["nodes"].clone();
    project.write("cluster.yaml", &(project.read("cluster.yaml").split_once('\n').unwrap().1.to_owned() + HOOKS));
    project.run("converge --yes --allow-destructive").exits(0);
    project.assert_in_sync();
    assert!(!project.path("drained").exists());
    assert_eq!(project.outputs()["nodes"], outputs);
}

#[test]
fn local_nodes_are_left_alone() {
    for release in releases() {
        assert_takes_todays_templates(&old_project(&release, "local").bootstrapped());
    }
}

#[test]
#[ignore = "needs moto and the AWS plugin"]
fn aws_is_only_read_and_labelled() {
    for release in releases() {
        let (moto, mut project) = (Moto::start(), old_project(&release, "aws"));
        let api = moto.proxy_for(&mut project);
        let project = project.bootstrapped();
        api.take_requests();
        assert_takes_todays_templates(&project);
        let mut writes = writes(&api);
        // The plugin sends the last with any update of a target group.
        writes.retain(|action| !["CreateTags", "AddTags", "ModifyTargetGroupAttributes"].contains(&action.as_str()));
        assert_eq!(writes, [""; 0]);
    }
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn openstack_servers_are_left_alone() {
    for release in releases() {
        let tenant = Tenant::create();
        let mut project = old_project(&release, "openstack").with_env(&tenant.env);
        let (nova, _keystone) = tenant.nova_proxy_for(&mut project);
        let project = project.bootstrapped();
        nova.take_requests();
        assert_takes_todays_templates(&project);
        let mut requests = nova.take_requests();
        requests.retain(|request| request.contains("/servers") && !request.starts_with("GET "));
        requests.retain(|request| !(request.starts_with("POST ") && request.contains("/metadata ")));
        assert_eq!(requests, [""; 0]);
        project.run("destroy --yes").exits(0);
    }
}
