# Three masters and two workers on AWS, each with a public address.
# Credentials come from the usual AWS_* variables or profile.
apiVersion: hullctl/v1
kind: Cluster
prefix: demo
provider: aws
layout: without-nat
zones: [us-east-1a, us-east-1b, us-east-1c]
settings:
  region: us-east-1
  cidr: 10.0.0.0/16
  # Replace both with your own. No other port is open from outside.
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe replace-me
  sshAllowList: [198.51.100.0/24]
  tags:
    team: platform
masterNodeGroup:
  replicas: 3
  instanceClass:
    instanceType: t3.medium
    ami: ami-03cf127a # replace with a current image of your region
nodeGroups:
  - name: worker
    replicas: 2
    instanceClass:
      instanceType: t3.large
      ami: ami-03cf127a # likewise
      diskSize: 50
