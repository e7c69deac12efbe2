# What the cluster uses and doesn't own: a VPC for its subnets, or the subnets themselves.

data "aws_internet_gateway" "existing" {
  count = local.borrowed_vpc ? 1 : 0

  filter {
    name   = "attachment.vpc-id"
    values = [var.settings.existingVpcId]
  }
}

locals {
  # For each range, those that hold it, up to the /16 that is a VPC's largest.
  enclosing = {
    for cidr in concat([var.settings.cidr], values(local.node_ranges), values(local.public_ranges)) : cidr => [
      for bits in range(16, split("/", cidr)[1] + 1) : cidrsubnet("${cidrhost(cidr, 0)}/${bits}", 0, 0)
    ]
  }
}

# One request, which settles it unless `cidr` reaches outside the VPC.
data "aws_vpcs" "holding_cidr" {
  count = local.borrowed_vpc ? 1 : 0

  filter {
    name   = "vpc-id"
    values = [var.settings.existingVpcId]
  }

  filter {
    name   = "cidr-block-association.cidr-block"
    values = local.enclosing[var.settings.cidr]
  }
}

# Five requests. A part of `cidr` that no subnet uses may lie outside.
data "aws_vpc" "existing" {
  count = local.borrowed_vpc ? (length(data.aws_vpcs.holding_cidr[0].ids) == 0 ? 1 : 0) : 0
  id    = var.settings.existingVpcId

  lifecycle {
    postcondition {
      condition = alltrue([
        for cidr in concat(values(local.node_ranges), values(local.public_ranges)) :
        length(setintersection(local.enclosing[cidr], self.cidr_block_associations[*].cidr_block)) > 0
      ])
      error_message = "settings.cidr ${var.settings.cidr} is outside ${self.id}, which has ${join(", ", self.cidr_block_associations[*].cidr_block)}. Give it a range of that VPC which no subnet uses."
    }
  }
}

locals {
  subnet_lists = { for key in ["existingSubnets", "existingPublicSubnets"] : key => try(var.settings[key], []) }

  subnets_by_zone = {
    for key, ids in local.subnet_lists : key => { for id in ids : data.aws_subnet.existing[id].availability_zone => id... }
  }
  existing_subnets = {
    for key, found in local.subnets_by_zone : key => { for zone, ids in found : zone => ids[0] if can(var.cluster.zones[zone]) }
  }

  subnet_faults = flatten([
    for key, found in local.subnets_by_zone : [
      for zone in keys(var.cluster.zones) : "settings.${key} has ${length(try(found[zone], []))} subnets in ${zone}."
      if length(found) > 0 && length(try(found[zone], [])) != 1
    ]
  ])
}

data "aws_subnet" "existing" {
  for_each = toset(flatten(values(local.subnet_lists)))
  id       = each.key
}
