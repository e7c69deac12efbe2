//! The Services of type LoadBalancer in a cluster that is to be destroyed. Their controllers clean up after them.

use std::sync::Arc;

use anyhow::Result;

use super::fleet::Command;
use crate::kubeadm::{Access, delete_load_balancer_services, load_balancer_services};
use crate::shutdown::unless_stopped;

pub(super) enum Services {
    /// hullctl didn't install the cluster, or it has no master.
    None,
    Unreachable(anyhow::Error),
    Found(Arc<Access>, Vec<String>),
}

impl Services {
    /// Only an API server with a certificate of the cluster's own authority can answer.
    pub async fn find(Command { session, .. }: Command<'_>) -> Self {
        let is_founded = session.ledger.kubernetes().is_ok_and(|record| record.is_founded());
        let access = Access::open(&session.ledger, &session.driver.folders).ok();
        let Some(access) = access.filter(|access| is_founded && !access.masters().is_empty()) else {
            return Self::None;
        };
        match async { load_balancer_services(&access.api().await?).await }.await {
            Ok(found) => {
                Self::Found(access, found.iter().map(|(namespace, name)| format!("{namespace}/{name}")).collect())
            }
            Err(error) => Self::Unreachable(error),
        }
    }

    pub fn warning(&self) -> Option<String> {
        match self {
            Self::Found(_, names) if !names.is_empty() => Some(format!(
                "These Services of type LoadBalancer are deleted first, so that their controllers clean up: {}.",
                names.join(", ")
            )),
            Self::Unreachable(error) => {
                Some(format!("Services of type LoadBalancer can't be deleted first: {error:#}"))
            }
            _ => None,
        }
    }

    /// Says whether there were any. What their controllers leave is found by the inventory.
    pub async fn delete(&self, command: Command<'_>) -> Result<bool> {
        let (Self::Found(access, names), Some(ledger)) = (self, command.lock) else { return Ok(false) };
        if !names.is_empty() {
            ledger.confirm().await?;
            tracing::info!("Deleting the Services of type LoadBalancer.");
            let deleted = async { delete_load_balancer_services(&access.api().await?).await };
            let deleted = unless_stopped(command.session.shutdown.token(), deleted).await?;
            deleted.unwrap_or_else(|error| tracing::warn!("Going on, though {error:#}"));
        }
        Ok(!names.is_empty())
    }
}
