# A master and two workers on OpenStack, on a network of their own.
# Credentials come from the OS_* variables or clouds.yaml. Replace the pool, image and flavor with your cloud's.
apiVersion: hullctl/v1
kind: Cluster
prefix: stack
provider: openstack
layout: standard
settings:
  floatingPool: public
  cidr: 10.0.0.0/24
  dnsServers: [9.9.9.9, 1.1.1.1]
  masterAntiAffinity: soft
  # Replace the key and the networks with your own. No other port is open from outside.
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe replace-me
  sshAllowList: [198.51.100.0/24]
  apiAllowList: [198.51.100.0/24]
masterNodeGroup:
  replicas: 1
  instanceClass:
    flavor: m1.small
    image: test
    dataDiskSize: 10 # for etcd; outlives the machine
    floatingIp: true
nodeGroups:
  - name: worker
    replicas: 2
    instanceClass:
      flavor: m1.small
      image: test
