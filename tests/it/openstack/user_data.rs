//! What cloud-init makes of the user data that carries the SSH key.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::Cloud;
use crate::support::project::{Project, first_engine};
use crate::support::testbed::required;

/// Splits user data and merges its cloud configs with cloud-init's own code. Prints the result and the scripts.
const READER: &str = r#"
import json, sys
from cloudinit import helpers, user_data, util
from cloudinit.handlers.cloud_config import CloudConfigPartHandler
paths = helpers.Paths({"cloud_dir": "."})
merged, scripts = CloudConfigPartHandler(paths), []
for part in user_data.UserDataProcessor(paths).process(sys.stdin.buffer.read()).walk():
    kind, text = part.get_content_type(), util.fully_decoded_payload(part)
    if kind == "text/cloud-config":
        merged.handle_part(None, kind, part.get_filename(), text, None, dict(part))
    elif kind == "text/x-shellscript":
        scripts.append(text)
print(json.dumps([merged.cloud_buf, scripts]))
"#;

fn as_cloud_init_reads(project: &Project, user_data: Vec<u8>) -> Value {
    let libraries = format!("{}/cloud-init/usr/lib/python3/dist-packages", required("HULLCTL_TOOLS"));
    let mut python = assert_cmd::Command::new("python3");
    python.args(["-c", READER]).env("PYTHONPATH", libraries).current_dir(project.path(""));
    serde_json::from_slice(&python.write_stdin(user_data).assert().success().get_output().stdout).unwrap()
}

#[test]
#[ignore = "needs OpenStack, its plugin and cloud-init"]
fn the_ssh_key_is_added_to_a_cloud_config_or_a_script_which_stays_whole() {
    let mut cloud = Cloud::one_master("terraform");
    let (nova, _keystone) = cloud.tenant.nova_proxy_for(&mut cloud.project);
    let (project, script) = (&cloud.project, "#!/bin/sh\necho \"<grüß> ${HOME}\" \\\n");
    project.write("master.yaml", "#cloud-config\nssh_authorized_keys: [theirs]\nfinal_message: grüß 🚀\n");
    project.write("worker.sh", script);
    project.edit("  replicas: 1\n", "  replicas: 1\n  cloudConfig: !file master.yaml\n");
    project.edit("replicas: 0", "replicas: 1\n    cloudConfig: !file worker.sh");
    project.run("bootstrap --yes").exits(0);

    let requests = nova.take_requests();
    let read = |node: &str| {
        let creation =
            requests.iter().find(|one| one.starts_with("POST /v2.1/servers ") && one.contains(node)).unwrap();
        let body: Value = serde_json::from_str(&creation[creation.find('{').unwrap()..]).unwrap();
        as_cloud_init_reads(project, BASE64_STANDARD.decode(body["server"]["user_data"].as_str().unwrap()).unwrap())
    };
    let file = project.read("cluster.yaml");
    let key = file.lines().find_map(|line| line.strip_prefix("  sshPublicKey: ")).unwrap();
    let master = json!({"ssh_authorized_keys": ["theirs", key], "final_message": "grüß 🚀"});
    assert_eq!(read("stack-master-0"), json!([master, []]));
    assert_eq!(read("stack-worker-0"), json!([{"ssh_authorized_keys": [key]}, [script]]));
    cloud.assert_destroy_leaves_only_what_was_there();
}

/// What user_data.tf takes from the rest of its module.
const AROUND: &str = r#"
variable "settings" {}
variable "secrets" {}
locals { kubernetes = true }
output "user_data" { value = local.user_data }
"#;

// No machine of the testbed boots, so hullctl can't install Kubernetes there, and the engine runs the file alone.
#[test]
#[ignore = "needs cloud-init"]
fn the_ssh_key_joins_the_archive_of_a_cluster_with_kubernetes() {
    let project = Project::new(first_engine(), "");
    let (script, key) = ("#!/bin/sh\necho grüß\n", "ssh-ed25519 AAAA");
    let parts = json!([script, "#cloud-config\nssh_authorized_keys: [theirs]\n"]);
    let archive = format!("#cloud-config-archive\n{parts}\n");
    let variables = json!({"settings": {"sshPublicKey": key}, "secrets": {"cloudConfig": archive}});
    project.write("terraform.tfvars.json", &variables.to_string());
    project.write("user_data.tf", include_str!("../../../templates/openstack/node/user_data.tf"));
    project.write("main.tf", AROUND);
    let engine = |args: &[&str]| {
        let output = project.with_hullctl_on_path(first_engine()).args(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    engine(&["apply", "-auto-approve"]);
    let wanted = json!([{"ssh_authorized_keys": ["theirs", key]}, [script]]);
    assert_eq!(as_cloud_init_reads(&project, engine(&["output", "-raw", "user_data"])), wanted);
}
