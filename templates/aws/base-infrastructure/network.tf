locals {
  own_vpc      = local.own_subnets && !can(var.settings.existingVpcId)
  borrowed_vpc = local.own_subnets && can(var.settings.existingVpcId)
  subnet_zones = { for zone, number in var.cluster.zones : zone => number if local.own_subnets }

  node_ranges = { for zone, number in local.subnet_zones : zone => cidrsubnet(var.settings.cidr, 4, number) }
}

resource "aws_vpc" "cluster" {
  count                = local.own_vpc ? 1 : 0
  cidr_block           = var.settings.cidr
  enable_dns_hostnames = true
  tags                 = merge(module.tags.owned, { Name = local.prefix, "hullctl:address" = "aws_vpc.cluster/0" })
}

resource "aws_internet_gateway" "cluster" {
  count  = local.own_vpc ? 1 : 0
  vpc_id = local.vpc_id
  tags   = merge(module.tags.owned, { Name = local.prefix, "hullctl:address" = "aws_internet_gateway.cluster/0" })
}

resource "aws_subnet" "nodes" {
  for_each                = local.subnet_zones
  vpc_id                  = local.vpc_id
  availability_zone       = each.key
  cidr_block              = local.node_ranges[each.key]
  map_public_ip_on_launch = !local.with_nat

  tags = merge(module.tags.owned, {
    "hullctl:address" = "aws_subnet.nodes/${each.key}"
    Name              = "${local.prefix}-nodes-${each.key}"

    "kubernetes.io/role/${local.with_nat ? "internal-elb" : "elb"}" = "1"
  })

  lifecycle {
    precondition {
      condition     = each.value < 15
      error_message = "settings.cidr has room for 15 zones over the cluster's life, and ${each.key} would be one more."
    }
  }
}

resource "aws_route_table" "public" {
  count  = local.own_subnets ? 1 : 0
  vpc_id = local.vpc_id
  tags   = merge(module.tags.common, { Name = "${local.prefix}-public", "hullctl:address" = "aws_route_table.public/0" })
}

# Routes and firewall rules are resources of their own, so that those added by others (peering, Kubernetes) stay.
resource "aws_route" "internet" {
  count                  = local.own_subnets ? 1 : 0
  route_table_id         = aws_route_table.public[0].id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = local.own_vpc ? aws_internet_gateway.cluster[0].id : data.aws_internet_gateway.existing[0].id
}

resource "aws_route_table_association" "public" {
  for_each       = local.subnet_zones
  subnet_id      = local.public_subnets[each.key]
  route_table_id = aws_route_table.public[0].id
}
