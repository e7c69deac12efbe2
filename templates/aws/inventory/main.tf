# What the cloud has of a cluster. listing.tf and kubernetes.tf list it, and lookup.tf and rules.tf find one object.

variable "cluster" { type = any }
variable "settings" { type = any }
variable "listing" { type = any }
variable "sought" { type = any }

locals {
  purpose = try(var.listing.purpose, "")
  own_tag = { "hullctl:uuid" = var.cluster.uuid }

  # What a set of tags says about its object.
  owner_tags = { uuid = "hullctl:uuid", unit = "hullctl:unit", address = "hullctl:address" }
}

data "aws_caller_identity" "own" {
  count = contains(["recovery", "destroy"], local.purpose) ? 1 : 0
}

output "listing" {
  value = {
    ids     = flatten([values(local.listed), local.tagged[*].id])
    objects = concat(local.described, local.unconfirmed, local.of_other_clusters, local.of_kubernetes)
    account = one([for own in data.aws_caller_identity.own : { attribute = "owner_id", value = own.account_id }])

    # EC2 tags these in the request that creates them.
    resources = [
      "aws_vpc.cluster", "aws_subnet.nodes", "aws_subnet.public", "aws_route_table.public", "aws_route_table.private",
      "aws_nat_gateway.zone", "aws_eip.nat", "aws_eip.bastion", "aws_eip.node", "aws_security_group.nodes",
      "aws_security_group.masters", "aws_security_group.api", "aws_security_group.bastion", "aws_instance.bastion",
      "aws_instance.kubernetes_bastion", "aws_instance.node", "aws_network_interface.node", "aws_ebs_volume.data",
    ]
    repeatable = ["aws_lb_target_group_attachment.api", "aws_lb_target_group_attachment.internal_api"]

    notFound = [
      "no matching EC2", "query returned no results", "Search returned 0 results", "couldn't find resource",
      "LoadBalancerNotFound", "TargetGroupNotFound", "ListenerNotFound",
    ]
    lagSeconds = 10
  }
}
