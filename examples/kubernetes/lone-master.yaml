# A small Kubernetes on AWS: one master and one worker with public addresses, and no load balancer.
apiVersion: hullctl/v1
kind: Cluster
prefix: small
provider: aws
layout: without-nat
zones: [us-east-1a]
settings:
  region: us-east-1
  # Replace both with your own addresses.
  sshAllowList: [198.51.100.10/32]
  apiAllowList: [198.51.100.10/32]
masterNodeGroup:
  replicas: 1
  instanceClass:
    instanceType: t3.medium
    ami: ami-03cf127a # replace, here and below, with a Debian or Ubuntu image of your region
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass:
      instanceType: t3.large
      ami: ami-03cf127a
kubernetes:
  version: 1.34.3
