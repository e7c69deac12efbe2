# Kubernetes' cloud controller wants exactly one of an instance's groups to carry the cluster's tag: this one.
resource "aws_security_group" "nodes" {
  name        = "${local.prefix}-nodes"
  description = "Every node of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(module.tags.owned, { Name = "${local.prefix}-nodes", "hullctl:address" = "aws_security_group.nodes" })
}

resource "aws_security_group" "masters" {
  name        = "${local.prefix}-masters"
  description = "The masters of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(module.tags.common, { Name = "${local.prefix}-masters", "hullctl:address" = "aws_security_group.masters" })
}

resource "aws_vpc_security_group_ingress_rule" "between_nodes" {
  security_group_id            = aws_security_group.nodes.id
  referenced_security_group_id = aws_security_group.nodes.id
  ip_protocol                  = "-1"
  tags                         = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.between_nodes" })
}

resource "aws_vpc_security_group_egress_rule" "nodes" {
  security_group_id = aws_security_group.nodes.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_egress_rule.nodes" })
}

resource "aws_vpc_security_group_ingress_rule" "ssh" {
  for_each          = toset(var.settings.sshAllowList)
  security_group_id = local.has_bastion ? aws_security_group.bastion[0].id : aws_security_group.nodes.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = 22
  to_port           = 22
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.ssh/${each.key}" })
}

resource "aws_vpc_security_group_ingress_rule" "api" {
  for_each          = toset(var.settings.apiAllowList)
  security_group_id = local.has_load_balancer ? aws_security_group.api[0].id : aws_security_group.masters.id
  cidr_ipv4         = each.key
  ip_protocol       = "tcp"
  from_port         = local.api_port
  to_port           = local.api_port
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.api/${each.key}" })
}

locals {
  extra_rules = distinct(flatten([
    for rule in try(var.settings.firewallRules, []) : [
      for cidr in rule.from :
      { to = rule.to, protocol = rule.protocol, first = rule.port, last = try(rule.endPort, rule.port), cidr = cidr }
    ]
  ]))

  # What the allow lists open on the same groups. EC2 refuses a rule that it has.
  listed_rules = concat(
    [for cidr in var.settings.sshAllowList : "nodes tcp 22-22 ${cidr}" if !local.has_bastion],
    [for cidr in var.settings.apiAllowList : "masters tcp ${local.api_port}-${local.api_port} ${cidr}" if !local.has_load_balancer],
  )
}

# Keyed by what they open, so that reordering the list changes nothing.
resource "aws_vpc_security_group_ingress_rule" "extra" {
  for_each          = { for rule in local.extra_rules : "${rule.to} ${rule.protocol} ${rule.first}-${rule.last} ${rule.cidr}" => rule }
  security_group_id = each.value.to == "masters" ? aws_security_group.masters.id : aws_security_group.nodes.id
  cidr_ipv4         = each.value.cidr
  ip_protocol       = each.value.protocol
  from_port         = each.value.first
  to_port           = each.value.last
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.extra/${each.key}" })

  lifecycle {
    precondition {
      condition     = each.value.first <= each.value.last
      error_message = "settings.firewallRules has endPort ${each.value.last} below port ${each.value.first}. Swap them."
    }

    precondition {
      condition     = !contains(local.listed_rules, each.key)
      error_message = "settings.firewallRules opens port ${each.value.first} to ${each.value.cidr}, as an allow list does. Remove one of the two."
    }
  }
}
