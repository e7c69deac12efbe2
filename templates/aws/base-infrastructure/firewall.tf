# Kubernetes' cloud controller wants exactly one of an instance's groups to carry the cluster's tag: this one.
resource "aws_security_group" "nodes" {
  name        = "${local.prefix}-nodes"
  description = "Every node of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(module.tags.owned, { Name = "${local.prefix}-nodes" })
}

resource "aws_security_group" "masters" {
  name        = "${local.prefix}-masters"
  description = "The masters of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(module.tags.common, { Name = "${local.prefix}-masters" })
}

resource "aws_vpc_security_group_ingress_rule" "between_nodes" {
  security_group_id            = aws_security_group.nodes.id
  referenced_security_group_id = aws_security_group.nodes.id
  ip_protocol                  = "-1"
  tags                         = module.tags.common
}

resource "aws_vpc_security_group_egress_rule" "nodes" {
  security_group_id = aws_security_group.nodes.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
  tags              = module.tags.common
}

resource "aws_vpc_security_group_ingress_rule" "ssh" {
  for_each          = toset(var.settings.sshAllowList)
  security_group_id = local.has_bastion ? aws_security_group.bastion[0].id : aws_security_group.nodes.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = 22
  to_port           = 22
  tags              = module.tags.common
}

resource "aws_vpc_security_group_ingress_rule" "api" {
  for_each          = toset(var.settings.apiAllowList)
  security_group_id = local.has_load_balancer ? aws_security_group.api[0].id : aws_security_group.masters.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = local.api_port
  to_port           = local.api_port
  tags              = module.tags.common
}
