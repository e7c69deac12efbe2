#!/bin/bash
# Makes the data of a cluster with one member, beside any that is in use. A higher revision, marked as compacted, has
# every watcher start afresh.
# shellcheck disable=SC2154
trap 'rm -f /var/lib/etcd/upload.db' EXIT
put "$own/kubeadm.yaml" "$CONFIGURATION"
mkdir -p "$pki/etcd"
rm -rf /var/lib/etcd/restored
# kubeadm's image of etcd 3.5 has no etcdutl, and since 3.6 etcdctl can't restore.
if [[ $(etcd_image) =~ :v?3\.5\. ]]; then tool=etcdctl; else tool=etcdutl; fi
in_etcd_image $tool snapshot restore /var/lib/etcd/upload.db --data-dir /var/lib/etcd/restored --name "$NODE_NAME" \
  --initial-cluster "$NODE_NAME=$PEER_URL" --initial-advertise-peer-urls "$PEER_URL" --initial-cluster-token "$CLUSTER_TOKEN" \
  --bump-revision "$REVISION_BUMP" --mark-compacted
