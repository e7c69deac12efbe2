//! Kubernetes on the cloud whose machines boot. Those in `long` run only with `scripts/test --long`.

mod long;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use age::secrecy::ExposeSecret;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::booted::{Booted, CONVERGE, IMAGE, NEWER_IMAGE};

const PROD: [&str; 5] = ["prod-master-0", "prod-master-1", "prod-master-2", "prod-worker-0", "prod-worker-1"];

/// A line from within each of the keys, which no encoding of the text around it changes.
fn canaries(cluster: &Booted) -> Vec<String> {
    let keys = "cd /etc/kubernetes/pki; for key in ca.key front-proxy-ca.key etcd/ca.key sa.key; do sed -n 3p $key; done; \
                jq -r '..|.secret?//empty' ../hullctl/encryption.yaml; sed -n 3p /etc/ssh/hullctl_host_key";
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
fn a_private_cluster_survives_kills_and_a_dead_master_and_leaks_no_key() {
    let key = age::x25519::Identity::generate();
    let cluster = Booted::example("cluster.yaml").with_env("HULLCTL_AGE_KEY", key.to_string().expose_secret());
    cluster.append(&format!("state: {{encryption: {{recipients: [{}]}}}}\n", key.to_public()));
    let (empty, random, mut log) = (cluster.cloud.inventory(), &mut fastrand::Rng::with_seed(1), String::new());
    let arguments = arguments_during(|| {
        for (step, signal) in [
            ("its host key", Signal::KILL),
            ("running kubeadm init", Signal::KILL),
            ("joining the cluster", Signal::TERM),
        ] {
            assert!(cluster.kill_at("bootstrap --yes", step, signal, random));
        }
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
fn a_cluster_on_an_own_provider_is_upgraded_mended_and_restored() {
    let (cluster, nodes) = (Booted::example("own/cluster.yaml"), ["own-master-0", "own-worker-0"]);
    let settings = |value: &str| {
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings}}, data: {{key: {value}}}}}")
    };
    cluster.write("addons/settings.yaml", &settings("one"));
    cluster.append("  manifests: [./addons]\n");
    cluster.edit("1.34.3", "1.33.99");
    cluster.run("bootstrap --yes").exits(1).says("has no Kubernetes 1.33.99");
    cluster.edit("1.33.99", "1.33.4");
    cluster.edit("masterNodeGroup:\n  replicas: 1", "masterNodeGroup:\n  replicas: 3");
    cluster.run("bootstrap --yes").exits(1).says("no output `api_address`");
    assert!(cluster.cloud.instances().is_empty());
    cluster.edit("replicas: 3", "replicas: 1");
    cluster.timed("bootstrap --yes").says("kubernetes: version 1.33.4");
    cluster.run("check --replace own-master-0").exits(1).says("would lose etcd's data");

    // An upgrade that is killed, beside a new kubelet setting, a changed manifest and a Node that has gone.
    cluster.kubectl("delete node own-worker-0");
    cluster.write("addons/settings.yaml", &settings("two"));
    let report = cluster.run("check").exits(2);
    report.says("own-worker-0: join the cluster").says("update manifest.ConfigMap/settings, because data changed");
    cluster.timed("converge --yes");
    cluster.edit("1.33.4", "1.34.3");
    cluster.append("  kubeadm: '{kind: KubeletConfiguration, maxPods: 50}'\n");
    let plan = cluster.run("check -o json").exits(2).json()["planId"].as_str().unwrap().to_owned();
    let upgrade = format!("converge --approve {plan}");
    assert!(cluster.kill_at(&upgrade, "upgrading its control plane", Signal::KILL, &mut fastrand::Rng::with_seed(1)));
    cluster.edit("1.34.3", "1.33.4");
    cluster.run("converge --yes").exits(1).says("can't go back from 1.34.3");
    cluster.edit("1.33.4", "1.34.3");
    cluster.timed(&upgrade);
    let kubelets = cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}/{..capacity.pods}");
    assert_eq!(kubelets, "v1.34.3 v1.34.3/50 50");
    assert!(cluster.kubectl("get --raw /version").contains("v1.34.3"));
    assert_eq!(cluster.kubectl("get configmap settings -o jsonpath={.data.key}"), "two");

    let expire = "cd /var/lib/hullctl; sed 's/^clusterName:/certificateValidityPeriod: 1s\\n&/' kubeadm.yaml >brief.yaml; \
                  kubeadm certs renew all --config brief.yaml; sleep 2";
    cluster.on_node(nodes[0], expire);
    cluster.run("check").exits(2).says("The certificates expired").says("update kubernetes.certificates");
    cluster.timed("converge --yes");
    let status = cluster.run("status -o json").exits(0).json();
    let expiry: jiff::Timestamp = status["kubernetes"]["certificatesExpireAt"].as_str().unwrap().parse().unwrap();
    assert!(expiry.duration_since(jiff::Timestamp::now()).as_hours() > 300 * 24, "{expiry}");

    cluster.run("etcd backup good.backup").exits(0);
    cluster.kubectl("create configmap later");
    let whole = std::fs::read(cluster.path("good.backup")).unwrap();
    std::fs::write(cluster.path("cut.backup"), &whole[..whole.len() / 2]).unwrap();
    cluster.run("etcd restore cut.backup --yes").exits(1).says("not a whole backup");
    cluster.run("etcd restore good.backup").exits(1).says("Pass --yes");
    cluster.converse("etcd restore good.backup", &[("type the cluster's prefix, own", "own")]).exits(0);
    let listed: Value =
        serde_json::from_str(&cluster.kubectl("get --raw /api/v1/namespaces/default/configmaps")).unwrap();
    let names: Vec<_> = listed["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]).collect();
    assert_eq!(names, ["kube-root-ca.crt", "settings"]);
    assert!(listed["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap() > 1_000_000_000);
    assert!(cluster.on_node(nodes[0], "ls /var/lib/etcd").contains("before-restore-"));
    cluster.assert_healthy(&nodes);
}

#[test]
#[ignore = "needs the booting cloud"]
fn a_lone_master_is_replaced_behind_a_stand_in() {
    let cluster = Booted::behind_a_public_balancer(1, 1);
    cluster.timed("bootstrap --yes");
    cluster.edit(&format!("{IMAGE} #"), &format!("{NEWER_IMAGE} #"));
    cluster.run("check").exits(2).says("Extra nodes").says("small-master-1").never_says("downtime");
    let before = cluster.node_outputs("instance_id");
    cluster.under_load(|| drop(cluster.timed(CONVERGE).says("A backup of etcd is in")));
    assert_ne!(cluster.node_outputs("instance_id")["small-master-0"], before["small-master-0"]);
    cluster.assert_healthy(&["small-master-0", "small-worker-0"]);
    assert_eq!(cluster.cloud.instances().len(), 2);

    cluster.edit("{scheme: internet-facing}", "{scheme: internal}");
    cluster.run(CONVERGE).exits(1).says("at which every node reaches the API");
}
