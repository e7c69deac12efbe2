locals {
  # The oldest zone, so that adding one doesn't move the bastion.
  bastion_zone = one([for zone, number in var.cluster.zones : zone if number == min(values(var.cluster.zones)...)])
  bastion_tags = merge(module.tags.common, { Name = "${local.prefix}-bastion" })
  bastion_id   = one(local.kubernetes ? aws_instance.kubernetes_bastion[*].id : aws_instance.bastion[*].id)
}

resource "aws_security_group" "bastion" {
  count       = local.has_bastion ? 1 : 0
  name        = "${local.prefix}-bastion"
  description = "The bastion of ${local.prefix}"
  vpc_id      = local.vpc_id
  tags        = merge(local.bastion_tags, { "hullctl:address" = "aws_security_group.bastion/0" })
}

resource "aws_vpc_security_group_egress_rule" "bastion" {
  count             = local.has_bastion ? 1 : 0
  security_group_id = aws_security_group.bastion[0].id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "-1"
  tags              = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_egress_rule.bastion/0" })
}

resource "aws_vpc_security_group_ingress_rule" "ssh_from_bastion" {
  count                        = local.has_bastion ? 1 : 0
  security_group_id            = aws_security_group.nodes.id
  referenced_security_group_id = aws_security_group.bastion[0].id
  ip_protocol                  = "tcp"
  from_port                    = 22
  to_port                      = 22
  tags                         = merge(module.tags.common, { "hullctl:address" = "aws_vpc_security_group_ingress_rule.ssh_from_bastion/0" })
}

resource "aws_instance" "bastion" {
  count                  = local.has_bastion && !local.kubernetes ? 1 : 0
  ami                    = var.settings.bastion.ami
  instance_type          = var.settings.bastion.instanceType
  subnet_id              = local.public_subnets[local.bastion_zone]
  vpc_security_group_ids = [aws_security_group.bastion[0].id]
  key_name               = aws_key_pair.cluster[0].key_name
  tags                   = merge(local.bastion_tags, { "hullctl:address" = "aws_instance.bastion/0" })

  # A new key makes a new bastion, which shuts the old key out.
  user_data                   = "#cloud-config\n# key: ${sha256(trimspace(var.settings.sshPublicKey))}\n{}\n"
  user_data_replace_on_change = true

  metadata_options {
    http_endpoint = "enabled"
    http_tokens   = "required"
  }

  root_block_device {
    encrypted   = true
    volume_size = var.settings.bastion.diskSize
    volume_type = "gp3"
    tags        = local.bastion_tags
  }

  lifecycle {
    precondition {
      condition     = local.has_key
      error_message = "settings.bastion needs settings.sshPublicKey, or nobody could log in to it. Only a cluster with kubernetes.version does without."
    }
  }
}

# A new key of the operator's makes a new bastion here too.
resource "terraform_data" "bastion_key" {
  count            = local.has_bastion && local.kubernetes ? 1 : 0
  triggers_replace = trimspace(try(var.settings.sshPublicKey, ""))
}

# The same machine with hullctl's user data, a change of which must not replace it. `ignore_changes` takes no condition.
resource "aws_instance" "kubernetes_bastion" {
  count                  = local.has_bastion && local.kubernetes ? 1 : 0
  ami                    = var.settings.bastion.ami
  instance_type          = var.settings.bastion.instanceType
  subnet_id              = local.public_subnets[local.bastion_zone]
  vpc_security_group_ids = [aws_security_group.bastion[0].id]
  key_name               = one(aws_key_pair.cluster[*].key_name)
  user_data              = var.secrets.cloudConfig
  tags                   = merge(local.bastion_tags, { "hullctl:address" = "aws_instance.kubernetes_bastion/0" })

  metadata_options {
    http_endpoint = "enabled"
    http_tokens   = "required"
  }

  root_block_device {
    encrypted   = true
    volume_size = var.settings.bastion.diskSize
    volume_type = "gp3"
    tags        = local.bastion_tags
  }

  lifecycle {
    ignore_changes       = [user_data]
    replace_triggered_by = [terraform_data.bastion_key[count.index]]
  }
}

resource "aws_eip" "bastion" {
  count  = local.has_bastion ? 1 : 0
  domain = "vpc"
  tags   = merge(local.bastion_tags, { "hullctl:address" = "aws_eip.bastion/0" })
}

resource "aws_eip_association" "bastion" {
  count         = local.has_bastion ? 1 : 0
  allocation_id = aws_eip.bastion[0].id
  instance_id   = local.bastion_id

  depends_on = [aws_internet_gateway.cluster]
}
