//! The client and the worker together, in real Pods.

use std::path::Path;

use clap::Parser;
use hullctl::error::Code;
use hullctl::pod::Terraformer;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::shoot::{Shoot, chain};
use crate::support::image::hullctl_image;
use crate::support::kubernetes::eventually;
use crate::support::testbed;

#[allow(dead_code)]
#[path = "../../../examples/openstack_infrastructure.rs"]
mod example;

/// Both tests share one image.
fn image() -> String {
    hullctl_image(&["terraform-provider-openstack/openstack"])
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods"]
async fn a_pod_that_is_deleted_mid_apply_has_saved_its_state() {
    let main = chain(&[("a", "1"), ("b", "1"), ("c", "1")]).replace("{dir}", "/tmp");
    let shoot = Shoot::new("terraform", &main.replace(": >at-b", ": >hold-b; echo holding-$((1+1))")).await;
    let (lines, mut log) = tokio::sync::mpsc::unbounded_channel();
    let terraformer = Terraformer::new(shoot.log_in("terraformer-client").await, &shoot.namespace, "demo", "infra");
    let terraformer = terraformer.unwrap().image(image()).service_account("terraformer-worker");
    let terraformer = terraformer.on_log(move |line| drop(lines.send(line.to_owned())));
    let pods = Api::<Pod>::namespaced(shoot.admin.clone(), &shoot.namespace);
    let delete = async {
        while !log.recv().await.unwrap().contains("holding-2") {}
        let name = pods.list(&Default::default()).await.unwrap().items[0].name_any();
        pods.delete(&name, &Default::default()).await.unwrap();
        std::future::pending::<()>().await;
    };
    let error = tokio::select! {
        result = terraformer.apply() => result.unwrap_err(),
        () = delete => unreachable!(),
    };
    assert_eq!(Code::of(&error), Code::Interrupted, "{error:#}");
    assert!(shoot.tracks("a").await && !shoot.tracks("c").await);
    assert!(shoot.state_text().await.contains("\"tainted\""), "the engine's last write, after its interrupt");

    terraformer.destroy().await.unwrap();
    assert_eq!(terraformer.objects().count().await.unwrap(), 0);
    eventually("no Pod is left", async || pods.list(&Default::default()).await.unwrap().items.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes with Pods, and OpenStack"]
async fn the_example_builds_and_destroys_a_network_in_openstack() {
    let shoot = Shoot::new("terraform", "").await;
    let env = testbed::exported(Path::new(&testbed::required("TESTBED_OPENSTACK")));
    let secret = serde_json::from_value(json!({"metadata": {"name": "cloudprovider"}, "stringData": env})).unwrap();
    shoot.secrets.create(&Default::default(), &secret).await.unwrap();
    let file = std::fs::read_to_string(testbed::repository().join("examples/openstack.yaml")).unwrap();
    shoot.project.write("cluster.yaml", &file.replace("prefix: stack", "prefix: gardener"));
    let (file, image) = (shoot.project.path("cluster.yaml"), image());
    let reconcile = async |more: &[&str]| {
        let args = [&["example", file.to_str().unwrap(), "-n", &shoot.namespace, "--image", &image], more].concat();
        example::reconcile(shoot.admin.clone(), &example::Args::parse_from(args)).await.unwrap()
    };

    let status = reconcile(&[]).await.unwrap();
    assert_eq!(status["kind"], "InfrastructureStatus");
    assert_eq!(status["node"]["keyName"], "gardener");
    let made = [
        ("networks", &status["networks"]["id"]),
        ("routers", &status["networks"]["router"]["id"]),
        ("subnets", &status["networks"]["subnets"][0]["id"]),
        ("security-groups", &status["securityGroups"][0]["id"]),
    ];
    let neutron = Neutron::log_in(&env).await;
    for (kind, id) in made {
        assert_eq!(neutron.status(kind, id).await, 200, "{kind}");
    }

    assert_eq!(reconcile(&["--destroy"]).await, None);
    for (kind, id) in made {
        assert_eq!(neutron.status(kind, id).await, 404, "{kind}");
    }
    let client = Terraformer::new(shoot.admin.clone(), &shoot.namespace, "gardener", "infra").unwrap();
    assert_eq!(client.objects().count().await.unwrap(), 0);
}

struct Neutron {
    http: reqwest::Client,
    url: String,
    token: String,
}

impl Neutron {
    async fn log_in(env: &std::collections::BTreeMap<String, String>) -> Self {
        let domain = json!({"name": "Default"});
        let user = json!({"name": env["OS_USERNAME"], "password": env["OS_PASSWORD"], "domain": domain});
        let request = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": env["OS_PROJECT_NAME"], "domain": domain}}}});
        let http = reqwest::Client::builder().no_proxy().build().unwrap();
        let post = http.post(format!("{}/auth/tokens", env["OS_AUTH_URL"].trim_end_matches('/')));
        let answer = post.header("content-type", "application/json").body(request.to_string()).send().await.unwrap();
        let token = answer.headers()["x-subject-token"].to_str().unwrap().to_owned();
        let body: Value = serde_json::from_slice(&answer.bytes().await.unwrap()).unwrap();
        let service = body["token"]["catalog"].as_array().unwrap().iter().find(|one| one["type"] == "network").unwrap();
        Self { http, token, url: service["endpoints"][0]["url"].as_str().unwrap().trim_end_matches('/').to_owned() }
    }

    async fn status(&self, kind: &str, id: &Value) -> u16 {
        let request = self.http.get(format!("{}/v2.0/{kind}/{}", self.url, id.as_str().unwrap()));
        request.header("x-auth-token", &self.token).send().await.unwrap().status().as_u16()
    }
}
