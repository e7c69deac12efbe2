# Kubernetes from a provider of your own: ./templates/ec2 is all that it takes.
apiVersion: hullctl/v1
kind: Cluster
prefix: own
provider: ec2
templates: ./templates
settings:
  region: us-east-1
  zone: us-east-1a
  sshAllowList: [198.51.100.10/32] # replace with the addresses that hullctl runs from
masterNodeGroup:
  replicas: 1
  instanceClass: &machine
    instanceType: t3.medium
    ami: ami-03cf127a # replace with a Debian or Ubuntu image of your region
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass: *machine
kubernetes:
  version: 1.34.3
