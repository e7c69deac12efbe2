//! Three masters and two workers behind a bastion and an internal load balancer.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use age::secrecy::ExposeSecret;
use serde_json::json;

use super::{kill_at_each, seeded};
use crate::support::booted::{Booted, CONVERGE};

const BOOTSTRAP_STEPS: [&str; 10] = [
    "Planning",
    "base-infrastructure: creating aws_instance",
    "master-0: creating aws_instance",
    "its host key",
    "installing containerd",
    "mounting its data volume",
    "running kubeadm init",
    "worker-0: joining the cluster",
    "joining the cluster",
    "waiting until it is ready",
];
const PROD: [&str; 5] = ["prod-master-0", "prod-master-1", "prod-master-2", "prod-worker-0", "prod-worker-1"];

/// A line from within each of the keys, which no encoding of the text around it changes.
fn canaries(cluster: &Booted) -> Vec<String> {
    let keys = "cd /etc/kubernetes/pki; for key in ca.key front-proxy-ca.key etcd/ca.key sa.key; do sed -n 3p $key; done; \
                jq -r '.resources[0].providers[0].secretbox.keys[0].secret' ../hullctl/encryption.yaml; sed -n 3p /etc/ssh/hullctl_host_key";
    let found: Vec<_> = cluster.on_node(PROD[0], keys).lines().map(str::to_owned).collect();
    assert!(found.len() == 6 && found.iter().all(|line| line.len() > 40), "{found:?}");
    found
}

/// Of every process on this computer, and so on the machines, while `work` runs.
fn arguments_during(work: impl FnOnce()) -> BTreeSet<Vec<u8>> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let mut seen = BTreeSet::new();
            while !is_done.load(Ordering::Relaxed) {
                let processes = std::fs::read_dir("/proc").unwrap().flatten();
                seen.extend(processes.filter_map(|process| std::fs::read(process.path().join("cmdline")).ok()));
                std::thread::sleep(std::time::Duration::from_millis(300));
            }
            seen
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        sampler.join().unwrap()
    })
}

#[test]
#[ignore = "needs the booting cloud"]
#[allow(deprecated, reason = "X25519 keys are what `age-keygen` makes by default")]
fn a_private_cluster_survives_ten_kills_and_a_dead_master_and_leaks_no_key() {
    let key = age::x25519::Identity::generate();
    let cluster = Booted::example("cluster.yaml").with_env("HULLCTL_AGE_KEY", key.to_string().expose_secret());
    cluster.append(&format!("state: {{encryption: {{recipients: [{}]}}}}\n", key.to_public()));
    let (empty, random, mut log) = (cluster.cloud.inventory(), &mut seeded(1), String::new());
    let arguments = arguments_during(|| {
        assert_eq!(kill_at_each(&cluster, "bootstrap --yes", &BOOTSTRAP_STEPS, random), BOOTSTRAP_STEPS.len());
        log = cluster.timed("bootstrap --yes -vv").text();
    });
    cluster.assert_healthy(&PROD);

    cluster.deploy_web();
    let on_a_master = json!({"spec": {"nodeName": PROD[1]}});
    cluster.kubectl(&format!("run caller --image registry.test/busybox --overrides {on_a_master} -- sleep 1000"));
    assert_eq!(cluster.kubectl("exec caller -- wget -qO- http://web"), "hello\n");
    cluster.kubectl("delete pod caller --wait=false --grace-period 1");

    cluster.kubectl("create secret generic canary --from-literal key=the-canary-secret");
    let in_etcd = cluster.on_node(
        PROD[0],
        "cat /var/lib/etcd/data/member/wal/* | grep -aoE 'the-canary-secret|k8s:enc:secretbox' | sort -u",
    );
    assert_eq!(in_etcd, "k8s:enc:secretbox\n");
    let machines = walkdir::WalkDir::new(cluster.cloud.folder().join("machines")).max_depth(2).into_iter().flatten();
    let of_cloud = machines.filter(|file| file.file_name() == "user-data" || file.file_name() == "console.log");
    let of_cloud = of_cloud.map(|file| std::fs::read(file.path()).unwrap());
    let on_master = cluster.on_node(PROD[0], "cat /var/log/hullctl/*; journalctl");
    let files = cluster.tree(".hullctl").into_values().chain(cluster.tree("home/.local").into_values());
    let places: Vec<_> =
        arguments.into_iter().chain(of_cloud).chain(files).chain([log.into(), on_master.into()]).collect();
    for canary in canaries(&cluster) {
        assert!(!places.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(&canary)), "a key has leaked");
    }

    cluster.cloud.terminate(PROD[0]);
    let report = cluster.run("check -o json --remove prod-worker-0").exits(2);
    assert_eq!(report.units("status", "absent"), ["prod-worker-2"]);
    cluster.timed(&format!("{CONVERGE} --remove prod-worker-0"));
    cluster.assert_healthy(&[PROD[0], PROD[1], PROD[2], PROD[4], "prod-worker-2"]);

    cluster.kubectl("create service loadbalancer front --tcp 80");
    cluster.timed("destroy --yes").says("default/front").says("Deleting the Services of type LoadBalancer");
    assert_eq!(cluster.cloud.inventory(), empty);
    assert!(!cluster.path(".hullctl/prod/kubernetes.json").exists());
}

#[test]
#[ignore = "needs the booting cloud"]
fn ten_more_kills_at_other_moments_end_in_one_healthy_cluster() {
    let cluster = Booted::example("cluster.yaml");
    assert_eq!(kill_at_each(&cluster, "bootstrap --yes", &BOOTSTRAP_STEPS, &mut seeded(2)), BOOTSTRAP_STEPS.len());
    cluster.timed("bootstrap --yes");
    cluster.assert_healthy(&PROD);
    assert_eq!(cluster.cloud.instances().len(), PROD.len() + 1);
}
