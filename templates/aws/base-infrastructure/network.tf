locals {
  own_vpc    = !can(var.settings.existingVpcId)
  vpc_id     = local.own_vpc ? aws_vpc.cluster[0].id : var.settings.existingVpcId
  gateway_id = local.own_vpc ? aws_internet_gateway.cluster[0].id : data.aws_internet_gateway.existing[0].id

  public_subnets = local.with_nat ? aws_subnet.public : aws_subnet.nodes
}

resource "aws_vpc" "cluster" {
  count                = local.own_vpc ? 1 : 0
  cidr_block           = var.settings.cidr
  enable_dns_hostnames = true
  tags                 = merge(module.tags.owned, { Name = local.prefix })
}

resource "aws_internet_gateway" "cluster" {
  count  = local.own_vpc ? 1 : 0
  vpc_id = local.vpc_id
  tags   = merge(module.tags.owned, { Name = local.prefix })
}

data "aws_internet_gateway" "existing" {
  count = local.own_vpc ? 0 : 1

  filter {
    name   = "attachment.vpc-id"
    values = [var.settings.existingVpcId]
  }
}

resource "aws_subnet" "nodes" {
  for_each                = var.cluster.zones
  vpc_id                  = local.vpc_id
  availability_zone       = each.key
  cidr_block              = cidrsubnet(var.settings.cidr, 4, each.value)
  map_public_ip_on_launch = !local.with_nat

  tags = merge(module.tags.owned, {
    Name = "${local.prefix}-nodes-${each.key}"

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
  vpc_id = local.vpc_id
  tags   = merge(module.tags.common, { Name = "${local.prefix}-public" })
}

# Routes and firewall rules are resources of their own, so that those added by others (peering, Kubernetes) stay.
resource "aws_route" "internet" {
  route_table_id         = aws_route_table.public.id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = local.gateway_id
}

resource "aws_route_table_association" "public" {
  for_each       = var.cluster.zones
  subnet_id      = local.public_subnets[each.key].id
  route_table_id = aws_route_table.public.id
}
