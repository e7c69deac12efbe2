# The workload of scripts/bench: twenty nodes of one instance each. Needs the emulator of scripts/testbeds/aws-cloud.
apiVersion: hullctl/v1
kind: Cluster
prefix: bench
provider: ec2
templates: ./templates
zones: [us-east-1a, us-east-1b]
settings:
  region: us-east-1
  cidr: 10.1.0.0/16
masterNodeGroup:
  replicas: 3
  instanceClass: &machine
    instanceType: t3.large
    ami: ami-03cf127a
nodeGroups:
  - name: worker
    replicas: 17
    instanceClass: *machine
