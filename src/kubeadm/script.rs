//! The steps that run on a machine. Each can be repeated, and gets its values on standard input, never as arguments.

use std::time::Duration;

use anyhow::Result;

use super::ssh::{Connection, SSH_FAILED};
use crate::config::shell_word;
use crate::error::fail;

#[derive(Clone, Copy)]
pub struct Script {
    name: &'static str,
    text: &'static str,
    /// What the operator is told that it does.
    pub doing: &'static str,
    likely_cause: &'static str,
    /// It runs beside no other, to its end even if hullctl goes away, and leaves a log.
    is_exclusive: bool,
}

macro_rules! scripts {
    ($($constant:ident $name:literal $is_exclusive:literal $doing:literal $cause:expr;)+) => {$(
        pub const $constant: Script = Script {
            name: $name,
            text: include_str!(concat!("scripts/", $name, ".sh")),
            doing: $doing,
            likely_cause: $cause,
            is_exclusive: $is_exclusive,
        };
    )+};
}

const NO_API: &str = "Check that the node reaches the API's address on port 6443, and can pull images.";
const KUBEADM: &str = "Check `kubernetes.kubeadm`, and that the node can pull images and reach the API's address.";

scripts! {
    NEW_HOST_KEY "new_host_key" true "making its host key" "";
    SWITCH_HOST_KEY "switch_host_key" true "switching to its host key" "";
    PREPARE "prepare" true "installing containerd and kubeadm"
        "Check the image, and that the node reaches its package mirror and `kubernetes.downloads`.";
    MOUNT_DATA "mount_data" true "mounting its data volume" "Check the node's output `data_device`.";
    PROBE "probe" false "looking at it" "";
    CALL_ETCD "call_etcd" false "calling etcd" "";
    INIT "init" true "running kubeadm init" KUBEADM;
    JOIN "join" true "joining the cluster" NO_API;
    REGISTER "register" true "registering its Node" NO_API;
    KUBELET "kubelet" true "restarting its kubelet" NO_API;
    UPGRADE "upgrade" true "upgrading its control plane" KUBEADM;
    RENEW "renew" true "renewing its certificates" "";
    STOP_SERVING "stop_serving" true "stopping its API server" "";
    RESUME_SERVING "resume_serving" true "checking its control plane" "";
    LEAVE "leave" true "leaving the control plane" "";
    SNAPSHOT "snapshot" true "taking a snapshot of etcd" "Check that /var/lib/etcd has room for a copy of the database.";
    UNPACK_SNAPSHOT "unpack_snapshot" true "verifying and unpacking the snapshot" "";
    STOP_MEMBER "stop_member" true "stopping its etcd member" "";
    USE_RESTORED "use_restored" true "putting the restored data in place" "";
}

pub type Values = Vec<(&'static str, String)>;

impl Script {
    /// Returns the script's answer.
    pub async fn run(self, connection: &Connection, values: &Values, timeout: Duration) -> Result<Vec<u8>> {
        let Self { name, text, doing, likely_cause, is_exclusive } = self;
        let assignments: String =
            values.iter().map(|(name, value)| format!("{name}={}\n", shell_word(value))).collect();
        let call = if is_exclusive { format!("run_alone {name} step") } else { "step".to_owned() };
        // In braces, so that bash runs nothing of a script that has not arrived whole.
        let common = include_str!("scripts/common.sh");
        let input = format!("{{\n{assignments}{common}\nstep() {{\n{text}\n}}\n{call}\n}} </dev/null\n");
        let log = if is_exclusive {
            format!("\nThe whole log is /var/log/hullctl/{name}.log on the node.")
        } else {
            String::new()
        };
        let Ok(output) = tokio::time::timeout(timeout, connection.run("sudo -n bash -s", input.as_bytes())).await
        else {
            let timeout = humantime::format_duration(timeout);
            fail!(Kubernetes, "{doing} has not finished within `hooks.timeout`, {timeout}. {likely_cause}{log}");
        };
        let output = output?;
        let said: String = String::from_utf8_lossy(&output.stderr).lines().map(|line| format!("\n  {line}")).collect();
        match output.status.code() {
            Some(0) => Ok(output.stdout),
            Some(SSH_FAILED) | None => fail!(Ssh, "the connection broke while {doing}{said}"),
            Some(_) => fail!(Kubernetes, "{doing} failed. {likely_cause}{said}{log}"),
        }
    }
}
