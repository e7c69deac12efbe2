# One request for each type. Only an object that no state has costs more.

locals {
  lists = var.listing == null ? 0 : 1
}

data "aws_vpcs" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_subnets" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_route_tables" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_eips" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_security_groups" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_vpc_security_group_rules" "own" {
  count = local.lists
  tags  = local.own_tag
}

data "aws_network_interfaces" "own" {
  count = local.lists
  tags  = local.own_tag
}

# EC2 goes on listing what is deleted for about an hour. Hence the states, here and below.
data "aws_nat_gateways" "own" {
  count = local.lists
  tags  = local.own_tag

  filter {
    name   = "state"
    values = ["pending", "available"]
  }
}

data "aws_instances" "own" {
  count                = local.lists
  instance_tags        = local.own_tag
  instance_state_names = ["pending", "running", "stopping", "stopped"]
}

data "aws_ebs_volumes" "own" {
  count = local.lists
  tags  = local.own_tag

  # A root volume has none: it is a part of its instance.
  filter {
    name   = "tag-key"
    values = ["hullctl:address"]
  }

  filter {
    name   = "status"
    values = ["creating", "available", "in-use", "error"]
  }
}

# For the types that the plugin can't list. This API is slow to show both creations and deletions.
data "aws_resourcegroupstaggingapi_resources" "own" {
  count = local.lists

  resource_type_filters = [
    "ec2:internet-gateway", "ec2:key-pair", "elasticloadbalancing:loadbalancer", "elasticloadbalancing:targetgroup",
  ]

  tag_filter {
    key    = "hullctl:uuid"
    values = [var.cluster.uuid]
  }
}

locals {
  listed = {
    vpc       = flatten(data.aws_vpcs.own[*].ids)
    subnet    = flatten(data.aws_subnets.own[*].ids)
    table     = flatten(data.aws_route_tables.own[*].ids)
    address   = flatten(data.aws_eips.own[*].allocation_ids)
    group     = flatten(data.aws_security_groups.own[*].ids)
    rule      = try(compact(data.aws_vpc_security_group_rules.own[0].ids), []) # null if there are none
    interface = flatten(data.aws_network_interfaces.own[*].ids)
    nat       = flatten(data.aws_nat_gateways.own[*].ids)
    instance  = flatten(data.aws_instances.own[*].ids)
    volume    = flatten(data.aws_ebs_volumes.own[*].ids)
  }

  known = toset(try(var.listing.known, []))

  # To `import`, a data source with no instance is unknown, so each `for_each` that follows one has a condition.
  unknown = { for kind, ids in local.listed : kind => var.listing == null ? toset([]) : setsubtract(ids, local.known) }

  tagged = [
    for one in flatten(data.aws_resourcegroupstaggingapi_resources.own[*].resource_tag_mapping_list) : {
      internet-gateway = { type = "aws_internet_gateway", id = basename(one.resource_arn) }
      key-pair         = { type = "aws_key_pair", id = var.cluster.prefix }
      loadbalancer     = { type = "aws_lb", id = one.resource_arn }
      targetgroup      = { type = "aws_lb_target_group", id = one.resource_arn }
    }[regex(":([a-z-]+)/", one.resource_arn)[0]]
  ]
  unconfirmed = [for one in distinct(local.tagged) : merge(one, { unconfirmed = true }) if !contains(local.known, one.id)]
}

data "aws_vpc" "unknown" {
  for_each = local.unknown.vpc
  id       = each.key
}

data "aws_subnets" "in_vpc" {
  for_each = local.unknown.vpc

  filter {
    name   = "vpc-id"
    values = [each.key]
  }
}

data "aws_security_groups" "in_vpc" {
  for_each = local.unknown.vpc

  filter {
    name   = "vpc-id"
    values = [each.key]
  }
}

data "aws_subnet" "unknown" {
  for_each = local.unknown.subnet
  id       = each.key
}

data "aws_route_table" "unknown" {
  for_each       = local.unknown.table
  route_table_id = each.key
}

data "aws_eip" "unknown" {
  for_each = local.unknown.address
  id       = each.key
}

data "aws_security_group" "unknown" {
  for_each = local.unknown.group
  id       = each.key
}

data "aws_network_interfaces" "using" {
  for_each = merge({ for id in local.unknown.subnet : id => "subnet-id" }, { for id in local.unknown.group : id => "group-id" })

  filter {
    name   = each.value
    values = [each.key]
  }
}

data "aws_vpc_security_group_rule" "unknown" {
  for_each               = local.unknown.rule
  security_group_rule_id = each.key
}

data "aws_network_interface" "unknown" {
  for_each = local.unknown.interface
  id       = each.key
}

data "aws_nat_gateway" "unknown" {
  for_each = local.unknown.nat
  id       = each.key
}

data "aws_instance" "unknown" {
  for_each    = local.unknown.instance
  instance_id = each.key
}

data "aws_ebs_volume" "unknown" {
  for_each = local.unknown.volume

  filter {
    name   = "volume-id"
    values = [each.key]
  }
}

# Every cluster has security groups, whatever its layout.
data "aws_security_groups" "of_prefix" {
  count = local.purpose == "bootstrap" ? 1 : 0
  tags  = { "hullctl:cluster" = var.cluster.prefix }
}

data "aws_security_group" "of_prefix" {
  for_each = toset(local.purpose == "bootstrap" ? data.aws_security_groups.of_prefix[0].ids : [])
  id       = each.key
}

locals {
  is_used = { for id, interfaces in data.aws_network_interfaces.using : id => length(interfaces.ids) > 0 }

  # Every VPC has one security group of its own.
  holds_something = {
    for id in local.unknown.vpc : id => length(data.aws_subnets.in_vpc[id].ids) > 0 || length(data.aws_security_groups.in_vpc[id].ids) > 1
  }

  # Each is an id, its tags, and what else hullctl must know.
  details = concat(
    [for id, one in data.aws_vpc.unknown : [id, one.tags, { type = "aws_vpc", inUse = local.holds_something[id] }]],
    [for id, one in data.aws_subnet.unknown : [id, one.tags, { type = "aws_subnet", inUse = local.is_used[id] }]],
    [for id, one in data.aws_route_table.unknown : [id, one.tags, { type = "aws_route_table", inUse = length(one.associations) > 0 }]],
    [for id, one in data.aws_eip.unknown : [id, one.tags, { type = "aws_eip", inUse = length(compact([one.association_id])) > 0 }]],
    # The plugin takes a new group's rule that lets everything out away in a second request.
    [for id, one in data.aws_security_group.unknown : [id, one.tags, { type = "aws_security_group", inUse = local.is_used[id], remake = true }]],
    [for id, one in data.aws_vpc_security_group_rule.unknown : [id, one.tags, { type = "aws_vpc_security_group_${one.is_egress ? "egress" : "ingress"}_rule", serves = true }]],
    [for id, one in data.aws_network_interface.unknown : [id, one.tags, { type = "aws_network_interface", inUse = length(one.attachment) > 0 }]],
    [for id, one in data.aws_nat_gateway.unknown : [id, one.tags, { type = "aws_nat_gateway", serves = true }]],
    # EC2 makes no twin of an instance, so a second one is a copy that somebody has made with its tags.
    [for id, one in data.aws_instance.unknown : [id, one.tags, { type = "aws_instance", inUse = true }]],
    [for id, one in data.aws_ebs_volume.unknown : [id, one.tags, { type = "aws_ebs_volume", holdsData = true }]],
  )
  described = [for one in local.details : merge(one[2], { id = one[0] }, { for field, tag in local.owner_tags : field => try(one[1][tag], null) })]

  of_other_clusters = [
    for id, one in data.aws_security_group.of_prefix : { type = "aws_security_group", id = id, uuid = try(one.tags["hullctl:uuid"], null) }
  ]
}
