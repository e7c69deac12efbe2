//! The ServiceAccount that the worker runs as, under the names that Gardener gave it.

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::{Api, Client};
use serde_json::json;

use super::objects::put;

pub const SERVICE_ACCOUNT: &str = "terraformer";
const ROLE: &str = "gardener.cloud:system:terraformer";

/// These are shared by all the namespace's workers, so they have no owner and are never deleted.
pub async fn grant(client: &Client, namespace: &str) -> Result<()> {
    let role = json!({"rules": [{
        "apiGroups": [""],
        "resources": ["configmaps", "secrets"],
        "verbs": ["create", "get", "list", "watch", "patch", "update"],
    }]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": ROLE},
        "subjects": [{"kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "namespace": namespace}],
    });
    put(&Api::<ServiceAccount>::namespaced(client.clone(), namespace), SERVICE_ACCOUNT, json!({})).await?;
    put(&Api::<Role>::namespaced(client.clone(), namespace), ROLE, role).await?;
    put(&Api::<RoleBinding>::namespaced(client.clone(), namespace), ROLE, binding).await
}
