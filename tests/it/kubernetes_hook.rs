//! The Kubernetes hook against real API servers. Each call gets a new hook, as if another run made it.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hullctl::runner::hook::NodeAction::{self, Create, Delete, Replace, Update};
use hullctl::runner::hook::{Hook, HookNode, Readiness};
use hullctl::runner::kubernetes::KubernetesHook;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;

use crate::support::kubernetes::{Kubernetes, eventually, load_image};

const PATIENT: Duration = Duration::from_secs(180);
const BRIEF: Duration = Duration::from_millis(1500);

struct Cluster {
    kubeconfig: PathBuf,
    client: Client,
    nodes: Api<Node>,
    pods: Api<Pod>,
    budgets: Api<PodDisruptionBudget>,
}

impl Cluster {
    async fn of(server: &Kubernetes) -> Self {
        let client = server.client().await;
        Self {
            kubeconfig: server.kubeconfig(),
            nodes: Api::all(client.clone()),
            pods: Api::default_namespaced(client.clone()),
            budgets: Api::default_namespaced(client.clone()),
            client,
        }
    }

    fn hook(&self) -> KubernetesHook {
        KubernetesHook::new(Some(self.kubeconfig.clone()), None, PATIENT)
    }

    async fn before(&self, node: &HookNode, action: NodeAction) -> Result<()> {
        self.hook().before(node, action, &CancellationToken::new()).await
    }

    async fn brief_drain(&self, node: &HookNode) -> Result<()> {
        let hook = KubernetesHook::new(Some(self.kubeconfig.clone()), None, BRIEF);
        hook.before(node, Replace, &CancellationToken::new()).await
    }

    /// Asks several times, as a roll does, so that a no is more than the first look.
    async fn is_ready(&self, node: &HookNode, applied: Option<NodeAction>) -> bool {
        for _ in 0..3 {
            if self.hook().is_ready(node, applied).await.unwrap() == Readiness::Ready {
                return true;
            }
        }
        false
    }

    async fn register(&self, name: &str, ready: &str) -> HookNode {
        let node = json!({"metadata": {"name": name}, "status": status("first", ready, 0)});
        self.nodes.create(&Default::default(), &parse(node)).await.unwrap();
        unit(name)
    }

    async fn report(&self, name: &str, status: Value) {
        self.nodes.patch_status(name, &Default::default(), &Patch::Merge(json!({"status": status}))).await.unwrap();
    }

    async fn edit(&self, name: &str, patch: Value) {
        self.nodes.patch(name, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }

    async fn renew_lease(&self, name: &str, second: u32) {
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name},
            "spec": {"leaseDurationSeconds": 3600, "renewTime": format!("2020-01-01T00:00:{second:02}.000000Z")}});
        let leases = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        leases.patch(name, &PatchParams::apply("kubelet"), &Patch::Apply(lease)).await.unwrap();
    }

    async fn has_node(&self, name: &str) -> bool {
        self.nodes.get_opt(name).await.unwrap().is_some()
    }

    async fn is_cordoned(&self, name: &str) -> bool {
        self.nodes.get(name).await.unwrap().spec.unwrap().unschedulable == Some(true)
    }

    async fn assert_untouched(&self, name: &str) {
        let node = self.nodes.get(name).await.unwrap();
        assert!(!node.labels().keys().chain(node.annotations().keys()).any(|key| key.starts_with("hullctl/")));
        assert!(!self.is_cordoned(name).await);
    }

    async fn create_pod(&self, name: &str, node: &str, mut metadata: Value) {
        metadata["name"] = json!(name);
        metadata["labels"] = json!({"app": name});
        let pod = json!({"metadata": metadata, "spec": {"nodeName": node, "terminationGracePeriodSeconds": 2,
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "containers": [{"name": "main", "image": "testbed.invalid/sleep:1", "args": ["infinity"]}]}});
        self.pods.create(&Default::default(), &parse(pod)).await.unwrap();
    }

    async fn fake_pod(&self, name: &str, node: &str, phase: &str, metadata: Value) {
        self.create_pod(name, node, metadata).await;
        let status = json!({"status": {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}});
        self.pods.patch_status(name, &Default::default(), &Patch::Merge(status)).await.unwrap();
    }

    async fn is_evicted(&self, pod: &str) -> bool {
        self.pods.get_opt(pod).await.unwrap().is_none_or(|pod| pod.metadata.deletion_timestamp.is_some())
    }

    async fn protect(&self, pod: &str) {
        let budget = json!({"metadata": {"name": format!("keep-{pod}")},
            "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}}});
        self.budgets.create(&Default::default(), &parse(budget)).await.unwrap();
    }
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn unit(name: &str) -> HookNode {
    let mut node = HookNode::default();
    node.name = name.into();
    node
}

fn unit_with_node(name: &str, node_name: &str) -> HookNode {
    let mut node = unit(name);
    node.outputs = parse(json!({"node_name": node_name}));
    node
}

fn status(boot: &str, ready: &str, second: u32) -> Value {
    let heartbeat = format!("2020-01-01T00:00:{second:02}Z");
    json!({"nodeInfo": {"bootID": boot}, "conditions": [{"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat}]})
}

fn failure<T: std::fmt::Debug>(result: Result<T>) -> String {
    format!("{:#}", result.unwrap_err())
}

async fn with_warnings<T>(work: impl Future<Output = T>) -> (T, String) {
    let mut log = tempfile::tempfile().unwrap();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(log.try_clone().unwrap());
    let result = work.with_subscriber(subscriber.finish()).await;
    let mut text = String::new();
    log.rewind().unwrap();
    log.read_to_string(&mut text).unwrap();
    (result, text)
}

/// One test, because an API server is dear.
#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn nodes_are_followed_through_every_change() {
    let server = Kubernetes::start();
    let cluster = Cluster::of(&server).await;
    a_stale_ready_does_not_count_after_a_replacement(&cluster).await;
    a_node_that_the_new_kubelet_adopted_is_kept(&cluster).await;
    a_node_whose_kubelet_lives_is_never_removed(&cluster).await;
    the_old_node_is_removed_though_its_name_is_forgotten(&cluster).await;
    an_update_waits_for_a_sign_of_life(&cluster).await;
    only_our_own_cordon_is_lifted(&cluster).await;
    a_missing_node_is_an_error_unless_it_was_never_ready(&cluster).await;
    a_deletion_removes_the_node_and_may_be_repeated(&cluster).await;
    daemons_and_mirrors_stay_and_a_stuck_pod_is_named(&cluster).await;
    an_unready_node_is_not_held_by_its_pods(&cluster).await;
    a_stopped_drain_uncordons(&cluster).await;
    the_template_is_kept_and_others_are_left_alone(&cluster).await;
    the_kubeconfig_may_appear_and_change_during_a_run(&cluster).await;
}

async fn a_stale_ready_does_not_count_after_a_replacement(cluster: &Cluster) {
    for (name, action) in [("replaced", Replace), ("vanished", Create)] {
        let mut node = cluster.register(name, "True").await;
        node.template = parse(json!({"labels": {"tier": "web"}}));
        cluster.before(&node, action).await.unwrap();
        assert_eq!(cluster.is_cordoned(name).await, action == Replace);
        cluster.report(name, status("first", "True", 1)).await;
        assert!(!cluster.is_ready(&node, Some(action)).await);
        assert!(!cluster.has_node(name).await);

        cluster.register(name, "False").await;
        assert!(!cluster.is_ready(&node, Some(action)).await);
        assert_eq!(cluster.nodes.get(name).await.unwrap().labels()["tier"], "web");
        cluster.report(name, status("second", "True", 2)).await;
        assert!(cluster.is_ready(&node, Some(action)).await);
        cluster.hook().after(&node, action, true).await.unwrap();
        assert!(cluster.is_ready(&node, None).await);
    }
}

async fn a_node_that_the_new_kubelet_adopted_is_kept(cluster: &Cluster) {
    let node = cluster.register("adopted", "True").await;
    cluster.before(&node, Replace).await.unwrap();
    cluster.report("adopted", status("second", "True", 1)).await;
    assert!(cluster.is_ready(&node, Some(Replace)).await);
    cluster.hook().after(&node, Replace, true).await.unwrap();
    cluster.assert_untouched("adopted").await;
}

async fn a_node_whose_kubelet_lives_is_never_removed(cluster: &Cluster) {
    let (alive, dead) = (cluster.register("alive", "True").await, cluster.register("dead", "True").await);
    for node in [&alive, &dead] {
        cluster.renew_lease(&node.name, 0).await;
        cluster.before(node, Replace).await.unwrap();
        assert!(!cluster.is_ready(node, Some(Replace)).await);
        assert!(cluster.has_node(&node.name).await);
    }
    let young = cluster.register("young", "True").await;
    cluster.report("young", json!({"daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}})).await;
    cluster.before(&young, Replace).await.unwrap();
    assert!(!cluster.is_ready(&young, Some(Replace)).await);
    cluster.renew_lease("young", 0).await;
    assert!(cluster.is_ready(&young, Some(Replace)).await, "a kubelet's first Lease comes late");

    cluster.renew_lease("alive", 10).await;
    assert!(cluster.is_ready(&alive, Some(Replace)).await);
    cluster.report("dead", status("first", "Unknown", 0)).await;
    assert!(!cluster.is_ready(&dead, Some(Replace)).await);
    assert!(!cluster.has_node("dead").await);
}

async fn the_old_node_is_removed_though_its_name_is_forgotten(cluster: &Cluster) {
    let name = "long-".repeat(13) + "0";
    cluster.register("ip-1", "True").await;
    cluster.before(&unit_with_node(&name, "ip-1"), Replace).await.unwrap();
    cluster.hook().after(&unit(&name), Replace, false).await.unwrap();
    assert!(!cluster.is_cordoned("ip-1").await);

    cluster.before(&unit(&name), Create).await.unwrap();
    cluster.register("ip-2", "True").await;
    assert!(cluster.is_ready(&unit_with_node(&name, "ip-2"), Some(Create)).await);
    assert!(!cluster.has_node("ip-1").await);
}

async fn an_update_waits_for_a_sign_of_life(cluster: &Cluster) {
    for (name, sign) in [("heartbeat", status("first", "True", 2)), ("reboot", status("second", "True", 1))] {
        let node = cluster.register(name, "True").await;
        cluster.before(&node, Update).await.unwrap();
        cluster.report(name, status("first", "True", 1)).await;
        assert!(!cluster.is_ready(&node, Some(Update)).await);

        cluster.hook().after(&node, Update, true).await.unwrap();
        assert!(!cluster.is_cordoned(name).await, "an abandoned roll uncordons");
        assert!(!cluster.is_ready(&node, None).await, "the next run is not fooled either");

        cluster.report(name, sign).await;
        assert!(cluster.is_ready(&node, Some(Update)).await);
        cluster.hook().after(&node, Update, true).await.unwrap();
        cluster.assert_untouched(name).await;
    }
}

async fn only_our_own_cordon_is_lifted(cluster: &Cluster) {
    let node = cluster.register("cordoned", "True").await;
    for by_operator in [false, true] {
        cluster.edit("cordoned", json!({"spec": {"unschedulable": by_operator}})).await;
        cluster.before(&node, Update).await.unwrap();
        cluster.before(&node, Update).await.unwrap();
        assert!(cluster.is_cordoned("cordoned").await);
        cluster.hook().after(&node, Update, false).await.unwrap();
        assert_eq!(cluster.is_cordoned("cordoned").await, by_operator);
    }
}

async fn a_missing_node_is_an_error_unless_it_was_never_ready(cluster: &Cluster) {
    let mut node = unit_with_node("demo-worker-0", "ip-9");
    let error = failure(cluster.before(&node, Replace).await);
    assert!(["ip-9", "`node_name`", "--skip-hooks"].iter().all(|part| error.contains(part)), "{error}");
    assert!(!cluster.is_ready(&node, None).await);
    let (drift, warnings) = with_warnings(cluster.hook().drift(&node)).await;
    assert!(drift.unwrap().is_empty() && warnings.contains("ip-9"), "{warnings}");
    node.template = parse(json!({"labels": {"tier": "web"}}));
    assert!(failure(cluster.hook().drift(&node).await).contains("nodeTemplate"));

    node.never_ready = true;
    let (result, warnings) = with_warnings(cluster.before(&node, Replace)).await;
    assert!(result.is_ok() && warnings.contains("ip-9"), "{warnings}");
    assert!(cluster.hook().drift(&node).await.unwrap().is_empty());
}

async fn a_deletion_removes_the_node_and_may_be_repeated(cluster: &Cluster) {
    cluster.register("ip-3", "True").await;
    cluster.before(&unit_with_node("deleted", "ip-3"), Delete).await.unwrap();
    for _ in 0..2 {
        cluster.hook().after(&unit("deleted"), Delete, true).await.unwrap();
        assert!(!cluster.has_node("ip-3").await);
    }
}

async fn daemons_and_mirrors_stay_and_a_stuck_pod_is_named(cluster: &Cluster) {
    let node = cluster.register("busy", "True").await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
    cluster.fake_pod("daemon", "busy", "Running", json!({"ownerReferences": [owner]})).await;
    cluster.fake_pod("mirror", "busy", "Running", json!({"annotations": {"kubernetes.io/config.mirror": "1"}})).await;
    cluster.fake_pod("done", "busy", "Succeeded", json!({"finalizers": ["example.com/keep"]})).await;
    cluster.fake_pod("stuck", "busy", "Running", json!({})).await;
    insta::assert_snapshot!(failure(cluster.brief_drain(&node).await), @r"
    can't drain busy: Node busy is not empty after 1s 500ms:
      Pod default/stuck has not stopped
    Let these Pods go, or raise hooks.timeout
    ");
    for (pod, evicted) in [("daemon", false), ("mirror", false), ("done", true), ("stuck", true)] {
        assert_eq!(cluster.is_evicted(pod).await, evicted, "{pod}");
    }
    cluster.assert_untouched("busy").await;
}

async fn an_unready_node_is_not_held_by_its_pods(cluster: &Cluster) {
    let node = cluster.register("sick", "False").await;
    cluster.fake_pod("undying", "sick", "Running", json!({})).await;
    cluster.brief_drain(&node).await.unwrap();
    assert!(cluster.is_evicted("undying").await);

    cluster.fake_pod("guarded", "sick", "Running", json!({})).await;
    cluster.protect("guarded").await;
    assert!(failure(cluster.brief_drain(&node).await).contains("keep-guarded"), "this Pod still serves");
    cluster.report("sick", status("first", "Unknown", 0)).await;
    cluster.before(&node, Replace).await.unwrap();
}

async fn a_stopped_drain_uncordons(cluster: &Cluster) {
    let node = cluster.register("stopped", "True").await;
    cluster.fake_pod("slow", "stopped", "Running", json!({})).await;
    let (hook, stop) = (cluster.hook(), CancellationToken::new());
    let (result, ()) = tokio::join!(hook.before(&node, Delete, &stop), async {
        eventually("the eviction", async || cluster.is_evicted("slow").await).await;
        assert!(cluster.is_cordoned("stopped").await);
        stop.cancel();
    });
    assert!(failure(result).contains("the drain was stopped"));
    cluster.assert_untouched("stopped").await;
}

async fn the_template_is_kept_and_others_are_left_alone(cluster: &Cluster) {
    let mut node = cluster.register("dressed", "True").await;
    let theirs = json!({"key": "theirs", "effect": "NoSchedule"});
    cluster.edit("dressed", json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": [theirs]}})).await;
    let original = cluster.nodes.get("dressed").await.unwrap();
    let mends = async |node: &HookNode, names: &[&str]| {
        assert_eq!(cluster.hook().drift(node).await.unwrap(), names);
        cluster.hook().mend(node).await.unwrap();
        assert_eq!(cluster.hook().drift(node).await.unwrap(), [""; 0]);
    };

    node.template = parse(json!({"labels": {"tier": "web", "old": ""}, "annotations": {"note": "x"},
        "taints": [{"key": "gpu", "effect": "NoSchedule"}]}));
    mends(&node, &["annotations.note", "labels.old", "labels.tier", "taints.gpu"]).await;
    cluster.edit("dressed", json!({"metadata": {"labels": {"tier": "db"}}})).await;
    mends(&node, &["labels.tier"]).await;
    node.template.labels.remove("old");
    node.template.taints[0].value = "large".into();
    mends(&node, &["labels.old", "taints.gpu"]).await;
    let hook = cluster.hook();
    let surveys = futures::future::try_join_all((0..300).map(|_| hook.is_ready(&node, None)));
    assert_eq!(surveys.await.unwrap(), vec![Readiness::Ready; 300]);

    node.template = Default::default();
    mends(&node, &["annotations.note", "labels.tier", "taints.gpu"]).await;
    let bare = cluster.nodes.get("dressed").await.unwrap();
    assert_eq!(
        (bare.labels(), bare.annotations(), &bare.spec),
        (original.labels(), original.annotations(), &original.spec)
    );
}

async fn the_kubeconfig_may_appear_and_change_during_a_run(cluster: &Cluster) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("admin.conf");
    let (hook, node) = (KubernetesHook::new(Some(path.clone()), None, PATIENT), unit("founder"));
    hook.before(&node, Create, &CancellationToken::new()).await.unwrap();
    assert!(matches!(hook.is_ready(&node, Some(Create)).await, Ok(Readiness::TooEarly(_))));
    hook.after(&node, Create, true).await.unwrap();
    assert!(failure(hook.is_ready(&node, None).await).contains("admin.conf does not exist"));

    cluster.register("founder", "True").await;
    let kubeconfig = std::fs::read_to_string(&cluster.kubeconfig).unwrap();
    std::fs::write(&path, kubeconfig.replace("token: \"", "token: \"expired")).unwrap();
    assert!(failure(hook.is_ready(&node, None).await).contains("Unauthorized"));
    std::fs::write(&path, kubeconfig).unwrap();
    assert_eq!(hook.is_ready(&node, Some(Create)).await.unwrap(), Readiness::Ready);
}

#[tokio::test]
#[ignore = "needs root, containerd and a kubelet"]
async fn real_pods_are_evicted_once_their_budget_is_lifted() {
    let server = Kubernetes::start_with_pods();
    load_image(server.dir(), "testbed.invalid/sleep:1", &["sleep"]);
    let cluster = Cluster::of(&server).await;
    let node = unit_with_node("demo-worker-0", "127.0.0.1");
    cluster.create_pod("web", "127.0.0.1", json!({})).await;
    cluster.protect("web").await;
    eventually("the budget counts the Pod", async || {
        cluster.budgets.get("keep-web").await.unwrap().status.is_some_and(|status| status.current_healthy == 1)
    })
    .await;

    let (result, warnings) = with_warnings(cluster.brief_drain(&node)).await;
    let blocked = "Pod default/web can't be evicted: The disruption budget keep-web needs 1 healthy pods";
    assert!(failure(result).contains(blocked));
    assert_eq!(warnings.matches(blocked).count(), 1, "{warnings}");
    assert!(!cluster.is_evicted("web").await);
    cluster.assert_untouched("127.0.0.1").await;

    // Pods are tried in the order of their names, so the refusal comes before this one's eviction.
    cluster.create_pod("witness", "127.0.0.1", json!({})).await;
    let (result, ()) = tokio::join!(cluster.before(&node, Replace), async {
        eventually("the unprotected Pod is evicted", async || cluster.is_evicted("witness").await).await;
        assert!(!cluster.is_evicted("web").await);
        cluster.budgets.delete("keep-web", &Default::default()).await.unwrap();
    });
    result.unwrap();
    assert!(cluster.pods.list(&Default::default()).await.unwrap().items.is_empty());

    // The machine was not in fact replaced, as its kubelet's next renewal shows.
    eventually("the kubelet is heard", async || cluster.is_ready(&node, Some(Replace)).await).await;
    cluster.hook().after(&node, Replace, true).await.unwrap();
    cluster.assert_untouched("127.0.0.1").await;
}
