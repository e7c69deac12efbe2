prefix: staging
settings:
  cidr: 10.1.0.0/16
  tags: {environment: staging}
