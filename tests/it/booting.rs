//! Kubernetes on the cloud whose machines boot. Those in `long` run only with `scripts/test --long`.

mod long;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::booted::Booted;

#[test]
#[ignore = "needs the booting cloud"]
fn a_cluster_on_an_own_provider_survives_kills_and_is_upgraded_mended_and_restored() {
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
    let random = &mut fastrand::Rng::with_seed(1);
    for (step, signal) in
        [("its host key", Signal::KILL), ("running kubeadm init", Signal::KILL), ("joining the cluster", Signal::TERM)]
    {
        assert!(cluster.kill_at("bootstrap --yes", step, signal, random));
    }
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
    assert!(cluster.kill_at(&upgrade, "upgrading its control plane", Signal::KILL, random));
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
