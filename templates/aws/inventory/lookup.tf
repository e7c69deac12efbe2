# Finds one object: by its id, by its tags, or from the ids that its unit's state has.

locals {
  of_type = {
    for type in ["aws_internet_gateway", "aws_key_pair", "aws_lb", "aws_elb", "aws_lb_target_group"] :
    type => { for key, one in var.sought : key => one if one.type == type }
  }

  # For each resource, the KEY of `RESOURCE/KEY` in the addresses that are sought.
  at = {
    for resource in [
      "aws_route.internet", "aws_route.nat", "aws_route_table_association.public", "aws_route_table_association.private",
      "aws_eip_association.node", "aws_eip_association.bastion", "aws_volume_attachment.data", "aws_lb_listener.api",
      "aws_lb_listener.internal_api",
    ] : resource => { for key, one in var.sought : key => basename(one.address) if try(startswith(one.address, "${resource}/"), false) }
  }

  ids = { for key, one in var.sought : key => one.ids }

  tags = { for key, one in var.sought : key => merge(local.own_tag, { "hullctl:address" = one.address }) if one.id == null }
}

data "aws_internet_gateway" "sought" {
  for_each            = local.of_type.aws_internet_gateway
  internet_gateway_id = each.value.id
  tags                = try(local.tags[each.key], null)
}

data "aws_key_pair" "sought" {
  for_each = local.of_type.aws_key_pair
  key_name = var.cluster.prefix

  filter {
    name   = "tag:hullctl:uuid"
    values = [var.cluster.uuid]
  }
}

data "aws_lb" "sought" {
  for_each = local.of_type.aws_lb
  arn      = each.value.id
  tags     = try(local.tags[each.key], null)
}

data "aws_elb" "sought" {
  for_each = local.of_type.aws_elb
  name     = each.value.id
}

data "aws_lb_target_group" "sought" {
  for_each = local.of_type.aws_lb_target_group
  arn      = each.value.id
  tags     = try(local.tags[each.key], null)
}

locals {
  # For each, the ids of what it joins. Null where its unit has no such thing yet, and so can't have this either.
  routes = merge(
    { for key, _ in local.at["aws_route.internet"] : key => try(local.ids[key]["aws_route_table.public/0"], null) },
    { for key, zone in local.at["aws_route.nat"] : key => try(local.ids[key]["aws_route_table.private/${zone}"], null) },
  )
  table_associations = merge(
    {
      for key, zone in local.at["aws_route_table_association.public"] : key => try({
        table  = local.ids[key]["aws_route_table.public/0"]
        subnet = local.ids[key]["aws_subnet.${var.cluster.layout == "with-nat" ? "public" : "nodes"}/${zone}"]
      }, null)
    },
    {
      for key, zone in local.at["aws_route_table_association.private"] : key => try({
        table  = local.ids[key]["aws_route_table.private/${zone}"]
        subnet = local.ids[key]["aws_subnet.nodes/${zone}"]
      }, null)
    },
  )
  address_associations = merge(
    { for key, _ in local.at["aws_eip_association.node"] : key => try(local.ids[key]["aws_eip.node/0"], null) },
    { for key, _ in local.at["aws_eip_association.bastion"] : key => try(local.ids[key]["aws_eip.bastion/0"], null) },
  )
  attachments = {
    for key, _ in local.at["aws_volume_attachment.data"] :
    key => try({ volume = local.ids[key]["aws_ebs_volume.data/0"], instance = local.ids[key]["aws_instance.node"] }, null)
  }
  listeners = merge(
    { for key, _ in local.at["aws_lb_listener.api"] : key => try(local.ids[key]["aws_lb.api/0"], null) },
    { for key, _ in local.at["aws_lb_listener.internal_api"] : key => try(local.ids[key]["aws_lb.internal_api/0"], null) },
  )
}

data "aws_route_table" "sought" {
  for_each       = toset(compact(concat(values(local.routes), [for one in local.table_associations : try(one.table, "")])))
  route_table_id = each.key
}

data "aws_eip" "sought" {
  for_each = { for key, id in local.address_associations : key => id if id != null }
  id       = each.value
}

data "aws_ebs_volumes" "attached" {
  for_each = { for key, one in local.attachments : key => one if one != null }

  filter {
    name   = "volume-id"
    values = [each.value.volume]
  }

  filter {
    name   = "attachment.instance-id"
    values = [each.value.instance]
  }
}

data "aws_lb_listener" "sought" {
  for_each          = { for key, arn in local.listeners : key => arn if arn != null }
  load_balancer_arn = each.value
  port              = 6443
}

locals {
  # Each is its tags, and what else hullctl must know.
  with_tags = merge(
    { for key, one in data.aws_internet_gateway.sought : key => [one.tags, { id = one.id, serves = length(one.attachments) > 0 }] },
    { for key, one in data.aws_key_pair.sought : key => [one.tags, { id = one.key_name, serves = true }] },
    { for key, one in data.aws_lb_target_group.sought : key => [one.tags, { id = one.arn, inUse = length(one.load_balancer_arns) > 0 }] },
    {
      for key, one in merge(data.aws_lb.sought, data.aws_elb.sought) : key => [one.tags, {
        id         = one.id
        serves     = true
        kubernetes = can(one.tags["hullctl:uuid"]) ? null : { kind = "loadBalancer", subnets = one.subnets, groups = one.security_groups }
      }]
    },
  )

  # What `import` takes, or null.
  import_ids = merge(
    {
      for key, table in local.routes :
      key => try(contains(data.aws_route_table.sought[table].routes[*].cidr_block, "0.0.0.0/0") ? "${table}_0.0.0.0/0" : null, null)
    },
    {
      for key, one in local.table_associations :
      key => try(contains(data.aws_route_table.sought[one.table].associations[*].subnet_id, one.subnet) ? "${one.subnet}/${one.table}" : null, null)
    },
    { for key, _ in local.address_associations : key => try(coalesce(data.aws_eip.sought[key].association_id), null) },
    { for key, one in local.attachments : key => try("/dev/sdf:${data.aws_ebs_volumes.attached[key].ids[0]}:${one.instance}", null) },
    { for key, _ in local.listeners : key => try(data.aws_lb_listener.sought[key].arn, null) },
    local.rule_ids,
  )
}

output "found" {
  value = merge(
    { for key, id in local.import_ids : key => id == null ? null : { type = var.sought[key].type, id = id } },
    {
      for key, one in local.with_tags :
      key => merge(one[1], { type = var.sought[key].type }, { for field, tag in local.owner_tags : field => try(one[0][tag], null) })
    },
  )
}
