//! Whole rolls with the `kubernetes` section, against real API servers.

use serde_json::json;

use crate::support::kubernetes::{Kubernetes, load_image};
use crate::support::project::{Project, first_engine, wait_until};

pub fn kubectl(server: &Kubernetes, args: &str) -> String {
    let mut command = std::process::Command::new("kubectl");
    let output = command.arg("--kubeconfig").arg(server.kubeconfig()).args(args.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "kubectl {args}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs a Kubernetes API server"]
fn a_roll_waits_for_each_new_machines_own_node() {
    let server = Kubernetes::start();
    // The `ready` hook plays each machine's kubelet, and `after` fetches the kubeconfig, as it would from a master.
    let more = format!(
        r#"    nodeTemplate: {{labels: {{tier: web}}}}
kubernetes: {{kubeconfig: admin.conf}}
hooks:
  ready: '[ "$HULLCTL_ACTION" = probe ] || [ -e bad-image ] || sed "s/NAME/$HULLCTL_NODE/" node.json | kubectl --kubeconfig {0} create -f - || true'
  after: '[ -e admin.conf ] || cp {0} admin.conf'
  timeout: 10m
"#,
        server.kubeconfig().display()
    );
    let project = Project::local(first_engine(), 1, 2, &more);
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    project.write(
        "node.json",
        &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "NAME"}, "status": status}).to_string(),
    );
    let project = project.bootstrapped();
    let web_nodes = || kubectl(&server, "get nodes -l tier=web -o jsonpath={.items[*].metadata.name}");
    assert_eq!(web_nodes(), "demo-worker-0 demo-worker-1");

    kubectl(&server, "label node demo-worker-1 tier=other --overwrite");
    assert_eq!(
        project.run("check -o json").exits(2).unit("demo-worker-1")["changes"][0]["attributes"],
        json!(["labels.tier"])
    );
    project.run("converge --yes").exits(0);
    assert_eq!(web_nodes(), "demo-worker-0 demo-worker-1");

    let set_ready = |status| {
        kubectl(
            &server,
            &format!(
                r#"patch node demo-worker-1 --subresource status -p {{"status":{{"conditions":[{{"type":"Ready","status":"{status}"}}]}}}}"#
            ),
        )
    };
    set_ready("False");
    project.run("check").exits(0).says("Node demo-worker-1 is not Ready");
    set_ready("True");

    // The old machine's Node still says Ready, and no new one comes.
    let machines = project.node_outputs("machine_id");
    project.write("bad-image", "");
    project.edit("worker-1}", "bad}");
    project.edit("10m", "10s");
    project.run("converge --yes --allow-destructive").exits(1).says("demo-worker-0 is not ready");
    assert_eq!(project.machines_changed_since(&machines), ["demo-worker-0"]);
    assert_eq!(kubectl(&server, "get node demo-worker-1 -o jsonpath={.spec.unschedulable}"), "");

    project.remove("bad-image");
    project.edit("bad}", "good}");
    project.edit("10s", "10m");
    project.edit("2 # workers", "1");
    project.run("converge --yes --allow-destructive").exits(0);
    assert_eq!(web_nodes(), "demo-worker-0");
    project.assert_in_sync();

    drop(server);
    project.run("converge --yes --allow-destructive --replace demo-master-0").exits(1).says("--skip-hooks");
    project.run("converge --yes --allow-destructive --replace demo-master-0 --skip-hooks").exits(0);
}

#[test]
#[ignore = "needs root, containerd and runc"]
fn real_pods_are_evicted_before_their_node_changes_once_their_budget_allows() {
    let server = Kubernetes::start_with_pods();
    load_image(server.dir(), "testbed.invalid/sleep:1", &["sleep"]);
    kubectl(
        &server,
        "run app --image testbed.invalid/sleep:1 --overrides {\"spec\":{\"terminationGracePeriodSeconds\":1}} -- infinity",
    );
    kubectl(&server, "wait pod/app --for condition=Ready --timeout 200s");
    kubectl(&server, "create pdb keep-app --selector run=app --min-available 1");

    let project = Project::local(first_engine(), 1, 0, "templates: own\n");
    project.copy("templates", "own");
    project.write("own/local/node/name.tf", "output \"node_name\" { value = \"127.0.0.1\" }");
    let project = project.bootstrapped();
    let kubeconfig = server.kubeconfig().display().to_string();
    let before = format!("kubectl --kubeconfig {kubeconfig} get pods -o name >pods-at-the-change");
    project.edit(
        "templates: own",
        &format!("templates: own\nkubernetes: {{kubeconfig: {kubeconfig}}}\nhooks: {{before: {before}}}"),
    );
    project.edit("master-1}", "master-1, size: large}");

    let running = project.spawn("converge --yes");
    wait_until("the drain is blocked", || running.stderr().contains("keep-app"));
    assert!(running.stderr().contains("default/app") && !project.path("pods-at-the-change").exists());
    kubectl(&server, "delete pdb keep-app");
    running.wait().exits(0);
    assert!(project.path("pods-at-the-change").exists() && project.read("pods-at-the-change").is_empty());
    assert_eq!(kubectl(&server, "get node 127.0.0.1 -o jsonpath={.spec.unschedulable}"), "");
}
