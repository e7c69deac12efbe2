//! The terraformer client on the shared cluster. A shell script stands in for the worker, to fail on demand.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use anyhow::Result;
use hullctl::engine::State;
use hullctl::error::Code;
use hullctl::pod::objects::FINALIZER;
use hullctl::pod::{Configuration, Encoding, RawState, Terraformer};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, ResourceRequirements, Secret};
use k8s_openapi::api::rbac::v1::Role;
use kube::api::Patch;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::support::kubernetes::{eventually, load_image};
use crate::support::testbed;

const IMAGE: &str = "testbed.invalid/terraformer-stand-in:1";
const STATE: &str = "demo.infra.tf-state";
/// Runs until it is told to stop, and takes a moment over that.
const LINGER: &str = "trap 'sleep 1; exit 1' TERM; echo started; while :; do sleep 0.1; done";

/// A namespace of the test's own.
struct Shoot {
    client: Client,
    namespace: String,
    pods: Api<Pod>,
    config_maps: Api<ConfigMap>,
    log: Arc<Mutex<Vec<String>>>,
}

impl Shoot {
    async fn new() -> Self {
        let client = hullctl::kubernetes::connect(Some(&testbed::kubeconfig()), None).await.unwrap();
        let namespace = serde_json::from_value(json!({"metadata": {"generateName": "pod-client-"}})).unwrap();
        let namespace = Api::<Namespace>::all(client.clone()).create(&Default::default(), &namespace).await.unwrap();
        let namespace = namespace.name_any();
        Self {
            pods: Api::namespaced(client.clone(), &namespace),
            config_maps: Api::namespaced(client.clone(), &namespace),
            client,
            namespace,
            log: Arc::default(),
        }
    }

    /// With the stand-in's image, and a state that tracks a resource.
    async fn with_worker() -> Self {
        static LOADED: Once = Once::new();
        LOADED.call_once(|| {
            let dir = tempfile::tempdir().unwrap();
            let script = dir.path().join("terraformer");
            std::fs::write(&script, "#!/bin/sh\neval \"$SCRIPT\"\n").unwrap();
            std::fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
            let cluster = testbed::required("TESTBED_KUBERNETES");
            load_image(Path::new(&cluster), IMAGE, &["sh", &format!("{}=/terraformer", script.display())]);
        });
        let shoot = Self::new().await;
        shoot.terraformer().initialize(&configuration("first"), Some(&state())).await.unwrap();
        shoot
    }

    fn terraformer(&self) -> Terraformer {
        Terraformer::new(self.client.clone(), &self.namespace, "demo", "infra").unwrap()
    }

    fn running(&self, script: &str) -> Terraformer {
        let log = self.log.clone();
        let on_log = move |line: &str| log.lock().unwrap().push(line.into());
        // Kubernetes expands `$(...)` in a value.
        self.terraformer().image(IMAGE).env("SCRIPT", script.replace('$', "$$")).on_log(on_log)
    }

    fn take_log(&self) -> Vec<String> {
        std::mem::take(&mut self.log.lock().unwrap())
    }

    async fn pods(&self) -> Vec<Pod> {
        self.pods.list(&Default::default()).await.unwrap().items
    }

    /// Waits for the script's first line, and returns the one Pod.
    async fn started(&self) -> Pod {
        eventually("the Pod starts", async || self.take_log().contains(&"started".into())).await;
        let [pod] = self.pods().await.try_into().expect("there is one Pod");
        pod
    }

    /// Starts an apply and cancels the caller.
    async fn abandon(&self, terraformer: Terraformer) -> Pod {
        let caller = tokio::spawn(async move { terraformer.apply().await });
        let pod = self.started().await;
        caller.abort();
        pod
    }

    async fn end(&self, pod: &Pod) {
        self.pods.delete(&pod.name_any(), &Default::default()).await.unwrap();
    }

    async fn patch_state(&self, patch: Value) {
        self.config_maps.patch(STATE, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }
}

fn configuration(main: &str) -> Configuration {
    Configuration {
        main: format!("# {main}"),
        variables: "# variables".into(),
        tfvars: b"password = \"canary\"".into(),
    }
}

fn state() -> State {
    let resource = json!({"mode": "managed", "type": "null_resource", "name": "a", "instances": [{}]});
    let state = json!({"version": 4, "serial": 1, "resources": [resource],
        "outputs": {"network_id": {"value": "net-1"}, "zones": {"value": ["a"]}}});
    State::parse(state.to_string()).unwrap()
}

fn resources(value: Value) -> ResourceRequirements {
    serde_json::from_value(value).unwrap()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, code: Code, text: &str) {
    let error = result.err().expect("it fails");
    let message = format!("{error:#}");
    assert!(Code::of(&error) == code && message.contains(text), "{:?}: {message}", Code::of(&error));
    assert!(!message.contains("canary"), "{message}");
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn the_three_objects_are_written_read_and_deleted() {
    let shoot = Shoot::new().await;
    let owner = serde_json::from_value(json!({"metadata": {"name": "owner"}})).unwrap();
    let owner = shoot.config_maps.create(&Default::default(), &owner).await.unwrap().owner_ref(&()).unwrap();
    let terraformer = shoot.terraformer().owner(owner.clone());
    let objects = terraformer.objects();
    assert_eq!(objects.count().await.unwrap(), 0);
    assert_fails(terraformer.apply().await, Code::ConfigurationProblem, "demo.infra.tf-config");

    terraformer.initialize(&configuration("first"), None).await.unwrap();
    assert!(objects.exist().await.unwrap() && objects.is_state_empty().await.unwrap());
    assert_fails(terraformer.apply().await, Code::InvalidInput, "without an image");
    let secret = Api::<Secret>::namespaced(shoot.client.clone(), &shoot.namespace).get("demo.infra.tf-vars").await;
    let secret = secret.unwrap();
    assert_eq!(secret.owner_references(), [owner]);
    assert_eq!(secret.data.unwrap()["terraform.tfvars"].0, configuration("").tfvars);

    shoot.patch_state(json!({"metadata": {"finalizers": [FINALIZER, "example.com/other"]}})).await;
    terraformer.initialize(&configuration("first"), Some(&state())).await.unwrap();
    terraformer.initialize(&configuration("second"), None).await.unwrap();
    assert_eq!(shoot.config_maps.get("demo.infra.tf-config").await.unwrap().data.unwrap()["main.tf"], "# second");
    assert_eq!(objects.state().await.unwrap(), Some(state()));
    assert_eq!(json!(objects.outputs(&["zones"]).await.unwrap()), json!({"zones": ["a"]}));
    assert_fails(objects.outputs(&["a", "zones", "b"]).await, Code::ConfigurationProblem, "outputs a, b");
    for (encoding, name) in [(Encoding::Base64, "base64"), (Encoding::None, "none")] {
        let raw = json!(objects.raw_state(encoding).await.unwrap());
        assert_eq!(raw["encoding"], name);
        assert_eq!(serde_json::from_value::<RawState>(raw).unwrap().decode().unwrap(), Some(state()));
    }

    objects.delete().await.unwrap();
    assert_eq!(objects.missing().await.unwrap(), ["demo.infra.tf-config", "demo.infra.tf-vars"]);
    objects.remove_finalizers().await.unwrap();
    assert_eq!(shoot.config_maps.get(STATE).await.unwrap().finalizers(), ["example.com/other"]);
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn only_a_state_known_to_be_empty_is_destroyed_without_a_pod() {
    let shoot = Shoot::new().await;
    let terraformer = shoot.terraformer();
    terraformer.initialize(&configuration("first"), None).await.unwrap();
    shoot.patch_state(json!({"data": {"terraform.tfstate": "{\"version\": 4, \"canary"}})).await;
    assert_fails(terraformer.destroy().await, Code::UnreadableState, STATE);
    assert!(terraformer.objects().exist().await.unwrap());

    shoot.patch_state(json!({"metadata": {"finalizers": [FINALIZER]}, "data": {"terraform.tfstate": ""}})).await;
    for _ in 0..2 {
        terraformer.destroy().await.unwrap();
        assert_eq!(terraformer.objects().count().await.unwrap(), 0);
    }
}

#[tokio::test]
#[ignore = "needs Kubernetes"]
async fn bad_names_and_missing_permissions_have_their_codes() {
    let shoot = Shoot::new().await;
    let named = |name| Terraformer::new(shoot.client.clone(), &shoot.namespace, name, "infra");
    for name in ["", "Demo", "a,b", "a-", &"a".repeat(64)] {
        assert_fails(named(name), Code::InvalidInput, "DNS name");
    }
    let mut config = hullctl::kubernetes::config(Some(&testbed::kubeconfig()), None).await.unwrap();
    config.auth_info.impersonate = Some("nobody".into());
    let nobody = Terraformer::new(config.try_into().unwrap(), &shoot.namespace, "demo", "infra").unwrap();
    assert_fails(nobody.destroy().await, Code::Unauthorized, "can't list Pods");
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn real_pods_run_the_contracts_command_and_report_its_errors() {
    let shoot = Shoot::with_worker().await;
    let script = r#"set -e; for dir in tmp tf tfvars tfstate; do : >/$dir/file; done; echo "$*"; echo; printf last"#;
    shoot.running(script).log_level("debug").apply().await.unwrap();
    let command = "apply --zap-log-level=debug --configuration-configmap-name=demo.infra.tf-config \
                   --state-configmap-name=demo.infra.tf-state --variables-secret-name=demo.infra.tf-vars";
    assert_eq!(shoot.take_log(), [command, "", "last"]);
    eventually("the Pod is gone", async || shoot.pods().await.is_empty()).await;
    let roles = Api::<Role>::namespaced(shoot.client.clone(), &shoot.namespace);
    let rules = roles.get("gardener.cloud:system:terraformer").await.unwrap().rules.unwrap();
    assert_eq!(rules[0].verbs, ["create", "get", "list", "watch", "patch", "update"]);

    let errors = r"printf 'Error: vpc: VpcLimitExceeded, RequestID: 0a1b2c3d-4e5f\nError: address\n'";
    let bullets = "* address\n* vpc: VpcLimitExceeded, RequestID: <omitted>";
    for target in ["/terraform-termination-log", "&2"] {
        let failing = shoot.running(&format!("echo canary >&2; {errors} >{target}; exit 1"));
        assert_fails(failing.apply().await, Code::QuotaExceeded, bullets);
    }
    assert_fails(shoot.running("exit 0").destroy().await, Code::Refused, "still tracks resources");
    assert!(shoot.terraformer().objects().exist().await.unwrap());
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn real_pods_are_restricted_but_for_the_testbeds_host_network() {
    let shoot = Shoot::with_worker().await;
    let enforce = Patch::Merge(json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}));
    Api::<Namespace>::all(shoot.client.clone()).patch(&shoot.namespace, &Default::default(), &enforce).await.unwrap();
    // Admission reads namespaces from a cache.
    eventually("the standard is enforced", async || shoot.running("exit 0").apply().await.is_err()).await;
    let refusal = shoot.running("exit 0").apply().await.unwrap_err().to_string();
    assert!(refusal.ends_with(r#""restricted:latest": host namespaces (hostNetwork=true)"#), "{refusal}");
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn real_pods_that_cannot_start_or_run_out_of_memory_say_so() {
    let shoot = Shoot::with_worker().await;
    let worker = || shoot.running("exit 0");
    let hungry = shoot.running("a=x; while :; do a=$a$a; done");
    for (terraformer, text) in [
        (worker().image("testbed.invalid/absent:1"), "testbed.invalid/absent:1"),
        (worker().image("testbed.invalid/pause:1"), "/terraformer"),
        (worker().env_from_secret("PASSWORD", "absent", "password"), "secret \"absent\" not found"),
        (worker().service_account("absent"), "\"absent\" not found"),
        (hungry.resources(resources(json!({"limits": {"memory": "48Mi"}}))), "lack of memory"),
    ] {
        assert_fails(terraformer.apply().await, Code::ConfigurationProblem, text);
    }

    // The scheduler has spoken before the deadline starts to run.
    let huge = worker().resources(resources(json!({"requests": {"cpu": "1000"}})));
    let refused = async || shoot.pods().await.iter().any(|pod| json!(pod.status).to_string().contains("Unschedulable"));
    tokio::select! {
        result = huge.apply() => panic!("it waits for an autoscaler: {result:?}"),
        () = eventually("the scheduler refuses", refused) => {}
    }
    assert_fails(huge.start_deadline(Duration::ZERO).apply().await, Code::Unschedulable, "Insufficient cpu");
    eventually("no Pod is left", async || shoot.pods().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn real_pods_outlive_their_caller_and_are_adopted() {
    let shoot = Shoot::with_worker().await;
    let pod = shoot.abandon(shoot.running(LINGER)).await;
    assert!(pod.name_any().starts_with("demo.infra.tf-apply-"));
    let labels = json!({"terraformer.gardener.cloud/name": "demo", "terraformer.gardener.cloud/purpose": "infra"});
    assert_eq!(json!(pod.labels()), labels);
    let spec = json!(pod.spec);
    assert_eq!(spec["terminationGracePeriodSeconds"], 3600);
    assert_eq!(spec["containers"][0]["securityContext"]["allowPrivilegeEscalation"], false);

    let second = shoot.running("echo second");
    let (result, ()) = tokio::join!(second.apply(), async {
        assert_eq!(shoot.started().await.uid(), pod.uid());
        shoot.end(&pod).await;
    });
    assert_fails(result, Code::Interrupted, "it was deleted");

    let pod = shoot.abandon(shoot.running(LINGER)).await;
    second.initialize(&configuration("second"), None).await.unwrap();
    let (result, ()) = tokio::join!(second.apply(), async { shoot.end(&shoot.started().await).await });
    result.unwrap();
    assert_eq!(shoot.take_log(), ["second"], "{} was started for another configuration", pod.name_any());
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn real_pods_are_ended_at_their_deadline_and_before_another_command() {
    let shoot = Shoot::with_worker().await;
    shoot.abandon(shoot.running(LINGER)).await;
    let running = async || json!(shoot.pods().await[0].status)["phase"] == "Running";
    eventually("the kubelet reports the start", running).await;
    let overdue = shoot.running("exit 0").pod_deadline(Duration::from_secs(1));
    assert_fails(overdue.apply().await, Code::Timeout, "did not finish in 1s");
    overdue.delete_pods().await.unwrap();
    assert!(shoot.pods().await.is_empty());
    shoot.take_log();

    shoot.abandon(shoot.running(LINGER)).await;
    let destroyer = shoot.running(&LINGER.replace("exit 1", "exit 0"));
    let (result, ()) = tokio::join!(destroyer.destroy(), async {
        let pod = shoot.started().await;
        assert!(pod.name_any().starts_with("demo.infra.tf-destroy-"));
        shoot.patch_state(json!({"data": {"terraform.tfstate": ""}})).await;
        shoot.end(&pod).await;
    });
    result.unwrap();
    assert_eq!(destroyer.objects().count().await.unwrap(), 0);
}
