variable "settings" { type = any }
variable "base" { type = any }
variable "node" { type = any }

locals {
  subnet = try(var.base.subnets[var.node.zone], var.base.default_subnet)
  # Each group counts up from a block that its name picks. Two groups can meet, which harms nothing here.
  block   = var.node.role == "master" ? 0 : 1 + parseint(substr(sha1(var.node.group), 0, 4), 16) % 250
  address = cidrhost(local.subnet, 4 + (local.block * 16 + var.node.index) % 4090)
}

# It outlives the machine, as a network interface does in a cloud.
resource "terraform_data" "address" {
  triggers_replace = { network = var.base.network_id, ip = local.address }
}

resource "terraform_data" "machine" {
  input            = { size = var.node.instanceClass.size }
  triggers_replace = { image = var.node.instanceClass.image, ip = local.address, network = var.base.network_id }
}

resource "terraform_data" "tags" {
  input = merge(var.settings.tags, var.node.instanceClass.tags)
}

output "machine_id" {
  value = terraform_data.machine.id
}

output "internal_ip" {
  value = local.address
}

output "ssh_address" {
  value = local.address
}
