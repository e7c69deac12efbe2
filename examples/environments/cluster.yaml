# What staging and production share. It has no `prefix`, so it is no cluster by itself:
#   hullctl bootstrap -f cluster.yaml -f staging.yaml
#   hullctl bootstrap -f cluster.yaml -f production.yaml
apiVersion: hullctl/v1
kind: Cluster
provider: aws
templates: ./templates # the built-in provider, and an IAM role for the nodes
zones: [us-east-1a]
settings:
  region: us-east-1
  tags: {team: platform}
masterNodeGroup:
  replicas: 1
  instanceClass: &machine
    instanceType: t3.medium
    ami: ami-03cf127a # replace with a current image of your region
nodeGroups:
  - name: worker
    replicas: 1
    instanceClass: *machine
