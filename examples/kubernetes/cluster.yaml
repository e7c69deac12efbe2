# Kubernetes on private AWS nodes. hullctl reaches them, and the API, through the bastion.
apiVersion: hullctl/v1
kind: Cluster
prefix: prod
provider: aws
layout: with-nat
zones: [us-east-1a, us-east-1b, us-east-1c] # each gets a NAT gateway, which is billed by the hour
settings:
  region: us-east-1
  sshAllowList: [198.51.100.10/32] # replace with the addresses that hullctl runs from
  bastion:
    ami: ami-03cf127a # replace, here and below, with a Debian or Ubuntu image of your region
  apiLoadBalancer:
    scheme: internal
masterNodeGroup:
  replicas: 3
  instanceClass:
    instanceType: t3.medium
    ami: ami-03cf127a
nodeGroups:
  - name: worker
    replicas: 2
    instanceClass:
      instanceType: t3.large
      ami: ami-03cf127a
kubernetes:
  version: 1.34.3
