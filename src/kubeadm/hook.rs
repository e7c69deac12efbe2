//! The hook through which the installer takes part in each node's turn. It comes after the drain and the operator's own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::etcd::Absence;
use super::{Installer, script};
use crate::engine::Change;
use crate::error::Code;
use crate::runner::hook::{Hook, HookNode, NodeAction, Readiness};
use crate::runner::kubernetes::{readiness, template_drift};
use crate::shutdown::unless_stopped;

pub struct InstallHook {
    installer: Arc<Installer>,
    /// By node.
    early_preparations: Mutex<HashMap<String, AbortOnDropHandle<Result<()>>>>,
}

impl InstallHook {
    pub fn new(installer: Arc<Installer>) -> Self {
        Self { installer, early_preparations: Mutex::default() }
    }

    fn end_early_preparation(&self, node: &HookNode) {
        self.early_preparations.lock().expect("no holder panics").remove(&node.name);
    }

    fn is_master_in_service(&self, node: &HookNode) -> bool {
        let installer = &self.installer;
        installer.access.is_master(&node.name)
            && installer.ledger().kubernetes().is_ok_and(|record| record.is_founded())
    }

    /// For a master that was to be changed, and stays as it is.
    async fn resume_serving(&self, master: &str) -> Result<()> {
        self.installer.access.disconnect(master);
        let connection = self.installer.access.connect(master).await?;
        self.installer.run_on(&connection, master, script::RESUME_SERVING, Vec::new()).await.map(drop)
    }
}

#[async_trait]
impl Hook for InstallHook {
    async fn before(&self, node: &HookNode, action: NodeAction, stop: &CancellationToken) -> Result<()> {
        if action == NodeAction::Create {
            let preparation = tokio::spawn(self.installer.clone().prepare_early(node.name.clone()));
            self.early_preparations
                .lock()
                .expect("no holder panics")
                .insert(node.name.clone(), AbortOnDropHandle::new(preparation));
            return Ok(());
        }
        if !self.is_master_in_service(node) {
            return Ok(());
        }
        let absence = match action {
            NodeAction::Update if node.keeps_running => Absence::KubeletRestart,
            NodeAction::Update => Absence::MachineStop,
            _ => Absence::ForGood,
        };
        let withdrawn = async { unless_stopped(stop, self.installer.withdraw(&node.name, absence)).await? }.await;
        if withdrawn.is_err() {
            self.resume_serving(&node.name).await.unwrap_or_else(|error| tracing::debug!("{error:#}"));
        }
        withdrawn
    }

    async fn install(&self, node: &HookNode, stop: &CancellationToken) -> Result<()> {
        self.end_early_preparation(node);
        unless_stopped(stop, self.installer.install(&node.name)).await?
    }

    fn checks_readiness(&self) -> bool {
        true
    }

    async fn is_ready(&self, node: &HookNode, _applied: Option<NodeAction>) -> Result<Readiness> {
        if !self.installer.access.is_master(&node.name) {
            return Ok(Readiness::Ready);
        }
        Ok(match self.installer.access.probe(&node.name).await {
            Ok(probe) => probe.problem().map_or(Readiness::Ready, |why| Readiness::NotReady(why.to_owned())),
            Err(error) => Readiness::NotReady(format!("{error:#}")),
        })
    }

    async fn after(&self, node: &HookNode, action: NodeAction, applied: bool) -> Result<()> {
        self.end_early_preparation(node);
        if applied || action == NodeAction::Create || !self.is_master_in_service(node) {
            return Ok(());
        }
        // The failed change may have taken its machine.
        self.resume_serving(&node.name)
            .await
            .or_else(|error| if Code::of(&error) == Code::Ssh { Ok(()) } else { Err(error) })
    }

    async fn changes(&self, node: &HookNode) -> Vec<Change> {
        self.installer.node_changes(&node.name).await
    }

    async fn drift(&self, node: &HookNode) -> Result<Vec<String>> {
        let found = self.installer.observe().await.nodes.iter().find_map(|nodes| nodes.get(node.kubernetes_name()));
        Ok(found.map(|found| template_drift(found, &node.template)).unwrap_or_default())
    }

    async fn unready_reason(&self, node: &HookNode) -> Result<Option<String>> {
        let observed = self.installer.observe().await;
        let Ok(nodes) = &observed.nodes else { return Ok(None) };
        let of_master = observed.masters.probes.get(&node.name).and_then(|probe| match probe {
            Ok(probe) => probe.problem().map(str::to_owned),
            Err(error) => Some(error.message.clone()),
        });
        let of_node = nodes.get(node.kubernetes_name()).and_then(|found| match readiness(found) {
            Readiness::NotReady(why) => Some(why),
            _ => None,
        });
        Ok(of_master.or(of_node))
    }
}
