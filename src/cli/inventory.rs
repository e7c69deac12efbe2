//! An Ansible inventory in Kubespray's groups.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::config::{BASE, MASTERS};
use crate::engine::HIDDEN;
use crate::error::fail;

type Outputs = Map<String, Value>;

/// `nodes` has each node's name, group and outputs, the masters first.
pub fn inventory(base: &Outputs, nodes: impl Iterator<Item = (String, String, Outputs)>) -> Result<Value> {
    let (bastion, user) = (word(BASE, base, "bastion_address")?, word(BASE, base, "ssh_user")?);
    let (mut hosts, mut masters, mut workers) = (Map::new(), Map::new(), Map::new());
    for (unit, group, outputs) in nodes {
        let (internal, ssh) = (word(&unit, &outputs, "internal_ip")?, word(&unit, &outputs, "ssh_address")?);
        let Some(address) = (if bastion.is_some() { internal.or(ssh) } else { ssh.or(internal) }) else {
            fail!(
                Refused,
                "{unit} has neither the output `ssh_address` nor `internal_ip`. If it is unfinished, finish it; otherwise add one to its template."
            );
        };
        // Kubespray names each Kubernetes Node after its host in the inventory.
        let name = word(&unit, &outputs, "node_name")?.unwrap_or(&unit).to_owned();
        if hosts.insert(name.clone(), present([("ansible_host", Some(address)), ("ip", internal)])).is_some() {
            fail!(Refused, "{unit} has the same `node_name` as another node: {name}");
        }
        if group == MASTERS { &mut masters } else { &mut workers }.insert(name, Value::Null);
    }
    // Pods run only on the hosts of `kube_node`.
    let workers = if workers.is_empty() { masters.clone() } else { workers };
    let jump = bastion.map(|bastion| proxy_jump(bastion, user));
    Ok(json!({"all": {
        "vars": present([("ansible_user", user), ("ansible_ssh_common_args", jump.as_deref())]),
        "hosts": hosts,
        "children": {
            "kube_control_plane": {"hosts": masters},
            "etcd": {"hosts": masters},
            "kube_node": {"hosts": workers},
            "k8s_cluster": {"children": {"kube_control_plane": null, "kube_node": null}},
        },
    }}))
}

fn proxy_jump(bastion: &str, user: Option<&str>) -> String {
    let host = if bastion.parse::<Ipv6Addr>().is_ok() { format!("[{bastion}]") } else { bastion.to_owned() };
    format!("-o ProxyJump={}{host}", user.map(|user| format!("{user}@")).unwrap_or_default())
}

fn present<const N: usize>(entries: [(&str, Option<&str>); N]) -> Value {
    entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// An output that is an address or a name. Ansible runs values as Jinja and hands them to ssh and its shell, and no
/// quoting holds through all three, so anything else is refused.
fn word<'a>(unit: &str, outputs: &'a Outputs, name: &str) -> Result<Option<&'a str>> {
    let is_name = |text: &str| {
        !text.starts_with('-') && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-@".contains(letter))
    };
    match outputs.get(name).unwrap_or(&Value::Null) {
        Value::Null => Ok(None),
        Value::String(text) if text == HIDDEN => {
            fail!(Refused, "the output `{name}` of {unit} is sensitive. Pass --show-sensitive to print it.")
        }
        Value::String(text) if is_name(text) || text.parse::<IpAddr>().is_ok() => {
            Ok(Some(text.as_str()).filter(|text| !text.is_empty()))
        }
        _ => fail!(
            Refused,
            "the output `{name}` of {unit} can't go into an inventory: it must be an IP address, or a name of letters, \
             digits and `._-@`"
        ),
    }
}
