# Each zone has its own gateway, so that losing one zone cuts no other off.

locals {
  nat_zones = { for zone, number in var.cluster.zones : zone => number if local.with_nat }

  public_ranges = { for zone, number in local.nat_zones : zone => cidrsubnet(cidrsubnet(var.settings.cidr, 4, 15), 4, number) }
}

resource "aws_subnet" "public" {
  for_each          = local.nat_zones
  vpc_id            = local.vpc_id
  availability_zone = each.key
  cidr_block        = local.public_ranges[each.key]

  tags = merge(module.tags.owned, {
    "hullctl:address"        = "aws_subnet.public/${each.key}"
    Name                     = "${local.prefix}-public-${each.key}"
    "kubernetes.io/role/elb" = "1"
  })
}

resource "aws_eip" "nat" {
  for_each = local.nat_zones
  domain   = "vpc"
  tags     = merge(module.tags.owned, { Name = "${local.prefix}-nat-${each.key}", "hullctl:address" = "aws_eip.nat/${each.key}" })
}

resource "aws_nat_gateway" "zone" {
  for_each      = local.nat_zones
  subnet_id     = aws_subnet.public[each.key].id
  allocation_id = aws_eip.nat[each.key].id
  tags          = merge(module.tags.owned, { Name = "${local.prefix}-${each.key}", "hullctl:address" = "aws_nat_gateway.zone/${each.key}" })

  depends_on = [aws_internet_gateway.cluster]
}

resource "aws_route_table" "private" {
  for_each = local.nat_zones
  vpc_id   = local.vpc_id
  tags     = merge(module.tags.common, { Name = "${local.prefix}-nodes-${each.key}", "hullctl:address" = "aws_route_table.private/${each.key}" })
}

resource "aws_route" "nat" {
  for_each               = local.nat_zones
  route_table_id         = aws_route_table.private[each.key].id
  destination_cidr_block = "0.0.0.0/0"
  nat_gateway_id         = aws_nat_gateway.zone[each.key].id
}

resource "aws_route_table_association" "private" {
  for_each       = local.nat_zones
  subnet_id      = aws_subnet.nodes[each.key].id
  route_table_id = aws_route_table.private[each.key].id
}
