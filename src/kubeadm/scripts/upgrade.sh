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
# kubeadm would restart etcd under a running API server. That keeps its connections and answers nothing meanwhile, so
# the Nodes that it serves turn NotReady. If the new etcd doesn't start, the old one is put back.
if [[ $(etcd_image) != "$(kubeadm config images list --config "$own/kubeadm.yaml" | grep /etcd:)" ]]; then
  trap unpark EXIT
  park kube-apiserver
  wait_for 120 'the API server to stop' port_is_closed 6443
  park etcd
  wait_for 120 'etcd to stop' port_is_closed 2379
  for name in etcd-{server,peer,healthcheck-client}; do kubeadm certs renew "$name" --config "$own/kubeadm.yaml"; done
  kubeadm init phase etcd local --config "$own/kubeadm.yaml"
  wait_for 240 'the new etcd to be ready' etcd_has_quorum
  rm "$parked/etcd.yaml"
  unpark
  wait_for 240 'the API server to be ready' api_is_ready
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
