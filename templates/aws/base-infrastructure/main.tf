# One module serves every layout: with-nat adds nat.tf, and existing-network has existing.tf in place of network.tf.

variable "cluster" { type = any }
variable "settings" { type = any }

# Given only where hullctl installs Kubernetes: `cloudConfig` is the bastion's user data.
variable "secrets" {
  type      = any
  sensitive = true
  default   = {}
}

module "tags" {
  source  = "../modules/tags"
  cluster = var.cluster
  extra   = var.settings.tags
}

locals {
  prefix      = var.cluster.prefix
  with_nat    = var.cluster.layout == "with-nat"
  own_subnets = var.cluster.layout != "existing-network"
  kubernetes  = try(var.cluster.kubernetes, false)
  api_port    = 6443

  has_key           = can(var.settings.sshPublicKey)
  has_bastion       = can(var.settings.bastion)
  has_load_balancer = can(var.settings.apiLoadBalancer)

  vpc_id = (
    local.own_vpc ? aws_vpc.cluster[0].id :
    local.own_subnets ? var.settings.existingVpcId : data.aws_subnet.existing[var.settings.existingSubnets[0]].vpc_id
  )

  # Each maps a zone to a subnet's ID.
  node_subnets   = local.own_subnets ? { for zone, subnet in aws_subnet.nodes : zone => subnet.id } : local.existing_subnets.existingSubnets
  public_subnets = merge(local.node_subnets, { for zone, subnet in aws_subnet.public : zone => subnet.id }, local.existing_subnets.existingPublicSubnets)
}

resource "aws_key_pair" "cluster" {
  count      = local.has_key ? 1 : 0
  key_name   = local.prefix
  public_key = trimspace(var.settings.sshPublicKey)
  tags       = merge(module.tags.owned, { "hullctl:address" = "aws_key_pair.cluster/0" })
}
