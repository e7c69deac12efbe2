# What the cloud has of a cluster. Of the types that a cluster has, the plugin can list only ports, so the rest is looked
# up one by one. Neutron takes tags only in a second request, so an object's description says whose it is.

variable "cluster" { type = any }
variable "settings" { type = any }
variable "listing" { type = any }
variable "sought" { type = any }

locals {
  purpose     = try(var.listing.purpose, "")
  base        = "base-infrastructure"
  description = "Kubernetes cluster ${var.cluster.prefix} (${var.cluster.uuid})"
  node_group  = try(var.listing.base["openstack_networking_secgroup_v2.nodes"], null)
}

data "openstack_identity_auth_scope_v3" "own" {
  count = contains(["recovery", "destroy"], local.purpose) ? 1 : 0
  name  = "own"
}

# Each node's description is another, but all have this group.
data "openstack_networking_port_ids_v2" "of_nodes" {
  count              = local.node_group == null ? 0 : 1
  security_group_ids = [local.node_group]
}

data "openstack_networking_port_ids_v2" "of_base" {
  count       = var.listing == null ? 0 : 1
  description = local.description
}

locals {
  port_ids = compact(flatten([data.openstack_networking_port_ids_v2.of_nodes[*].ids, data.openstack_networking_port_ids_v2.of_base[*].ids]))
}

# To `import`, a data source with no instance is unknown. Hence the condition.
data "openstack_networking_port_v2" "unknown" {
  for_each = var.listing == null ? toset([]) : setsubtract(local.port_ids, var.listing.known)
  port_id  = each.key
}

locals {
  ports = [
    for id, port in data.openstack_networking_port_v2.unknown : {
      type    = "openstack_networking_port_v2"
      id      = id
      uuid    = var.cluster.uuid
      unit    = port.description == local.description ? local.base : port.name
      address = "openstack_networking_port_v2.${port.description == local.description ? "${trimprefix(port.name, "${var.cluster.prefix}-")}/0" : "node"}"
      inUse   = port.device_id != ""

      # It reserves the API's address.
      serves = port.name == "${var.cluster.prefix}-api"
    } if contains([local.description, "Node ${port.name} of ${local.description}"], port.description)
  ]

  # What a port that no state has leads to. The id is the port's.
  around_ports = flatten([
    for port in local.ports : [
      for address in [
        "openstack_compute_instance_v2.node", "openstack_networking_floatingip_v2.node/0", "openstack_blockstorage_volume_v3.data/0",
      ] : { type = split(".", address)[0], id = port.id, unit = port.unit, address = address, unconfirmed = true }
    ] if port.unit != local.base
  ])

  # Every cluster has this group, whatever its layout.
  of_other_clusters = [for _ in range(local.purpose == "bootstrap" ? 1 : 0) : { type = "openstack_networking_secgroup_v2", unconfirmed = true }]
}

output "listing" {
  value = {
    ids        = local.port_ids
    objects    = concat(local.ports, local.around_ports, local.of_other_clusters)
    account    = one([for own in data.openstack_identity_auth_scope_v3.own : { attribute = "tenant_id", value = own.project_id }])
    resources  = ["openstack_networking_port_v2.node", "openstack_networking_port_v2.api", "openstack_networking_port_v2.bastion"]
    repeatable = ["terraform_data.disks", "terraform_data.bastion"]

    notFound = [
      "Your query returned no results", "No openstack_networking_", "No Router found", "No Security Group found",
      "query returned no openstack_networking_subnet",
    ]

    # A port names its server only once Nova has found a host for that.
    lagSeconds = 15
  }
}
