//! A namespace with the three objects, and a worker whose token may do only part of what Gardener's Role allows.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use hullctl::engine::State;
use hullctl::pod::objects::{STATE_KEY, TFVARS_KEY};
use hullctl::pod::{Configuration, Terraformer};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::support::kubernetes::eventually;
use crate::support::project::{Project, Run, Running};
use crate::support::proxy::Proxy;
use crate::support::testbed;

pub const CONFIGURATION: &str = "demo.infra.tf-config";
pub const VARIABLES: &str = "demo.infra.tf-vars";
pub const STATE: &str = "demo.infra.tf-state";
pub const NAMES: &str = "--configuration-configmap-name demo.infra.tf-config \
    --state-configmap-name=demo.infra.tf-state --variables-secret-name=demo.infra.tf-vars --base-dir=pod";

pub struct Shoot {
    pub project: Project,
    pub admin: Client,
    pub namespace: String,
    pub config_maps: Api<ConfigMap>,
    pub secrets: Api<Secret>,
    /// Between the worker and the API server.
    pub line: Proxy,
}

impl Shoot {
    pub async fn new(engine: &str, main: &str) -> Self {
        let config = hullctl::kubernetes::config(Some(&testbed::kubeconfig()), None).await.unwrap();
        let line = Proxy::to(&config.cluster_url);
        let admin = Client::try_from(config).unwrap();
        let namespace = serde_json::from_value(json!({"metadata": {"generateName": "worker-"}})).unwrap();
        let namespace = Api::<Namespace>::all(admin.clone()).create(&Default::default(), &namespace).await.unwrap();
        let namespace = namespace.name_any();
        let mut shoot = Self {
            project: Project::new(engine, ""),
            config_maps: Api::namespaced(admin.clone(), &namespace),
            secrets: Api::namespaced(admin.clone(), &namespace),
            admin,
            namespace,
            line,
        };
        let manifests = testbed::repository().join("deploy/terraformer.yaml");
        shoot.kubectl(&["create", "--validate=false", "-f", manifests.to_str().unwrap()]);
        shoot.log_in("terraformer-worker").await;
        shoot.project.env.insert("KUBECONFIG".into(), "terraformer-worker".into());
        shoot.configure(main).await;
        shoot
    }

    /// An engine that is only a script, to inject faults. It finds the state's path in `$STATE`.
    pub async fn with_stand_in(script: &str) -> Self {
        let shoot = Self::new("./engine", "").await;
        let head = "#!/bin/sh\ncd {dir}\nSTATE=pod/tfstate/terraform.tfstate\n\
                    case $1 in version) echo Terraform v1.9.0; exit;; init) exit;; esac";
        shoot.project.write("engine", &format!("{head}\n{script}\n"));
        std::fs::set_permissions(shoot.project.path("engine"), PermissionsExt::from_mode(0o755)).unwrap();
        shoot
    }

    /// Writes a kubeconfig that is named after the account.
    pub async fn log_in(&self, account: &str) -> Client {
        let mut file: Value = serde_yaml::from_slice(&std::fs::read(testbed::kubeconfig()).unwrap()).unwrap();
        file["users"][0]["user"] = json!({"token": self.kubectl(&["create", "token", account]).trim()});
        file["clusters"][0]["cluster"]["server"] = json!(format!("https://{}", self.line.addr()));
        file["contexts"][0]["context"]["namespace"] = json!(self.namespace);
        self.project.write(account, &file.to_string());
        let client = hullctl::kubernetes::connect(Some(&self.project.path(account)), None).await.unwrap();
        let api = Api::<ConfigMap>::default_namespaced(client.clone());
        eventually("the Role is in force", async || api.get_opt(STATE).await.is_ok()).await;
        client
    }

    fn kubectl(&self, args: &[&str]) -> String {
        let mut command = Command::new("kubectl");
        command.env("KUBECONFIG", testbed::kubeconfig()).env("HOME", self.project.path("home"));
        let output = command.args(["-n", &self.namespace]).args(args).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a script whose kubectl is the administrator's, in this namespace.
    pub fn as_admin(&self, script: &str) {
        let kubectl = format!("kubectl --kubeconfig {} -n {}", testbed::kubeconfig().display(), self.namespace);
        self.project.shell(&script.replace("kubectl", &kubectl)).exits(0);
    }

    pub fn terraformer(&self) -> Terraformer {
        Terraformer::new(self.admin.clone(), &self.namespace, "demo", "infra").unwrap()
    }

    /// `{dir}` stands for the project's folder.
    pub async fn configure(&self, main: &str) {
        let configuration = Configuration {
            main: main.replace("{dir}", self.project.path("").to_str().unwrap()),
            variables: "variable \"password\" { type = string }".into(),
            tfvars: b"password = \"canary-password\"\n".into(),
        };
        self.terraformer().initialize(&configuration, None).await.unwrap();
    }

    pub async fn set_tfvars(&self, text: &str) {
        let patch = Patch::Merge(json!({"stringData": {TFVARS_KEY: text}}));
        self.secrets.patch(VARIABLES, &Default::default(), &patch).await.unwrap();
    }

    pub async fn patch(&self, config_map: &str, patch: Value) {
        self.config_maps.patch(config_map, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn set_state(&self, text: &str) {
        self.patch(STATE, json!({"data": {STATE_KEY: text}})).await;
    }

    /// What the ConfigMap itself holds.
    pub async fn state_text(&self) -> String {
        self.config_maps.get(STATE).await.unwrap().data.unwrap().remove(STATE_KEY).unwrap()
    }

    pub async fn tracks(&self, name: &str) -> bool {
        State::parse(self.state_text().await).is_ok_and(|state| tracks(&state, name))
    }

    pub async fn finalizers(&self) -> [Vec<String>; 3] {
        [
            self.config_maps.get(CONFIGURATION).await.unwrap().finalizers().into(),
            self.secrets.get(VARIABLES).await.unwrap().finalizers().into(),
            self.config_maps.get(STATE).await.unwrap().finalizers().into(),
        ]
    }

    pub fn spawn(&self, command: &str) -> Running {
        self.project.spawn(&format!("worker {command} {NAMES}"))
    }

    #[track_caller]
    pub fn succeeds(&self, command: &str) -> Run {
        let run = self.spawn(command).wait().exits(0).never_says("canary");
        assert_eq!(self.termination_log(), "");
        run
    }

    #[track_caller]
    pub fn fails(&self, worker: Running, code: i32, text: &str) -> Run {
        let run = worker.wait().exits(code).never_says("canary");
        let log = self.termination_log();
        assert!(log.starts_with("Error: ") && log.contains(text), "no {text:?} in {log}");
        assert!(!log.contains("canary") && !log.contains(['\x1b', '│']) && log.len() <= 4096, "{log}");
        run
    }

    #[track_caller]
    fn termination_log(&self) -> String {
        std::fs::read_to_string(self.project.path("pod/terraform-termination-log")).unwrap()
    }

    pub async fn reached(&self, file: &str) {
        eventually(file, async || self.project.path(file).exists()).await;
    }
}

pub fn tracks(state: &State, name: &str) -> bool {
    state.instances().iter().any(|instance| instance.address == format!("terraform_data.{name}"))
}

/// `terraform_data.NAME` for each name and input, one after the other. Each touches `at-NAME` and waits while there is
/// a `hold-NAME`.
pub fn chain(links: &[(&str, &str)]) -> String {
    let mut before = String::new();
    let link = |(name, input): &(&str, &str)| {
        let after = std::mem::replace(&mut before, format!("terraform_data.{name}"));
        format!(
            r#"resource "terraform_data" "{name}" {{
              depends_on       = [{after}]
              triggers_replace = sensitive({input})
              provisioner "local-exec" {{
                command = "cd {{dir}}; : >at-{name}; while [ -e hold-{name} ]; do sleep 0.1; done"
              }}
            }}
            "#
        )
    };
    links.iter().map(link).collect()
}
