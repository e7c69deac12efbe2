variable "settings" { type = any }
variable "base" { type = any }
variable "node" { type = any }
variable "secrets" { sensitive = true }

provider "aws" {
  region = var.settings.region
}

resource "aws_instance" "node" {
  ami                    = var.node.instanceClass.ami
  instance_type          = var.node.instanceClass.instanceType
  subnet_id              = var.base.subnet_id
  vpc_security_group_ids = [var.base.security_group_id]
  user_data              = var.secrets.cloudConfig
  tags                   = { Name = var.node.name }

  lifecycle {
    ignore_changes = [user_data] # it matters at first boot only
  }
}

output "internal_ip" { value = aws_instance.node.private_ip }
output "ssh_address" { value = aws_instance.node.public_ip }
