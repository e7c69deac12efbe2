# A node comes to a public load balancer from a public address, which the firewall knows only in layout with-nat.
# Elsewhere the nodes get a load balancer of their own. It shares the first one's security group, which admits them.

locals {
  has_internal_api  = local.kubernetes && local.api_is_public && !local.with_nat
  internal_api_name = "${trimsuffix(local.api_name, "-api")}-int"
  internal_api_tags = merge(module.tags.common, { Name = "${local.prefix}-internal-api" })
}

resource "aws_lb" "internal_api" {
  count              = local.has_internal_api ? 1 : 0
  name               = local.internal_api_name
  load_balancer_type = "network"
  internal           = true
  subnets            = values(local.node_subnets)
  security_groups    = [aws_security_group.api[0].id]
  tags               = merge(local.internal_api_tags, { "hullctl:address" = "aws_lb.internal_api/0" })

  enable_cross_zone_load_balancing = true
}

# A target group serves one load balancer only. This one is set as aws_lb_target_group.api is.
resource "aws_lb_target_group" "internal_api" {
  count                = local.has_internal_api ? 1 : 0
  name                 = local.internal_api_name
  vpc_id               = local.vpc_id
  target_type          = "ip"
  protocol             = "TCP"
  port                 = local.api_port
  deregistration_delay = 30
  preserve_client_ip   = false
  tags                 = merge(local.internal_api_tags, { "hullctl:address" = "aws_lb_target_group.internal_api/0" })

  health_check {
    protocol            = "HTTPS"
    path                = "/readyz"
    interval            = 5
    timeout             = 4
    healthy_threshold   = 2
    unhealthy_threshold = 2
  }
}

resource "aws_lb_listener" "internal_api" {
  count             = local.has_internal_api ? 1 : 0
  load_balancer_arn = aws_lb.internal_api[0].arn
  protocol          = "TCP"
  port              = local.api_port
  tags              = merge(local.internal_api_tags, { "hullctl:address" = "aws_lb_listener.internal_api/0" })

  default_action {
    type             = "forward"
    target_group_arn = aws_lb_target_group.internal_api[0].arn
  }
}
