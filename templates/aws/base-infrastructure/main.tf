# One module serves both layouts: with-nat adds nat.tf and, if asked, bastion.tf.

variable "cluster" { type = any }
variable "settings" { type = any }

module "tags" {
  source  = "../modules/tags"
  cluster = var.cluster
  extra   = var.settings.tags
}

locals {
  prefix   = var.cluster.prefix
  with_nat = var.cluster.layout == "with-nat"
  api_port = 6443

  has_key           = can(var.settings.sshPublicKey)
  has_bastion       = can(var.settings.bastion)
  has_load_balancer = can(var.settings.apiLoadBalancer)
}

resource "aws_key_pair" "cluster" {
  count      = local.has_key ? 1 : 0
  key_name   = local.prefix
  public_key = trimspace(var.settings.sshPublicKey)
  tags       = module.tags.owned
}
