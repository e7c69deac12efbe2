#cloud-config
hostname: {{ node.name | tojson }}
write_files:
  - path: /etc/rancher/k3s/config.yaml
    permissions: "0600"
    content: |
      node-name: {{ node.name | tojson }}
      token: {{ joinToken | tojson }}
      tls-san: [{{ base.api_address | tojson }}]
      node-label: ["topology.kubernetes.io/zone={{ node.zone }}"]
      secrets-encryption: true
      {% if founder %}cluster-init: true{% else %}server: https://{{ base.api_address }}:6443{% endif %}

  # Without its volume, k3s would start an empty etcd on the root disk.
  - path: /etc/systemd/system/k3s.service.d/data-volume.conf
    content: |
      [Unit]
      RequiresMountsFor=/var/lib/rancher/k3s/server

  - path: /usr/local/sbin/start-master
    permissions: "0700"
    content: |
      #!/bin/sh
      set -eu
      data=/var/lib/rancher/k3s/server
      peers="{% for master in masters %}{{ master.outputs.internal_ip | default('') }} {% endfor %}"

      # NVMe names follow no order, and the volume is attached during boot: it is the EBS disk without partitions.
      find_volume() {
        for disk in $(lsblk -dnpo NAME,MODEL | awk '/Elastic Block Store/ { print $1 }'); do
          [ -e "${disk}p1" ] || { echo "$disk"; return 0; }
        done
        return 1
      }

      # False when no peer answers: the data is then needed to regain a quorum.
      removed_from_etcd() {
        tls=$data/tls/etcd
        for peer in $peers; do
          members=$(curl -fsS -m 10 --cacert $tls/peer-ca.crt --cert $tls/peer-server-client.crt \
            --key $tls/peer-server-client.key "https://$peer:2380/members") || continue
          case $members in *"\"$(cat $data/db/etcd/name)\""*) return 1 ;; *) return 0 ;; esac
        done
        return 1
      }

      until volume=$(find_volume); do sleep 2; done
      blkid -p "$volume" >/dev/null || mkfs.ext4 -q -L k3s-server "$volume"
      mkdir -p $data
      echo "LABEL=k3s-server $data ext4 defaults,nofail 0 2" >>/etc/fstab
      mount "$volume" $data

      # k3s knows a node by this password, so it must outlive the machine too.
      mkdir -p $data/node
      ln -sn $data/node /etc/rancher/node

      # A removed member can't come back with its old data. Keep one copy, and join afresh.
      if [ -f $data/db/etcd/name ] && removed_from_etcd; then
        rm -rf $data/db.previous
        mv $data/db $data/db.previous
      fi

      curl -fsSL --retry 10 --retry-all-errors -o /root/install-k3s https://get.k3s.io
      INSTALL_K3S_VERSION=v1.33.7+k3s1 sh /root/install-k3s server
runcmd:
  - [/usr/local/sbin/start-master]
