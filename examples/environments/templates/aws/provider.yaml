extends: aws
settings:
  properties:
    nodeActions:
      description: What the nodes' IAM role may do.
      type: array
      items: {type: string}
      minItems: 1
      default: [ec2:DescribeInstances]
