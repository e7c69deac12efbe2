variable "cluster" { type = any }
variable "settings" { type = any }

locals {
  # The first sixteenth is for nodes that have no zone.
  subnets = { for zone, number in var.cluster.zones : zone => cidrsubnet(var.settings.cidr, 4, number + 1) }
}

resource "terraform_data" "network" {
  triggers_replace = { cidr = var.settings.cidr }
}

resource "terraform_data" "subnet" {
  for_each         = local.subnets
  triggers_replace = { network = terraform_data.network.id, cidr = each.value }
}

resource "terraform_data" "tags" {
  input = var.settings.tags
}

output "network_id" {
  value = terraform_data.network.id
}

output "default_subnet" {
  value = cidrsubnet(var.settings.cidr, 4, 0)
}

output "subnets" {
  value = local.subnets
}
