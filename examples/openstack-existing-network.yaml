# A master and a worker on an OpenStack subnet that is already there, and that destroy leaves alone.
# Credentials come from the OS_* variables or clouds.yaml. Replace the subnet, image and flavor with your cloud's.
apiVersion: hullctl/v1
kind: Cluster
prefix: guest
provider: openstack
layout: existing-network
settings:
  existingSubnet: shared # a name or an ID
  # Replace both with your own.
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe replace-me
  sshAllowList: [198.51.100.0/24]
masterNodeGroup:
  replicas: 1
  instanceClass:
    flavor: m1.small
    image: test
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass:
      flavor: m1.small
      image: test
