//! What is refused about `kubernetes.version` before any machine exists.

use crate::support::project::{Project, first_engine};

#[test]
fn a_mistake_in_the_section_is_reported_with_its_place() {
    let project = Project::example(first_engine(), "examples/kubernetes/cluster.yaml");
    let sound = project.read("cluster.yaml");
    project.write("addons/notes.txt", "not: [yaml");
    project
        .write("addons/good.yaml", "\u{feff}---\r\n{apiVersion: v1, kind: Namespace, metadata: {name: a}}\r\n---\r\n");
    project.write("broken/bad.yaml", "kind: ConfigMap\n");
    let version = "version: 1.34.3";
    for (from, to, says) in [
        (version, "version: v1.34.3\n  manifests: [addons]", ""),
        (version, "version: 1.30", "kubernetes.version: `1.30` is not a release"),
        (version, "version: 1.29.1", "installs Kubernetes 1.33 to 1.34"),
        (version, "network: none", "kubernetes.network: it has no effect without"),
        (version, "version: 1.34.3\n  kubeconfig: admin.conf", "kubernetes.kubeconfig: hullctl needs none"),
        (version, "version: 1.34.3\n  podCidr: 10.0.0.0/12", "overlaps settings.cidr"),
        (version, "version: 1.34.3\n  podCidr: 10.100.0.0/16", "overlaps kubernetes.serviceCidr"),
        (version, "version: 1.34.3\n  podCidr: 10.244.0.0/22", "each of the 5 nodes takes a /24"),
        (version, "version: 1.34.3\n  downloads: http://mirror.test", "It must be https"),
        (version, "version: 1.34.3\n  manifests: [broken]", "bad.yaml: document 1 is no Kubernetes object"),
        (version, "version: 1.34.3\n  manifests: [addons, addons]", "is given twice"),
        (version, "version: 1.34.3\n  manifests: [gone]", "kubernetes.manifests[0]: can't read"),
        (version, "version: 1.34.3\n  kubeadm: kubeadm.yaml", "as `!file kubeadm.yaml` gives"),
        (version, "version: 1.34.3\n  kubeadm: 'kind: KubeletConfig'", "Did you mean `KubeletConfiguration`?"),
        (
            version,
            "version: 1.34.3\n  kubeadm: '{kind: ClusterConfiguration, networking: {podSubnet: a}}'",
            "Use `kubernetes.podCidr`",
        ),
        ("[198.51.100.10/32]", "[]", "settings.sshAllowList: hullctl installs Kubernetes over SSH"),
        ("name: worker", "name: worker\n    cloudConfig: '#include x'", "must be a #cloud-config or a script"),
        ("name: worker", "name: worker\n    maxUnavailable: 0", "give the group a `maxSurge`"),
        ("kubernetes:", "state: {encryption: none}\nkubernetes:", ""),
        ("kubernetes:", "state: {encryption: off}\nkubernetes:", "state.encryption"),
    ] {
        project.write("cluster.yaml", &sound);
        project.edit(from, to);
        project.run("validate").exits(i32::from(!says.is_empty())).says(says);
    }
}

#[test]
fn the_key_can_be_neither_added_nor_removed_and_the_ranges_stay() {
    let section = "kubernetes: {version: 1.34.3}\n";
    let plain = Project::local(first_engine(), 1, 0, "").bootstrapped();
    plain.write("cluster.yaml", &(plain.read("cluster.yaml") + section));
    plain.run("converge --yes").exits(1).says("built without `kubernetes.version`");
    plain.run("kubeconfig").exits(1).says("didn't install Kubernetes");

    // The sandbox's machines don't boot, so this makes them alone.
    let installed = Project::local(first_engine(), 1, 0, section);
    installed.run("bootstrap --yes --skip-hooks").exits(0);
    assert_eq!(installed.run("status -o json").json()["life"], "unfinished");
    assert!(installed.read(".hullctl/demo/cluster.json").contains("\"format\": 2"));
    installed.edit("1.34.3", "1.34.3, podCidr: 10.200.0.0/16");
    installed.run("bootstrap --yes").exits(1).says("kubernetes.podCidr `10.244.0.0/16`");
    installed.edit("kubernetes:", "#");
    installed.run("bootstrap --yes").exits(1).says("built with `kubernetes.version`");
    installed.run("destroy --yes").exits(0);
    assert!(!installed.read(".hullctl/demo/cluster.json").contains("PRIVATE KEY"));
}

#[test]
#[ignore = "needs moto"]
fn a_shared_store_takes_the_keys_only_if_the_file_says_so() {
    let moto = crate::support::testbed::Moto::start();
    crate::support::stores::put_object(&moto, "bucket", "");
    let project =
        Project::local(first_engine(), 1, 0, "kubernetes: {version: 1.34.3}\nstate: {}\n").with_env(&moto.env);
    let bootstrap = "bootstrap --yes --skip-hooks";
    project.run(&format!("{bootstrap} --state s3://bucket")).exits(1).says("in plain text");
    project.run(bootstrap).exits(0);
    project.run("state migrate --to s3://bucket").exits(1).says("in plain text");
    project.edit("state: {}", "state: {mirrors: ['s3://bucket/mirror']}");
    project.run(bootstrap).exits(1).says("in plain text");
    project.edit("state: {", "state: {encryption: none, ");
    project.run(bootstrap).exits(0);
}

#[test]
fn ssh_to_a_cluster_that_was_not_installed_uses_the_operators_own_client() {
    let mut project = Project::local(first_engine(), 1, 0, "").bootstrapped();
    project.write_script("ssh", "printf '[%s]' \"$@\"; exit 7");
    project.env.insert("PATH".into(), format!("{}:{}", project.path("").display(), project.env["PATH"]));
    let address = project.node_outputs("ssh_address")["demo-master-0"].as_str().unwrap().to_owned();
    assert_eq!(project.run("ssh demo-master-0 -- echo a;b").exits(7).stdout, format!("[--][{address}][echo]['a;b']"));
    project.run("ssh demo-master-1").exits(1).says("Did you mean `demo-master-0`?");
}
