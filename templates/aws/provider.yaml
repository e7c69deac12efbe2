description: Amazon EC2, in a VPC with subnets in each zone
layouts:
  - name: without-nat
    description: Nodes have public addresses and reach the internet directly.
    settings:
      properties:
        bastion: false
        existingSubnets: false
        existingPublicSubnets: false
  - name: with-nat
    description: Nodes are private and reach the internet through a NAT gateway in each zone. A bastion is optional.
    settings:
      properties:
        existingSubnets: false
        existingPublicSubnets: false
  - name: existing-network
    description: Nodes join subnets that are already there, and reach the internet as those do. A bastion is optional.
    settings:
      required: [existingSubnets]
      properties:
        existingVpcId: false
requiresZones: true

settings:
  type: object
  additionalProperties: false
  required: [region]
  properties:
    region:
      description: The region that holds the zones. It can't change.
      type: string
      pattern: '^[a-z]+(-[a-z]+)+-[0-9]+$'
      examples: [us-east-1]
    accountId:
      description: The account that the cluster belongs to, in quotes. Credentials for any other are refused.
      type: string
      pattern: '^[0-9]{12}$'
    cidr:
      description: >-
        The cluster's addresses, from a /16 to a /20. Each zone's nodes get a sixteenth; the last sixteenth is kept for
        the public subnets of `with-nat`. In an existing VPC, a range of that VPC which no subnet uses. Layout
        `existing-network` doesn't use it.
      type: string
      format: cidr
      pattern: '/(1[6-9]|20)$'
      default: 10.0.0.0/16
    existingVpcId:
      description: A VPC to make the subnets in, in place of a new one. It needs an internet gateway. Destroy leaves both alone.
      type: string
      pattern: '^vpc-[0-9a-f]+$'
    existingSubnets:
      description: >-
        The subnets that the nodes join: one in each zone, all in one VPC. hullctl neither changes nor tags them. Layout
        `existing-network` only.
      type: array
      items: {type: string, pattern: &subnet '^subnet-[0-9a-f]+$'}
      minItems: 1
      uniqueItems: true
      examples: [[subnet-0a1b2c3d, subnet-1b2c3d4e, subnet-2c3d4e5f]]
    existingPublicSubnets:
      description: >-
        One subnet in each zone for the bastion and an `internet-facing` load balancer, where the nodes' own are private.
        Layout `existing-network` only.
      type: array
      items: {type: string, pattern: *subnet}
      minItems: 1
      uniqueItems: true
      examples: [[subnet-3d4e5f6a, subnet-4e5f6a7b, subnet-5f6a7b8c]]
    sshPublicKey:
      description: An OpenSSH public key, RSA or Ed25519. A new key reaches new and replaced nodes only.
      type: string
      pattern: '^ssh-(rsa|ed25519) [A-Za-z0-9+/=]+'
    sshUser:
      description: The images' login name, for `hullctl output --inventory`. Scripts find it as the base's output `ssh_user`.
      type: string
      minLength: 1
    sshAllowList:
      description: >-
        Networks that may reach port 22 of the bastion or, without one, of the nodes. With `kubernetes.version` it must
        hold each address that hullctl runs from.
      type: array
      items: {type: string, format: cidr}
      uniqueItems: true
      default: []
    apiAllowList:
      description: Networks that may reach port 6443 of the API load balancer or, without one, of the masters.
      type: array
      items: {type: string, format: cidr}
      uniqueItems: true
      default: []
    firewallRules:
      description: Further ports that are open from outside the cluster, such as those of NodePort Services.
      type: array
      examples: [[{port: 30000, endPort: 32767, from: [198.51.100.0/24]}]]
      items:
        type: object
        additionalProperties: false
        required: [port, from]
        properties:
          port:
            description: The port, or the first of a range.
            type: integer
            minimum: 1
            maximum: 65535
          endPort:
            description: The last port of a range.
            type: integer
            minimum: 1
            maximum: 65535
          protocol:
            description: The ports' protocol.
            type: string
            enum: [tcp, udp]
            default: tcp
          from:
            description: The networks that may reach them.
            type: array
            items: {type: string, format: cidr}
            minItems: 1
          to:
            description: Whether they are open on every node, or on the masters alone.
            type: string
            enum: [nodes, masters]
            default: nodes
    apiAddress:
      description: >-
        A DNS name or IPv4 address, with no port, that you lead to the masters' port 6443. It becomes the base's output
        `api_address`. Beside `apiLoadBalancer`, make it an alias of the output `api_load_balancer_address`.
      type: string
      pattern: '^[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?$'
      examples: [api.example.com]
    apiLoadBalancer:
      description: >-
        A network load balancer in front of the masters' port 6443. Its name is the base's output `api_address`.
        Removing a zone or changing the scheme replaces it, under a new name; `apiAddress` hides that.
      type: object
      additionalProperties: false
      properties:
        scheme:
          description: >-
            Whether it has private or public addresses. Nodes are admitted to it, except to an `internet-facing` one
            outside layout `with-nat`. With `kubernetes.version` they then get a second, internal one; without,
            `apiAllowList` must hold the public addresses that they come from.
          type: string
          enum: [internal, internet-facing]
          default: internal
    bastion:
      description: >-
        An SSH jump host with a fixed public address. It needs `sshPublicKey` or `kubernetes.version`. Not in layout
        `without-nat`.
      type: object
      additionalProperties: false
      required: [ami]
      properties:
        ami:
          description: The ID of its image.
          type: string
          pattern: '^ami-[0-9a-f]+$'
          examples: [ami-03cf127a]
        instanceType:
          description: Its instance type.
          type: string
          minLength: 1
          default: t3.micro
        diskSize:
          description: Its disk's size in GiB.
          type: integer
          minimum: 1
          default: 20
    tags:
      description: Tags for every resource, beside `Name`, `hullctl:*` and `kubernetes.io/cluster/<prefix>`.
      type: object
      additionalProperties: {type: string, maxLength: 256}
      default: {}

instanceClass:
  type: object
  additionalProperties: false
  required: [instanceType, ami]
  properties:
    instanceType:
      description: The instance type. A change stops and starts the machine.
      type: string
      pattern: '^[a-z0-9-]+\.[a-z0-9-]+$'
      examples: [t3.large]
    ami:
      description: The ID of the image, which `kubernetes.version` needs to be Debian or Ubuntu. A change replaces the machine.
      type: string
      pattern: '^ami-[0-9a-f]+$'
      examples: [ami-03cf127a]
    diskSize:
      description: The root disk's size in GiB. It grows in place and can't shrink.
      type: integer
      minimum: 1
      default: 30
    diskType:
      description: The EBS type of the root disk and the data volume.
      type: string
      enum: [gp3, gp2]
      default: gp3
    dataDiskSize:
      description: >-
        The size in GiB of a data volume that outlives the machine, attached as `/dev/sdf`. Unless this is given, a
        master has 20 and a worker has none. It grows in place and can't shrink. Removing a worker's deletes the volume,
        and stops and starts the machine.
      type: integer
      minimum: 1
    kmsKeyArn:
      description: The key that encrypts the disks, in place of the account's default. A change replaces them, with their data.
      type: string
      pattern: '^arn:[a-z-]+:kms:.+:key/.+$'
    instanceProfile:
      description: The name of an existing IAM instance profile. Removing this takes the profile from replaced machines only.
      type: string
      pattern: '^[A-Za-z0-9_+=,.@-]+$'
    additionalSecurityGroups:
      description: IDs of existing security groups, beside the cluster's own.
      type: array
      items: {type: string, pattern: '^sg-[0-9a-f]+$'}
      uniqueItems: true
      default: []
    elasticIp:
      description: Keep the public address through a stop or a replacement. It needs a public subnet, so not layout `with-nat`.
      type: boolean
      default: false
    metadataHopLimit:
      description: 1 keeps the instance profile's credentials from Pods that are not on the host's network; 2 lets them in.
      type: integer
      minimum: 1
      maximum: 64
      default: 1
    nodeName:
      description: >-
        What the machine is called in Kubernetes: `unit` where the cloud config names it after the node, or
        `private-dns`, as the AWS cloud controller does.
      type: string
      enum: [unit, private-dns]
      default: unit
    tags:
      description: Tags for this group's resources, over those of the settings.
      type: object
      additionalProperties: {type: string, maxLength: 256}
      default: {}

machineType: instanceType
machine: [aws_instance.node]
power: {attribute: instance_state, running: [running, pending]}
permanent: [region]
onlyGrows: [aws_ebs_volume.size, aws_instance.root_block_device.volume_size]
holdsData: [aws_ebs_volume.data]
harmless:
  - tags
  - tags_all
  - aws_network_interface.security_groups
  - aws_instance.metadata_options
  # EBS changes a volume's size, type and tags while it is in use.
  - aws_instance.root_block_device
  - aws_ebs_volume.size
  - aws_ebs_volume.type
