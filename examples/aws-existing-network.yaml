# A master and a worker on AWS, in subnets that are already there and that destroy leaves alone.
apiVersion: hullctl/v1
kind: Cluster
prefix: guest
provider: aws
layout: existing-network
zones: [us-east-1a, us-east-1b]
settings:
  region: us-east-1
  # Replace the subnets, the name and the networks with your own.
  existingSubnets: [subnet-0a1b2c3d, subnet-1b2c3d4e] # one in each zone
  apiAddress: api.example.com # you lead it to the masters
  apiAllowList: [10.0.0.0/8]
  firewallRules:
    - {port: 30000, endPort: 32767, from: [10.0.0.0/8]} # NodePort Services
masterNodeGroup:
  replicas: 1
  instanceClass:
    instanceType: t3.medium
    ami: ami-03cf127a # replace with a current image of your region
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass:
      instanceType: t3.large
      ami: ami-03cf127a # likewise
