//! A namespace of the shared cluster that is set up with `deploy/executor.yaml`, and an operator who has only its rights.

use serde_json::{Value, json};

use super::project::{Project, wait_until};
use super::stores::{create_namespace, kubectl};
use super::testbed::{kubeconfig, repository};

pub struct Management {
    pub namespace: String,
}

impl Management {
    pub fn new() -> Self {
        let management = Self { namespace: create_namespace() };
        management.kubectl(&["apply", "-f", repository().join("deploy/executor.yaml").to_str().unwrap()]);
        management
    }

    /// As the administrator.
    pub fn kubectl(&self, args: &[&str]) -> String {
        kubectl(&[&["--namespace", &self.namespace], args].concat())
    }

    /// Gives a project a store in the namespace, under a context that only its own kubeconfig has, a folder mirror,
    /// and an `executor` section that ends the file.
    pub fn adopt(&self, mut project: Project, image: &str) -> Project {
        let mut config: Value = serde_yaml::from_str(&std::fs::read_to_string(kubeconfig()).unwrap()).unwrap();
        config["users"][0]["user"] = json!({"token": self.kubectl(&["create", "token", "hullctl-operator"]).trim()});
        project.write("kubeconfig", &config.to_string());
        project.env.insert("KUBECONFIG".into(), project.path("kubeconfig").display().to_string());
        let (file, namespace) = (project.read("cluster.yaml"), &self.namespace);
        let sections = format!(
            "state: {{store: \"kubernetes://{namespace}?context=testbed\", mirrors: [./backup]}}\n\
             executor:\n  namespace: {namespace}\n  image: {image}\n  resources: {{requests: {{cpu: 1m}}}}\n"
        );
        project.write("cluster.yaml", &(file + &sections));
        project
    }

    /// The names of the Pods that apply.
    pub fn applying(&self) -> Vec<String> {
        let names =
            self.kubectl(&["get", "pods", "-l", "hullctl/role=apply", "-o", "jsonpath={.items[*].metadata.name}"]);
        names.split_whitespace().map(String::from).collect()
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.kubectl(&["get", "secrets", "-l", "hullctl/pod", "-o", "name"]), "");
        // The kubelet takes a moment over a Pod that has been deleted.
        wait_until("every Pod is gone", || self.kubectl(&["get", "pods", "-o", "name"]).is_empty());
    }
}
