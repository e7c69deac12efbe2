#!/bin/bash
# Puts the data volume under etcd. It formats no other device, and that one only if it is blank.
# shellcheck disable=SC2154
mkdir -p /var/lib/etcd
if [[ -z $DATA_DEVICES ]] || mountpoint --quiet /var/lib/etcd; then return; fi
# A volume that comes later must not hide the data that etcd has on the root disk.
if [[ -e /var/lib/etcd/data/member ]]; then return; fi

find_device() {
  while read -r device; do [[ ! -b $device ]] || return 0; done <<<"$DATA_DEVICES"
  return 1
}
wait_for 120 "the data volume at ${DATA_DEVICES//$'\n'/ or }" find_device

status=0
found=$(blkid --probe --output export "$device") || status=$?
# blkid also gives 2 for a device that it can't read.
if ((status == 2)) && head -c 4096 "$device" >/dev/null; then
  # A master that has lost its volume must not start etcd on the new one, which would found a second cluster.
  park etcd kube-apiserver
  rm -f "$own/joined"
  mkfs.ext4 -q -E nodiscard,lazy_journal_init "$device"
elif ! grep -qE '^TYPE=(ext4|xfs)$' <<<"$found"; then
  die "the data volume $device is neither blank nor ext4 or xfs, so it is left as it is: ${found//$'\n'/ }"
fi
sed -i '\# /var/lib/etcd #d' /etc/fstab
echo "$device /var/lib/etcd auto defaults,nofail 0 2" >>/etc/fstab
mount "$device" /var/lib/etcd
# Without its volume, etcd would start an empty cluster on the root disk.
put /etc/systemd/system/kubelet.service.d/data-volume.conf $'[Service]\nExecStartPre=mountpoint --quiet /var/lib/etcd\n' 644
