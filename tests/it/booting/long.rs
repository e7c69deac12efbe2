//! Each of these takes ten minutes or more.

mod private;

use rustix::process::Signal;

use crate::support::booted::{Booted, CONVERGE, IMAGE, NEWER_IMAGE};

const SMALL: [&str; 5] = ["small-master-0", "small-master-1", "small-master-2", "small-worker-0", "small-worker-1"];

/// `CRASH_SEED` moves all kills to other moments.
fn seeded(test: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("CRASH_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap()) + test)
}

/// Each run is killed at the next of the steps. Returns how many were.
fn kill_at_each(cluster: &Booted, command: &str, steps: &[&str], random: &mut fastrand::Rng) -> usize {
    let signals = [Signal::KILL, Signal::KILL, Signal::TERM, Signal::INT];
    let kill = |step: &&&str| cluster.kill_at(command, step, signals[random.usize(..signals.len())], random);
    steps.iter().take_while(kill).count()
}

#[test]
#[ignore = "needs the booting cloud"]
fn three_masters_are_upgraded_and_get_a_new_image_under_load() {
    let cluster = Booted::behind_a_public_balancer(3, 2);
    cluster.edit("1.34.3", "1.33.4");
    cluster.edit("name: worker", "name: worker\n    maxSurge: 1");
    cluster.timed("bootstrap --yes");
    cluster.edit("1.33.4", "1.34.3");
    let missed_in_upgrade = cluster.under_load(|| drop(cluster.timed("converge --yes")));
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}"), ["v1.34.3"; 5].join(" "));
    cluster.edit(IMAGE, NEWER_IMAGE);
    let missed_in_roll = cluster.under_load(|| drop(cluster.timed(CONVERGE)));
    assert!(cluster.cloud.instances().iter().map(|instance| &instance["ImageId"]).eq([NEWER_IMAGE; 5]));
    cluster.assert_healthy(&SMALL);
    assert_eq!([missed_in_upgrade, missed_in_roll], [0, 0]);
}

#[test]
#[ignore = "needs the booting cloud"]
fn a_new_version_and_image_for_a_lone_master_survive_a_kill_at_each_step() {
    let cluster = Booted::behind_a_public_balancer(1, 1);
    cluster.edit("1.34.3", "1.33.4");
    cluster.timed("bootstrap --yes");
    cluster.kubectl("create configmap precious");
    cluster.edit("1.33.4", "1.34.3");
    cluster.edit(&format!("{IMAGE} #"), &format!("{NEWER_IMAGE} #"));
    let steps = [
        "installing containerd",
        "taking a snapshot",
        "upgrading its control plane",
        "master-1: joining the cluster",
        "master-0: stopping its API server",
        "master-0: leaving etcd",
        "master-0: creating aws_instance",
        "master-0: joining the cluster",
        "master-0: waiting until it is ready",
        "worker-0: restarting its kubelet",
        "leaving etcd",
    ];
    assert_eq!(kill_at_each(&cluster, CONVERGE, &steps, &mut seeded(3)), steps.len());
    cluster.timed(CONVERGE);
    cluster.assert_healthy(&[SMALL[0], SMALL[3]]);
    cluster.kubectl("get configmap precious");
    assert_eq!(cluster.cloud.instances().len(), 2);
}

#[test]
#[ignore = "needs the booting cloud"]
fn one_master_becomes_three_which_are_all_lost_and_restored_and_become_one() {
    let cluster = Booted::behind_a_public_balancer(1, 1);
    // Its etcd is restored with another tool.
    cluster.edit("1.34.3", "1.33.4");
    cluster.timed("bootstrap --yes");
    cluster.edit("masterNodeGroup:\n  replicas: 1", "masterNodeGroup:\n  replicas: 3");
    cluster.timed("converge --yes");
    cluster.etcd(SMALL[0], "cluster/member/add", r#"{"peerURLs": ["https://192.0.2.1:2380"], "isLearner": true}"#);
    cluster.run("check").exits(2).says("delete etcd_member.");
    cluster.timed(CONVERGE);
    cluster.assert_healthy(&SMALL[..4]);

    cluster.kubectl("create configmap precious");
    cluster.run("etcd backup last.backup").exits(0);
    SMALL[..3].iter().for_each(|master| cluster.cloud.terminate(master));
    cluster.run("check").exits(2).says("Kubernetes can't be reached");
    cluster.run(CONVERGE).exits(1).says("hullctl etcd restore");
    cluster.timed("etcd restore last.backup --yes");
    cluster.timed(CONVERGE);
    cluster.assert_healthy(&SMALL[..4]);

    cluster.edit("replicas: 3", "replicas: 1");
    cluster.run(&format!("{CONVERGE} --skip-hooks")).exits(1).says("without leaving etcd");
    cluster.timed(CONVERGE);
    cluster.assert_healthy(&[SMALL[0], SMALL[3]]);
    cluster.kubectl("get configmap precious");
}

#[test]
#[ignore = "needs the booting cloud"]
fn a_lone_public_master_outlives_bad_settings_and_resumes_from_its_volume() {
    let cluster = Booted::example("lone-master.yaml");
    // CoreDNS has nowhere else to go, which must not hold up the master's drain.
    cluster.edit("name: worker", "name: worker\n    nodeTemplate: {taints: [{key: busy, effect: NoSchedule}]}");
    cluster.append("  kubeadm: '{kind: ClusterConfiguration, apiServer: {extraArgz: []}}'\n");
    cluster.run("bootstrap --yes").exits(1).says("small-master-0").says("extraArgz");
    let bad_flag = "{kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: [{name: no-such-flag, value: x}]}}";
    cluster.edit("  kubeadm: '{kind: Cluster", "  #");
    cluster.timed("bootstrap --yes");
    cluster.append(&format!("  kubeadm: '{bad_flag}'\n"));
    cluster.run("converge --yes").exits(1).says("no-such-flag").says("has its old one again");
    cluster.edit("  kubeadm:", "  #");
    cluster.timed("converge --yes");

    cluster.write("admin.conf", &cluster.run("kubeconfig --ttl 5m").exits(0).stdout);
    let direct =
        cluster.program("kubectl").args(["--kubeconfig", "admin.conf", "create", "configmap", "precious"]).status();
    assert!(direct.unwrap().success());
    cluster.timed(&format!("{CONVERGE} --replace small-master-0")).says("downtime");
    cluster.assert_healthy(&[SMALL[0], SMALL[3]]);
    cluster.kubectl("get configmap precious");

    // A blank volume in place of etcd's never becomes an empty cluster.
    let lose_the_data = "systemctl stop kubelet; pkill -KILL etcd; sleep 2; device=$(findmnt -no SOURCE /var/lib/etcd); \
                         umount --lazy /var/lib/etcd; sleep 2; wipefs --all --force $device; systemctl --no-block start kubelet";
    cluster.on_node(SMALL[0], lose_the_data);
    for _ in 0..2 {
        cluster.run("converge --yes").exits(1).says("hullctl etcd restore");
    }
}

#[test]
#[ignore = "needs the booting cloud"]
fn a_lone_master_is_replaced_behind_a_stand_in() {
    let cluster = Booted::behind_a_public_balancer(1, 1);
    cluster.timed("bootstrap --yes");
    cluster.edit(&format!("{IMAGE} #"), &format!("{NEWER_IMAGE} #"));
    cluster.run("check").exits(2).says("Extra nodes").says("small-master-1").never_says("downtime");
    let before = cluster.node_outputs("instance_id");
    let missed_calls = cluster.under_load(|| drop(cluster.timed(CONVERGE).says("A backup of etcd is in")));
    assert_ne!(cluster.node_outputs("instance_id")["small-master-0"], before["small-master-0"]);
    cluster.assert_healthy(&["small-master-0", "small-worker-0"]);
    assert_eq!(cluster.cloud.instances().len(), 2);

    cluster.edit("{scheme: internet-facing}", "{scheme: internal}");
    cluster.run(CONVERGE).exits(1).says("at which every node reaches the API");
    assert_eq!(missed_calls, 0);
}
