description: OpenStack, with credentials from the OS_* variables or clouds.yaml
layouts:
  - name: standard
    description: A network and a subnet of the cluster's own, behind a new router or an existing one.
    settings:
      required: [floatingPool]
      properties:
        floatingPool: {examples: [public]}
        existingSubnet: false
  - name: existing-network
    description: Nodes join a subnet that is already there.
    settings:
      required: [existingSubnet]
      properties:
        existingSubnet: {examples: [shared]}
        existingRouterId: false

settings:
  type: object
  additionalProperties: false
  dependentRequired:
    bastion: [floatingPool]
  properties:
    cloud:
      description: An entry of `clouds.yaml`, in place of `OS_CLOUD`. TLS is always verified; give a private authority as `cacert` or `OS_CACERT`.
      type: string
      minLength: 1
    region:
      description: The region, in place of that of the credentials. It can't be changed, added or removed later.
      type: string
      minLength: 1
    floatingPool:
      description: The name of the external network, for the router and for floating addresses.
      type: string
      minLength: 1
      examples: [public]
    cidr:
      description: The subnet's addresses. Layout `standard` only.
      type: string
      format: cidr
      default: 10.0.0.0/16
    dnsServers:
      description: The subnet's name servers, in place of the cloud's. Layout `standard` only.
      type: array
      items:
        type: string
        pattern: '^((25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])\.){3}(25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])$'
      uniqueItems: true
      default: []
    existingRouterId:
      description: A router to attach the subnet to, in place of a new one. Destroy leaves it alone. Layout `standard` only.
      type: string
      pattern: &uuid '^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$'
    existingSubnet:
      description: The name or ID of the subnet that the nodes join. Destroy leaves it alone. Layout `existing-network` only.
      type: string
      minLength: 1
      examples: [shared]
    sshPublicKey:
      description: An OpenSSH public key, which cloud-init gives to the image's user. A new key reaches new and replaced nodes only.
      type: string
      pattern: '^(ssh-(rsa|ed25519)|ecdsa-sha2-nistp[0-9]+) [A-Za-z0-9+/=]+'
    keyPair:
      description: >-
        Give machines the key as an OpenStack key pair, and their cloud config with nothing added. For images without
        cloud-init, and for the `keyName` of Gardener's status. A key pair belongs to one user: to any other it looks
        deleted, until their `converge` makes them a copy.
      type: boolean
      default: false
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
    apiAddress:
      description: >-
        A DNS name or IPv4 address, with no port, that you lead to the masters' port 6443. It becomes the base's output
        `api_address`. Beside `apiLoadBalancer`, point it to the output `api_load_balancer_address`. Without one, an address
        within `cidr` of layout `standard` is reserved, and the masters' ports let it through, as kube-vip and keepalived need.
      type: string
      pattern: '^[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?$'
      examples: [api.example.com]
    apiLoadBalancer:
      description: >-
        An Octavia load balancer in front of the masters' port 6443, which the nodes' whole subnet may then reach. Its
        address is the base's output `api_address`. The cloud's default provider must filter by address, as Amphora does
        and OVN doesn't. Plugin 1.x needs `OS_USE_OCTAVIA=true`.
      type: object
      additionalProperties: false
      properties:
        scheme:
          description: >-
            Whether it also has an address from `floatingPool`. Nodes are admitted to that one if they come through the
            cluster's own router; for those with `floatingIp` or behind another router, `apiAllowList` must hold the addresses.
            With `kubernetes.version` all nodes use the private address, and need no entry.
          type: string
          enum: [internal, internet-facing]
          default: internal
    podCidr:
      description: The Pods' addresses, which the nodes' ports then let through. For a Pod network that uses no tunnels.
      type: string
      format: cidr
    masterAntiAffinity:
      description: >-
        Keep the masters on different hosts: `hard` fails where that can't be done, and `soft` does its best.
        A change replaces the masters' machines.
      type: string
      enum: [none, soft, hard]
      default: none
    zonalVolumes:
      description: Make each data volume in its node's zone, where block storage has a zone of that name. Otherwise the cloud chooses.
      type: boolean
      default: true
    configDrive:
      description: Give new machines their cloud config on a drive, for networks that have no metadata service.
      type: boolean
      default: false
    bastion:
      description: An SSH jump host with a floating address. Without `kubernetes.version` it needs `sshPublicKey`.
      type: object
      additionalProperties: false
      required: [flavor, image]
      properties:
        flavor:
          description: The name of its flavor, which must have a disk.
          type: string
          minLength: 1
          examples: [m1.small]
        image:
          description: The name or ID of its image.
          type: string
          minLength: 1
          examples: [ubuntu-24.04]
    tags:
      description: Metadata for every server and data volume, beside `hullctl:*`.
      type: object
      propertyNames: &metadata-key {pattern: '^[A-Za-z0-9_:. -]{1,255}$'}
      additionalProperties: {type: string, maxLength: 255}
      default: {}

instanceClass:
  type: object
  additionalProperties: false
  required: [flavor, image]
  properties:
    flavor:
      description: The name of the flavor. A change resizes the machine, which restarts it.
      type: string
      minLength: 1
      examples: [m1.small]
    image:
      description: >-
        The name or ID of the image. A change replaces the machine. A newer image under the same name doesn't, and is
        used for new and replaced machines. Once the cloud has renamed or retired it, only making a machine fails.
        With `kubernetes.version` it must be Debian or Ubuntu.
      type: string
      minLength: 1
      examples: [ubuntu-24.04]
    hiddenImage:
      description: Set this where `image` is the ID of one that the cloud leaves out of its lists. Nothing then checks that it exists.
      type: boolean
      default: false
    diskSize:
      description: Boot from a volume of this many GiB, in place of the flavor's disk. A change replaces the machine.
      type: integer
      minimum: 1
    dataDiskSize:
      description: >-
        The size in GiB of a data volume that outlives the machine. Adding or removing it replaces the machine.
        It grows in place and can't shrink.
      type: integer
      minimum: 1
    diskType:
      description: The volume type of both, in place of the cloud's default. A change replaces the machine; an existing data volume keeps its type.
      type: string
      minLength: 1
    floatingIp:
      description: Give each node an address from `floatingPool`, which outlives the machine.
      type: boolean
      default: false
    additionalSecurityGroups:
      description: IDs of existing security groups, beside the cluster's own.
      type: array
      items: {type: string, pattern: *uuid}
      uniqueItems: true
      default: []
    tags:
      description: Metadata for this group's servers and data volumes, over that of the settings.
      type: object
      propertyNames: *metadata-key
      additionalProperties: {type: string, maxLength: 255}
      default: {}

machineType: flavor
machine: [openstack_compute_instance_v2.node]
power: {attribute: power_state, running: [active, migrating]}
permanent: [region]
onlyGrows: [openstack_blockstorage_volume_v3.size]
holdsData: [openstack_blockstorage_volume_v3.data]
harmless:
  - metadata
  - all_metadata
  - openstack_compute_instance_v2.force_delete
  - openstack_networking_port_v2.security_group_ids
  - openstack_networking_port_v2.all_security_group_ids
  - openstack_blockstorage_volume_v3.size
