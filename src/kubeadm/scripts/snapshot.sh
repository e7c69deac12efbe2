#!/bin/bash
# Answers with a snapshot, which ends with its own checksum.
# shellcheck disable=SC2154
file=/var/lib/etcd/snapshot.db
trap 'rm -f $file' EXIT
in_etcd_image etcdctl --cacert "$pki/etcd/ca.crt" --cert "$pki/etcd/healthcheck-client.crt" \
  --key "$pki/etcd/healthcheck-client.key" --endpoints https://127.0.0.1:2379 snapshot save $file
cat $file >&3
