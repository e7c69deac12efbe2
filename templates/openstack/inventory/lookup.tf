# Finds one object: by its name and description, or from the ids that its unit's state has.

locals {
  # By the name of each resource, such as `secgroup_v2.nodes`.
  at = {
    for resource in [
      "network_v2.cluster", "subnet_v2.nodes", "router_v2.cluster", "router_interface_v2.nodes", "secgroup_v2.nodes",
      "secgroup_v2.masters", "secgroup_v2.bastion", "floatingip_v2.node", "floatingip_v2.bastion", "instance_v2.node",
      "instance_v2.bastion", "volume_v3.data",
    ] : resource => { for key, one in var.sought : key => one if can(regex("^openstack_[a-z]+_${resource}(/0)?$", one.address)) }
  }

  group_names = merge(
    { for key, _ in local.at["secgroup_v2.nodes"] : key => var.cluster.prefix },
    { for key, _ in local.at["secgroup_v2.masters"] : key => "${var.cluster.prefix}-masters" },
    { for key, _ in local.at["secgroup_v2.bastion"] : key => "${var.cluster.prefix}-bastion" },
  )

  # What can't exist before its unit has this other resource. Once that is there, the plugin has no way to find it.
  needs = {
    "openstack_lb_loadbalancer_v2.api/0"       = var.cluster.layout == "standard" ? "openstack_networking_subnet_v2.nodes/0" : ""
    "openstack_lb_listener_v2.api/0"           = "openstack_lb_loadbalancer_v2.api/0"
    "openstack_networking_floatingip_v2.api/0" = "openstack_lb_loadbalancer_v2.api/0"
    "openstack_lb_pool_v2.api/0"               = "openstack_lb_listener_v2.api/0"
    "openstack_lb_monitor_v2.api/0"            = "openstack_lb_pool_v2.api/0"
    "openstack_lb_member_v2.api/0"             = "openstack_networking_port_v2.node"

    "openstack_networking_router_interface_v2.nodes/0" = "openstack_networking_subnet_v2.nodes/0"
  }
  too_early = [
    for key, one in var.sought : key if try(local.needs[one.address] != "" && !can(one.ids[local.needs[one.address]]), false)
  ]
}

data "openstack_networking_network_v2" "sought" {
  for_each    = local.at["network_v2.cluster"]
  name        = var.cluster.prefix
  description = local.description
}

data "openstack_networking_subnet_v2" "sought" {
  for_each    = local.at["subnet_v2.nodes"]
  name        = var.cluster.prefix
  description = local.description
}

data "openstack_networking_router_v2" "sought" {
  for_each    = local.at["router_v2.cluster"]
  name        = var.cluster.prefix
  description = local.description
}

data "openstack_networking_secgroup_v2" "sought" {
  for_each    = local.group_names
  name        = each.value
  description = local.description
}

data "openstack_networking_secgroup_v2" "of_prefix" {
  for_each  = { for key, one in var.sought : key => one if one.address == null }
  name      = "${var.cluster.prefix}-masters"
  tenant_id = data.openstack_identity_auth_scope_v3.seeker[0].project_id
}

# An administrator sees every project's groups.
data "openstack_identity_auth_scope_v3" "seeker" {
  count = anytrue([for one in var.sought : one.address == null]) ? 1 : 0
  name  = "seeker"
}

# A router's interface has the id of its port.
data "openstack_networking_port_ids_v2" "interface" {
  for_each   = { for key, one in local.at["router_interface_v2.nodes"] : key => one if !contains(local.too_early, key) }
  network_id = each.value.ids["openstack_networking_network_v2.cluster/0"]
  device_id  = try(each.value.ids["openstack_networking_router_v2.cluster/0"], var.settings.existingRouterId, "none")
}

locals {
  # The port that a server or a floating address would be on.
  on_ports = merge(local.at["instance_v2.node"], local.at["instance_v2.bastion"], local.at["floatingip_v2.node"], local.at["floatingip_v2.bastion"])
  port_of = {
    for key, one in local.on_ports :
    key => try(coalesce(one.id), one.ids["openstack_networking_port_v2.${one.unit == local.base ? "bastion/0" : "node"}"], null)
  }
}

data "openstack_networking_floatingip_v2" "sought" {
  for_each    = { for key, one in local.on_ports : key => one if one.type == "openstack_networking_floatingip_v2" && local.port_of[key] != null }
  description = each.value.unit == local.base ? local.description : "Node ${each.value.unit} of ${local.description}"
  port_id     = local.port_of[each.key]
}

data "openstack_networking_port_v2" "of_server" {
  for_each = { for key, one in local.on_ports : key => one if one.type == "openstack_compute_instance_v2" && local.port_of[key] != null }
  port_id  = local.port_of[each.key]
}

# It fails on two of one name, so a stray port leads to no volume where the state has one.
data "openstack_blockstorage_volume_v3" "sought" {
  for_each = { for key, one in local.at["volume_v3.data"] : key => one if one.id == null || !can(one.ids[one.address]) }
  name     = "${each.value.unit}-data"
  metadata = { "hullctl:uuid" = var.cluster.uuid }
}

locals {
  # Null for what doesn't exist.
  found_ids = merge(
    { for key in concat(local.too_early, keys(local.on_ports)) : key => null },
    # Neutron refuses a rule that it has, and names its id, which the next run imports.
    { for key, one in var.sought : key => null if one.type == "openstack_networking_secgroup_rule_v2" },
    { for key, one in data.openstack_networking_network_v2.sought : key => one.id },
    { for key, one in data.openstack_networking_subnet_v2.sought : key => one.id },
    { for key, one in data.openstack_networking_router_v2.sought : key => one.id },
    { for key, one in data.openstack_networking_secgroup_v2.sought : key => one.id },
    { for key, one in data.openstack_networking_port_ids_v2.interface : key => try(one.ids[0], null) },
    { for key, one in data.openstack_networking_floatingip_v2.sought : key => one.id },
    { for key, one in data.openstack_networking_port_v2.of_server : key => startswith(one.device_owner, "compute:") ? one.device_id : null },
    { for key, one in data.openstack_blockstorage_volume_v3.sought : key => one.id },
  )
}

output "found" {
  value = merge(
    {
      for key, id in local.found_ids : key => id == null ? null : {
        type      = var.sought[key].type
        id        = id
        uuid      = var.cluster.uuid
        unit      = var.sought[key].unit
        address   = var.sought[key].address
        inUse     = can(data.openstack_networking_floatingip_v2.sought[key])
        holdsData = can(local.at["volume_v3.data"][key])
        serves    = can(data.openstack_networking_port_v2.of_server[key])
      }
    },
    {
      for key, group in data.openstack_networking_secgroup_v2.of_prefix :
      key => { type = var.sought[key].type, id = group.id, uuid = try(regex("^Kubernetes cluster \\S+ \\((.+)\\)$", group.description)[0], null) }
    },
  )
}
