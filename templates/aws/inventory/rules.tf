# A firewall rule gets its tags in a second request, so it is found by what it allows. EC2 has no two that are alike.

locals {
  # Each of the base's rules as its groups, of which the first that exists counts, what it opens, and to whom.
  # KEY is that of its address.
  rule_kinds = {
    "ingress_rule.between_nodes"    = [["nodes"], "-1", "nodes"]
    "egress_rule.nodes"             = [["nodes"], "-1", "0.0.0.0/0"]
    "egress_rule.bastion"           = [["bastion/0"], "-1", "0.0.0.0/0"]
    "ingress_rule.ssh"              = [["bastion/0", "nodes"], "tcp 22-22", "KEY"]
    "ingress_rule.ssh_from_bastion" = [["nodes"], "tcp 22-22", "bastion/0"]
    "ingress_rule.api"              = [["api/0", "masters"], "tcp 6443-6443", "KEY"]
    "ingress_rule.api_from_nodes"   = [["api/0"], "tcp 6443-6443", "nodes"]
    "ingress_rule.api_from_nat"     = [["api/0"], "tcp 6443-6443", "NAT"]
    "egress_rule.api_to_masters"    = [["api/0"], "tcp 6443-6443", "masters"]
    "ingress_rule.masters_from_api" = [["masters"], "tcp 6443-6443", "api/0"]
  }

  rule_addresses = {
    for key, one in var.sought : key => regex("^aws_vpc_security_group_(?P<name>[^/]+)/?(?P<key>.*)$", one.address)
    if try(startswith(one.address, "aws_vpc_security_group_"), false)
  }

  # The key of an extra rule is its group, protocol, ports and range.
  rules = {
    for key, address in local.rule_addresses : key => merge(address, {
      kind = try(local.rule_kinds[address.name], [[split(" ", address.key)[0]], regex("^\\S+ (.+) ", address.key)[0], split(" ", address.key)[3]])
    }) if can(local.rule_kinds[address.name]) || address.name == "ingress_rule.extra"
  }

  groups      = merge([for key, _ in local.rules : { for address, id in local.ids[key] : trimprefix(address, "aws_security_group.") => id if startswith(address, "aws_security_group.") }]...)
  known_rules = flatten([for key, _ in local.rules : values(local.ids[key])])
}

data "aws_eip" "of_nat" {
  for_each = { for key, rule in local.rules : key => local.ids[key]["aws_eip.nat/${rule.key}"] if rule.kind[2] == "NAT" && can(local.ids[key]["aws_eip.nat/${rule.key}"]) }
  id       = each.value
}

data "aws_vpc_security_group_rules" "in_groups" {
  count = min(1, length(local.groups))

  filter {
    name   = "group-id"
    values = values(local.groups)
  }
}

data "aws_vpc_security_group_rule" "sought" {
  for_each               = length(local.groups) == 0 ? toset([]) : setsubtract(try(compact(data.aws_vpc_security_group_rules.in_groups[0].ids), []), local.known_rules)
  security_group_rule_id = each.key
}

locals {
  rules_in_cloud = {
    for id, rule in data.aws_vpc_security_group_rule.sought : join(" ", [
      rule.security_group_id,
      rule.is_egress ? "egress" : "ingress",
      rule.ip_protocol == "-1" ? "-1" : try("${rule.ip_protocol} ${rule.from_port}-${rule.to_port}", ""),
      try(basename(rule.referenced_security_group_id), coalesce(rule.cidr_ipv4, "elsewhere")),
    ]) => id...
  }

  rule_ids = {
    for key, rule in local.rules : key => try(local.rules_in_cloud[join(" ", [
      [for name in rule.kind[0] : local.groups[name] if can(local.groups[name])][0],
      split("_", rule.name)[0],
      rule.kind[1],
      try(local.groups[rule.kind[2]], "${data.aws_eip.of_nat[key].public_ip}/32", replace(rule.kind[2], "KEY", rule.key)),
    ])][0], null)
  }
}
