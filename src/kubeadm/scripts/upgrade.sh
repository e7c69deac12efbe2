#!/bin/bash
# Brings one master's control plane to a version and a configuration. The first master does so for the cluster's too.
# shellcheck disable=SC2154
unpark
put "$own/kubeadm.yaml" "$CONFIGURATION"
kubeadm config validate --config "$own/kubeadm.yaml"
# If this fails and the edit is taken back, the next run must see that something is left of it.
put "$own/control-plane" changing
if [[ $RECONFIGURES == yes ]]; then
  # Its names may have changed.
  rm -f "$pki"/apiserver.{crt,key}
  kubeadm init phase certs apiserver --config "$own/kubeadm.yaml"
fi
if [[ $IS_FIRST == yes ]]; then
  put "$own/before-upgrade.yaml" "$CONFIGURATION_BEFORE_UPGRADE"
  kubeadm init phase upload-config all --config "$own/before-upgrade.yaml"
  # hullctl has seen that the other masters are ready, and this may be the change that mends this one.
  with_kubelet_log kubeadm upgrade apply "$VERSION" --yes --ignore-preflight-errors CreateJob,ControlPlaneNodesReady
else
  with_kubelet_log kubeadm upgrade node
fi
if [[ $RECONFIGURES == yes && $IS_LAST == yes ]]; then
  kubeadm init phase addon kube-proxy --config "$own/kubeadm.yaml"
  kubectl --kubeconfig /etc/kubernetes/admin.conf --namespace kube-system rollout restart daemonset/kube-proxy
fi
rm -rf /etc/kubernetes/tmp/kubeadm-backup-etcd-*
put "$own/control-plane" "$CONTROL_PLANE"
