//! A project and a user of a test's own in the shared OpenStack, and its APIs as they see them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::faulty_api::FaultyApi;
use super::project::Project;
use super::testbed::{exported, required};

/// The service, path and key of each kind of thing that the templates make.
const KINDS: [(&str, &str, &str); 11] = [
    ("network", "/v2.0/networks", "networks"),
    ("network", "/v2.0/subnets", "subnets"),
    ("network", "/v2.0/routers", "routers"),
    ("network", "/v2.0/ports", "ports"),
    ("network", "/v2.0/floatingips", "floatingips"),
    ("network", "/v2.0/security-groups", "security_groups"),
    ("compute", "/servers/detail", "servers"),
    ("compute", "/os-keypairs", "keypairs"),
    ("compute", "/os-server-groups", "server_groups"),
    ("volumev3", "/volumes/detail", "volumes"),
    ("load-balancer", "/v2.0/lbaas/loadbalancers", "loadbalancers"),
];

pub struct Tenant {
    pub env: BTreeMap<String, String>,
    token: String,
    /// The token's project and catalog.
    scope: Value,
}

impl Tenant {
    pub fn create() -> Self {
        let (admin, name) = (Self::log_in("admin"), format!("test-{}", uuid::Uuid::new_v4().simple()));
        let project =
            admin.create_one("identity", "/projects", "project", json!({"name": name, "domain_id": "default"}));
        admin.add_member(&project, &name);
        Self::log_in(&name)
    }

    /// Another user of the same project. Returns the name.
    pub fn add_colleague(&self) -> String {
        let name = format!("{}-colleague", self.env["OS_USERNAME"]);
        Self::log_in("admin").add_member(&id(&self.scope["project"]), &name);
        name
    }

    fn add_member(&self, project: &str, name: &str) {
        let user = json!({"name": name, "domain_id": "default", "password": self.env["OS_PASSWORD"]});
        let user = self.create_one("identity", "/users", "user", user);
        let role = id(&self.call("GET", "identity", "/roles?name=member", None)["roles"][0]);
        self.call("PUT", "identity", &format!("/projects/{project}/users/{user}/roles/{role}"), None);
    }

    /// Leads the project's requests to Nova through the first proxy. The second puts that one in the catalog.
    pub fn nova_proxy_for(&self, project: &mut Project) -> (FaultyApi, FaultyApi) {
        let (nova, keystone) = (FaultyApi::to(self.endpoint("compute")), FaultyApi::to(&self.env["OS_AUTH_URL"]));
        keystone.rewrite(self.endpoint("compute"), &format!("{}/v2.1", nova.url()));
        project.env.insert("OS_AUTH_URL".to_owned(), format!("{}/v3", keystone.url()));
        (nova, keystone)
    }

    /// As the cloud's administrator.
    #[track_caller]
    pub fn act_on(&self, server: &str, action: Value) {
        let path = format!("/servers/{}/action", id(&self.named("servers", server)));
        self.call_as_admin("POST", "compute", &path, Some(action));
    }

    #[track_caller]
    pub fn call_as_admin(&self, method: &str, service: &str, path: &str, body: Option<Value>) -> Value {
        Self::log_in("admin").call(method, service, path, body)
    }

    /// As the user `name`, in the project of the same name.
    fn log_in(name: &str) -> Self {
        let mut env = exported(Path::new(&required("TESTBED_OPENSTACK")));
        env.extend(["OS_USERNAME", "OS_PROJECT_NAME"].map(|variable| (variable.to_owned(), name.to_owned())));
        let user = json!({"name": name, "domain": {"id": "default"}, "password": env["OS_PASSWORD"]});
        let request = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": name, "domain": {"id": "default"}}},
        }});
        let answer = curl(&["-i", "--json", &request.to_string(), &format!("{}/auth/tokens", env["OS_AUTH_URL"])]);
        let token = answer.lines().find_map(|line| line.strip_prefix("X-Subject-Token: ")).unwrap().to_owned();
        let body: Value = serde_json::from_str(answer.rsplit_once("\r\n\r\n").unwrap().1).unwrap();
        Self { env, token, scope: body["token"].clone() }
    }

    #[track_caller]
    pub fn call(&self, method: &str, service: &str, path: &str, body: Option<Value>) -> Value {
        let body = body.map(|body| body.to_string());
        let options: Vec<_> = body.iter().flat_map(|body| ["--json", body]).collect();
        self.send(method, service, path, &options)
    }

    /// Returns the new thing's ID.
    #[track_caller]
    pub fn create_one(&self, service: &str, path: &str, key: &str, fields: Value) -> String {
        id(&self.call("POST", service, path, Some(json!({key: fields})))[key])
    }

    /// One that only this project sees. Returns its ID.
    pub fn upload_image(&self, name: &str) -> String {
        self.upload_image_with(name, json!({}))
    }

    pub fn upload_image_with(&self, name: &str, mut fields: Value) -> String {
        for (key, value) in
            [("name", name), ("disk_format", "raw"), ("container_format", "bare"), ("visibility", "private")]
        {
            fields[key] = json!(value);
        }
        let image = id(&self.call("POST", "image", "/v2/images", Some(fields)));
        let content = ["-H", "Content-Type: application/octet-stream", "--data-binary", &"0".repeat(1024)];
        self.send("PUT", "image", &format!("/v2/images/{image}/file"), &content);
        image
    }

    /// As a cloud's administrator retires one.
    pub fn deactivate_image(&self, image: &str) {
        self.call_as_admin("POST", "image", &format!("/v2/images/{image}/actions/deactivate"), None);
    }

    pub fn set_network_quota(&self, kind: &str, limit: u32) {
        let path = format!("/v2.0/quotas/{}", id(&self.scope["project"]));
        self.call_as_admin("PUT", "network", &path, Some(json!({"quota": {kind: limit}})));
    }

    /// `kind` is the API's own word, such as `servers`.
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let (service, path, _) = KINDS.iter().find(|(.., key)| *key == kind).unwrap();
        self.call("GET", service, path, None)[kind].as_array().cloned().unwrap()
    }

    #[track_caller]
    pub fn named(&self, kind: &str, name: &str) -> Value {
        let mut found: Vec<_> = self.list(kind).into_iter().filter(|one| one["name"] == name).collect();
        assert_eq!(found.len(), 1, "{kind} named {name}");
        found.remove(0)
    }

    /// All that the project sees, but for the security group that Neutron makes by itself.
    pub fn inventory(&self) -> BTreeSet<String> {
        let all = KINDS.iter().flat_map(|(.., kind)| self.list(kind).into_iter().map(move |one| (kind, one)));
        all.filter(|(_, one)| one["name"] != "default").map(|(kind, one)| format!("{kind} {}", one["id"])).collect()
    }

    fn endpoint(&self, service: &str) -> &str {
        let entry = self.scope["catalog"].as_array().unwrap().iter().find(|entry| entry["type"] == service).unwrap();
        entry["endpoints"][0]["url"].as_str().unwrap()
    }

    #[track_caller]
    fn send(&self, method: &str, service: &str, path: &str, options: &[&str]) -> Value {
        let url = format!("{}{path}", self.endpoint(service));
        let answer = curl(&[&["-X", method, "-H", &format!("X-Auth-Token: {}", self.token), &url], options].concat());
        if answer.is_empty() { Value::Null } else { serde_json::from_str(&answer).unwrap() }
    }
}

#[track_caller]
pub fn id(resource: &Value) -> String {
    resource["id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn curl(args: &[&str]) -> String {
    let output = Command::new("curl").args(["-sS", "--fail-with-body", "--noproxy", "*"]).args(args).output().unwrap();
    let answer = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{}{answer}", String::from_utf8_lossy(&output.stderr));
    answer
}
