//! The OpenStack templates, on the real plugin against a real control plane.

mod faults;
mod user_data;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::openstack::{Tenant, id};
use crate::support::project::{Project, wait_until};

/// A cluster in an OpenStack project of its own.
struct Cloud {
    project: Project,
    tenant: Tenant,
    before: BTreeSet<String>,
}

impl Cloud {
    /// What the tenant has by now must outlive the cluster.
    fn new(engine: &str, example: &str, tenant: Tenant) -> Self {
        Self { project: Project::example(engine, example).with_env(&tenant.env), before: tenant.inventory(), tenant }
    }

    /// The standard example without its workers.
    fn one_master(engine: &str) -> Self {
        let cloud = Self::new(engine, "examples/openstack.yaml", Tenant::create());
        cloud.project.edit("replicas: 2", "replicas: 0");
        cloud
    }

    fn bootstrap(&self) {
        self.project.run("bootstrap --yes").exits(0);
        self.project.assert_in_sync();
    }

    fn servers(&self) -> BTreeMap<String, Value> {
        let named = |server: Value| (server["name"].as_str().unwrap().to_owned(), server);
        self.tenant.list("servers").into_iter().map(named).collect()
    }

    /// Runs converge, which must give `node` a new server on the same addresses, and leave the others alone.
    fn assert_renews(&self, node: &str, before: &BTreeMap<String, Value>, flags: &str) {
        self.project.run(&format!("converge --yes {flags}")).exits(0);
        let now = self.servers();
        assert!(now.keys().eq(before.keys()), "{now:?}");
        assert_eq!(now.keys().filter(|name| now[*name]["id"] != before[*name]["id"]).collect::<Vec<_>>(), [node]);
        assert_eq!(private_address(&now[node]), private_address(&before[node]));
    }

    fn delete_server(&self, node: &str) {
        self.tenant.act_on(node, json!({"forceDelete": null}));
        wait_until("the server is gone", || !self.servers().contains_key(node));
    }

    fn assert_deleted_server_is_found_and_mended(&self, node: &str) {
        let before = self.servers();
        self.delete_server(node);
        let check = self.project.run("check -o json").exits(2);
        assert_eq!(check.units("status", "changed"), [node], "{}", check.stdout);
        assert_eq!(check.unit(node)["changes"][0]["drifted"], true, "{}", check.stdout);
        self.assert_renews(node, &before, "");
    }

    fn assert_replacement_keeps_the_address(&self, node: &str) {
        self.assert_renews(node, &self.servers(), &format!("--allow-destructive --replace {node}"));
    }

    fn assert_replacement_is_refused_for_want_of_an_image(&self, node: &str) {
        let before = id(&self.servers()[node]);
        let run = self.project.run(&format!("converge --yes --allow-destructive --replace {node} -o json")).exits(1);
        assert_eq!(run.says("no active image is named").unit(node)["error"]["code"], "configuration_problem");
        assert_eq!(id(&self.servers()[node]), before);
    }

    /// `network` is the name of both the network and the subnet; `pool` and `router` are IDs, or empty.
    fn assert_status_has_the_ids_of_the_api(&self, prefix: &str, network: &str, pool: &str, router: &str) {
        let id_of = |kind, name| id(&self.tenant.named(kind, name));
        let wanted = json!({
            "apiVersion": "openstack.provider.extensions.gardener.cloud/v1alpha1",
            "kind": "InfrastructureStatus",
            "networks": {
                "id": id_of("networks", network),
                "floatingPool": {"id": pool, "name": if pool.is_empty() { "" } else { "public" }},
                "router": {"id": router},
                "subnets": [{"purpose": "nodes", "id": id_of("subnets", network)}],
            },
            "securityGroups": [{"purpose": "nodes", "id": id_of("security_groups", prefix), "name": prefix}],
            "node": {"keyName": self.tenant.list("keypairs").first().map_or(json!(""), |one| one["keypair"]["name"].clone())},
        });
        assert_eq!(self.project.run("output --status").exits(0).json(), wanted);
        // Gardener's Go client decodes each output's type as a word, which that of an object or a list is not.
        let outputs = self.project.outputs();
        assert!(outputs["base"].as_object().unwrap().values().all(Value::is_string), "{outputs}");
    }

    /// Each way in that is not from a group's members, as `GROUP PORT RANGE`.
    fn openings(&self) -> Vec<String> {
        let mut found = Vec::new();
        for group in self.tenant.list("security_groups") {
            let rules = group["security_group_rules"].as_array().unwrap().iter();
            let open = rules.filter(|rule| rule["direction"] == "ingress" && rule["remote_group_id"].is_null());
            found.extend(open.map(|rule| {
                format!("{} {} {}", group["name"], rule["port_range_min"], rule["remote_ip_prefix"]).replace('"', "")
            }));
        }
        found.sort();
        found
    }

    fn assert_in_sync_and_destroy_leaves_only_what_was_there(&self) {
        self.project.assert_in_sync();
        self.assert_destroy_leaves_only_what_was_there();
    }

    fn assert_destroy_leaves_only_what_was_there(&self) {
        self.project.run("destroy --yes").exits(0);
        // Nova has a root volume deleted after its server has gone.
        wait_until("no volume is being deleted", || {
            self.tenant.list("volumes").iter().all(|volume| volume["status"] != "deleting")
        });
        assert_eq!(self.tenant.inventory(), self.before);
    }
}

fn private_address(server: &Value) -> &str {
    let addresses = server["addresses"].as_object().unwrap().values().flat_map(|list| list.as_array().unwrap());
    addresses.filter(|one| one["OS-EXT-IPS:type"] == "fixed").find_map(|one| one["addr"].as_str()).unwrap()
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn standard_resumes_after_a_quota_error_and_keeps_a_masters_data() {
    let cloud = Cloud::new("terraform", "examples/openstack.yaml", Tenant::create());
    let tenant = &cloud.tenant;
    // Cinder has no such zone.
    cloud.project.edit("layout: standard", "layout: standard\nzones: [nova]");
    cloud.project.edit("dnsServers:", "apiAddress: 10.0.0.200\n  dnsServers:");
    tenant.set_network_quota("router", 0);
    let failed = cloud.project.run("bootstrap --yes -o json").exits(1);
    assert_eq!(failed.unit("base-infrastructure")["error"]["code"], "quota_exceeded", "{}", failed.text());
    tenant.set_network_quota("router", 1);
    cloud.bootstrap();

    let (pool, router) = (id(&tenant.named("networks", "public")), id(&tenant.named("routers", "stack")));
    cloud.assert_status_has_the_ids_of_the_api("stack", "stack", &pool, &router);
    assert_eq!(cloud.openings(), ["stack 22 198.51.100.0/24", "stack-masters 6443 198.51.100.0/24"]);
    assert_eq!(tenant.named("subnets", "stack")["dns_nameservers"], json!(["9.9.9.9", "1.1.1.1"]));
    let passed = |port| tenant.named("ports", port)["allowed_address_pairs"][0]["ip_address"].clone();
    assert_eq!((passed("stack-master-0"), passed("stack-worker-0")), (json!("10.0.0.200"), Value::Null));
    assert_eq!(tenant.named("ports", "stack-api")["fixed_ips"][0]["ip_address"], "10.0.0.200");
    assert_eq!(cloud.project.outputs()["base"]["api_address"], "10.0.0.200");

    // From here on, another user of the project does the work.
    let colleague = [("OS_USERNAME".to_owned(), tenant.add_colleague())].into();
    let cloud = Cloud { project: cloud.project.with_env(&colleague), ..cloud };
    let tenant = &cloud.tenant;
    cloud.project.assert_in_sync();

    let (data, floating) = (id(&tenant.named("volumes", "stack-master-0-data")), tenant.list("floatingips"));
    cloud.assert_deleted_server_is_found_and_mended("stack-master-0");
    cloud.assert_replacement_keeps_the_address("stack-master-0");
    let master = tenant.named("servers", "stack-master-0");
    assert_eq!(master["os-extended-volumes:volumes_attached"], json!([{"id": data}]));
    assert_eq!(tenant.named("server_groups", "stack-masters")["members"], json!([master["id"]]));
    assert_eq!(cloud.project.node_outputs("ssh_address")["stack-master-0"], floating[0]["floating_ip_address"]);
    cloud.assert_in_sync_and_destroy_leaves_only_what_was_there();
}

#[test]
#[ignore = "needs OpenStack, its plugin and both engines"]
fn standard_with_a_bastion_and_root_volumes_outlives_its_image_and_leaves_an_existing_router_alone() {
    let tenant = Tenant::create();
    let pool = id(&tenant.named("networks", "public"));
    let fields = json!({"name": "theirs", "external_gateway_info": {"network_id": pool}});
    let router = tenant.create_one("network", "/v2.0/routers", "router", fields);
    let image = tenant.upload_image("passing");
    let cloud = Cloud::new("tofu", "examples/openstack.yaml", tenant);
    let options = format!("existingRouterId: {router}\n  bastion: {{flavor: m1.small, image: test}}");
    cloud.project.edit("masterAntiAffinity: soft", &options);
    cloud.project.edit("image: test", "image: passing");
    cloud.project.edit("dataDiskSize: 10", "diskSize: 2");
    cloud.project.edit("replicas: 2", "replicas: 0");
    cloud.bootstrap();

    cloud.assert_status_has_the_ids_of_the_api("stack", "stack", &pool, &router);
    assert_eq!(cloud.openings(), ["stack-bastion 22 198.51.100.0/24", "stack-masters 6443 198.51.100.0/24"]);
    cloud.assert_replacement_keeps_the_address("stack-master-0");
    let master = cloud.tenant.named("servers", "stack-master-0");
    let root = id(&master["os-extended-volumes:volumes_attached"][0]);
    let root = &cloud.tenant.call("GET", "volumev3", &format!("/volumes/{root}"), None)["volume"];
    assert_eq!((&master["image"], &root["bootable"], &root["size"]), (&json!(""), &json!("true"), &json!(2)));

    cloud.tenant.deactivate_image(&image);
    cloud.assert_replacement_is_refused_for_want_of_an_image("stack-master-0");
    cloud.project.edit("replace-me", "another-key");
    cloud.project.run("check --only base-infrastructure").exits(1).says("A new bastion is needed");
    cloud.project.edit("another-key", "replace-me");
    cloud.assert_in_sync_and_destroy_leaves_only_what_was_there();
    assert_eq!(cloud.tenant.named("routers", "theirs")["external_gateway_info"]["network_id"], pool);
}

#[test]
#[ignore = "needs OpenStack and its plugin"]
fn existing_network_is_left_alone_and_only_new_machines_need_the_newest_image() {
    let tenant = Tenant::create();
    let network = tenant.create_one("network", "/v2.0/networks", "network", json!({"name": "shared"}));
    let subnet = json!({"name": "shared", "network_id": network, "ip_version": 4, "cidr": "192.168.7.0/24"});
    tenant.create_one("network", "/v2.0/subnets", "subnet", subnet);
    let older = tenant.upload_image("rolling");
    let cloud = Cloud::new("terraform", "examples/openstack-existing-network.yaml", tenant);
    cloud.project.edit("image: test", "image: rolling");
    cloud.project.edit("sshAllowList", "keyPair: true\n  sshAllowList");
    cloud.bootstrap();
    assert!(cloud.servers().values().all(|server| server["key_name"] == "guest"));
    cloud.assert_status_has_the_ids_of_the_api("guest", "shared", "", "");
    assert!(cloud.servers().values().all(|server| private_address(server).starts_with("192.168.7.")));

    let newer = cloud.tenant.upload_image("rolling");
    cloud.assert_deleted_server_is_found_and_mended("guest-worker-0");
    let has_newer = |node| cloud.tenant.named("servers", node)["image"]["id"] == newer;
    assert!(has_newer("guest-worker-0") && !has_newer("guest-master-0"));
    cloud.assert_replacement_keeps_the_address("guest-master-0");
    assert!(has_newer("guest-master-0"));

    [older, newer].iter().for_each(|image| cloud.tenant.deactivate_image(image));
    cloud.assert_replacement_is_refused_for_want_of_an_image("guest-master-0");
    cloud.project.assert_in_sync();
    // Even a server that has vanished, and that can't be made again, doesn't stand in the way.
    cloud.delete_server("guest-worker-0");
    cloud.assert_destroy_leaves_only_what_was_there();
}

#[test]
#[ignore = "needs OpenStack, its plugin and both engines"]
fn the_api_load_balancer_admits_the_allow_list_and_keeps_a_replaced_master() {
    let mut cloud = Cloud::one_master("tofu");
    cloud.project.env.insert("OS_USE_OCTAVIA".to_owned(), "true".to_owned());
    cloud.project.edit("dnsServers:", "apiLoadBalancer: {scheme: internet-facing}\n  dnsServers:");
    cloud.bootstrap();
    let tenant = &cloud.tenant;
    let octavia = |path: &str| tenant.call("GET", "load-balancer", &format!("/v2.0/lbaas/{path}"), None);

    let port = &tenant.named("loadbalancers", "stack-api")["vip_port_id"];
    let floating = tenant.list("floatingips").into_iter().find(|one| one["port_id"] == *port).unwrap();
    assert_eq!(cloud.project.outputs()["base"]["api_address"], floating["floating_ip_address"]);
    let router = &tenant.named("routers", "stack")["external_gateway_info"]["external_fixed_ips"][0]["ip_address"];
    let admitted = json!(["10.0.0.0/24", "198.51.100.0/24", format!("{}/32", router.as_str().unwrap())]);
    assert_eq!(octavia("listeners")["listeners"][0]["allowed_cidrs"], admitted);
    assert_eq!(cloud.openings(), ["stack 22 198.51.100.0/24", "stack-masters 6443 10.0.0.0/24"]);

    cloud.assert_replacement_keeps_the_address("stack-master-0");
    let members = octavia(&format!("pools/{}/members", id(&octavia("pools")["pools"][0])));
    let members: Vec<_> = members["members"].as_array().unwrap().iter().map(|one| &one["address"]).collect();
    assert_eq!(members, [private_address(&cloud.servers()["stack-master-0"])]);
    cloud.assert_in_sync_and_destroy_leaves_only_what_was_there();
}
