prefix: production
protect: true
zones: [us-east-1a, us-east-1b, us-east-1c]
settings:
  cidr: 10.2.0.0/16
  tags: {environment: production}
  nodeActions: [ec2:DescribeInstances, ecr:GetAuthorizationToken]
masterNodeGroup:
  replicas: 3
nodeGroups:
  - name: worker # the shared file's group, which keeps its image
    replicas: 3
    instanceClass: {instanceType: m5.xlarge}
