description: A sandbox whose machines exist only in the state. It needs no account and no download.
layouts:
  - name: sandbox
    description: One network, with a subnet for each zone.
settings:
  type: object
  additionalProperties: false
  properties:
    cidr:
      type: string
      format: cidr
      pattern: /([89]|1[0-6])$
      default: 10.0.0.0/16
      description: The network's addresses, a /16 or larger. Changing them replaces the network and every node.
    tags: &tags
      type: object
      additionalProperties: {type: string}
      default: {}
      description: Labels. Changing them disturbs no node.
instanceClass:
  type: object
  additionalProperties: false
  properties:
    size:
      type: string
      default: small
      description: The machine's type. Changing it updates the machine in place, which counts as a restart.
    image:
      type: string
      default: linux-1
      description: What the machine boots. Changing it replaces the machine.
    tags: *tags
machineType: size
machine: [terraform_data.machine]
harmless: [terraform_data.tags.input]
