# What Kubernetes' controllers have made for a cluster of this name. Nodes have their tag too, but also a uuid.

locals {
  kubernetes_tag = "kubernetes.io/cluster/${var.cluster.prefix}"

  kubernetes_lists = {
    for name, key in { all = local.kubernetes_tag, hullctl = "hullctl:uuid" } : name => key if local.purpose == "destroy"
  }
}

data "aws_resourcegroupstaggingapi_resources" "kubernetes" {
  count = local.purpose == "destroy" ? 1 : 0

  tag_filter {
    key    = local.kubernetes_tag
    values = ["owned"]
  }
}

data "aws_security_groups" "kubernetes" {
  for_each = local.kubernetes_lists
  tags     = { (local.kubernetes_tag) = "owned" }

  filter {
    name   = "tag-key"
    values = [each.value]
  }
}

data "aws_ebs_volumes" "kubernetes" {
  for_each = local.kubernetes_lists
  tags     = { (local.kubernetes_tag) = "owned" }

  filter {
    name   = "tag-key"
    values = [each.value]
  }
}

data "aws_security_group" "kubernetes" {
  for_each = local.purpose != "destroy" ? toset([]) : setsubtract(data.aws_security_groups.kubernetes["all"].ids, data.aws_security_groups.kubernetes["hullctl"].ids)
  id       = each.key
}

locals {
  kubernetes_arns    = flatten(data.aws_resourcegroupstaggingapi_resources.kubernetes[*].resource_tag_mapping_list[*].resource_arn)
  kubernetes_volumes = try(setsubtract(data.aws_ebs_volumes.kubernetes["all"].ids, data.aws_ebs_volumes.kubernetes["hullctl"].ids), [])

  of_kubernetes = concat(
    [for arn in local.kubernetes_arns : { type = "aws_lb", id = arn, unconfirmed = true } if can(regex(":loadbalancer/.+/", arn))],
    [for arn in local.kubernetes_arns : { type = "aws_elb", id = basename(arn), unconfirmed = true } if can(regex(":loadbalancer/[^/]+$", arn))],
    [for id, one in data.aws_security_group.kubernetes : { type = "aws_security_group", id = id, kubernetes = { kind = "securityGroup", network = one.vpc_id } }],
    [for id in local.kubernetes_volumes : { type = "aws_ebs_volume", id = id, kubernetes = { kind = "volume" } }],
  )
}
