# Private nodes on AWS: out through NAT gateways, in through a bastion and a load balancer for the API server.
apiVersion: hullctl/v1
kind: Cluster
prefix: private
provider: aws
layout: with-nat
zones: [us-east-1a, us-east-1b] # each gets a NAT gateway, which is billed by the hour
settings:
  region: us-east-1
  cidr: 10.1.0.0/16
  # Replace the key and the networks with your own.
  sshPublicKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBktyRAq+4zfvNig6Uct8KVs4vMpJL6OPW0G53PancDe replace-me
  sshAllowList: [198.51.100.0/24]
  apiAllowList: [198.51.100.0/24]
  sshUser: ubuntu
  bastion:
    ami: ami-03cf127a # replace, here and below, with a current image of your region
  apiLoadBalancer:
    scheme: internet-facing
masterNodeGroup:
  replicas: 1
  instanceClass:
    instanceType: t3.medium
    ami: ami-03cf127a
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass:
      instanceType: t3.large
      ami: ami-03cf127a
