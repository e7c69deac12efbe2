locals {
  api_is_public = try(var.settings.apiLoadBalancer.scheme, "") == "internet-facing"
  api_subnets   = local.api_is_public ? local.public_subnets : local.node_subnets
  api_tags      = merge(module.tags.common, { Name = "${local.prefix}-api" })

  # A load balancer's name has at most 32 characters.
  api_name = length(local.prefix) <= 28 ? "${local.prefix}-api" : "${substr(local.prefix, 0, 20)}${substr(sha256(local.prefix), 0, 8)}-api"
}

resource "aws_lb" "api" {
  count              = local.has_load_balancer ? 1 : 0
  name               = local.api_name
  load_balancer_type = "network"
  internal           = !local.api_is_public
  subnets            = values(local.api_subnets)
  security_groups    = [aws_security_group.api[0].id]
  tags               = merge(local.api_tags, { "hullctl:address" = "aws_lb.api/0" })

  # A zone may have no master.
  enable_cross_zone_load_balancing = true

  depends_on = [aws_internet_gateway.cluster]
}

# Each master registers its own address, which outlives its machine.
resource "aws_lb_target_group" "api" {
  count                = local.has_load_balancer ? 1 : 0
  name                 = local.api_name
  vpc_id               = local.vpc_id
  target_type          = "ip"
  protocol             = "TCP"
  port                 = local.api_port
  deregistration_delay = 30
  tags                 = merge(local.api_tags, { "hullctl:address" = "aws_lb_target_group.api/0" })

  # With the client's address kept, a master couldn't reach itself through the load balancer.
  preserve_client_ip = false

  # hullctl's API servers fail /readyz 15 seconds before they stop, which is time for two checks.
  health_check {
    protocol            = local.kubernetes ? "HTTPS" : "TCP"
    path                = local.kubernetes ? "/readyz" : null
    interval            = local.kubernetes ? 5 : 10
    timeout             = local.kubernetes ? 4 : null
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "api" {
  count             = local.has_load_balancer ? 1 : 0
  load_balancer_arn = aws_lb.api[0].arn
  protocol          = "TCP"
  port              = local.api_port
  tags              = merge(local.api_tags, { "hullctl:address" = "aws_lb_listener.api/0" })

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.api[0].arn
  }
}

resource "aws_security_group" "api" {
  count       = local.has_load_balancer ? 1 : 0
  name        = "${local.prefix}-api"
  description = "The API load balancer of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(local.api_tags, { "hullctl:address" = "aws_security_group.api/0" })
}

resource "aws_vpc_security_group_ingress_rule" "api_from_nodes" {
  count                        = local.has_load_balancer ? 1 : 0
  security_group_id            = aws_security_group.api[0].id
  referenced_security_group_id = aws_security_group.nodes.id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.api_from_nodes/0" })
}

# Private nodes come to a public load balancer from their gateway's address.
resource "aws_vpc_security_group_ingress_rule" "api_from_nat" {
  for_each          = { for zone, number in local.nat_zones : zone => number if local.api_is_public }
  security_group_id = aws_security_group.api[0].id
  cidr_ipv4         = "${aws_eip.nat[each.key].public_ip}/32"
  ip_protocol       = "tcp"
  from_port         = local.api_port
  to_port           = local.api_port
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.api_from_nat/${each.key}" })
}

resource "aws_vpc_security_group_egress_rule" "api_to_masters" {
  count                        = local.has_load_balancer ? 1 : 0
  security_group_id            = aws_security_group.api[0].id
  referenced_security_group_id = aws_security_group.masters.id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_egress_rule.api_to_masters/0" })
}

resource "aws_vpc_security_group_ingress_rule" "masters_from_api" {
  count                        = local.has_load_balancer ? 1 : 0
  security_group_id            = aws_security_group.masters.id
  referenced_security_group_id = aws_security_group.api[0].id
  ip_protocol                  = "tcp"
  from_port                    = local.api_port
  to_port                      = local.api_port
  tags                         = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.masters_from_api/0" })
}
