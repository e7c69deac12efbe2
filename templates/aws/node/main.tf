# The interface, the elastic address and the data volume are resources of their own, so they outlive the instance.

variable "cluster" { type = any }
variable "settings" { type = any }
variable "base" { type = any }
variable "node" { type = any }

variable "secrets" {
  type      = any
  sensitive = true
}

module "tags" {
  source  = "../modules/tags"
  cluster = var.cluster
  unit    = var.node.name
  extra   = merge(var.settings.tags, local.class.tags)
}

locals {
  class      = var.node.instanceClass
  is_master  = var.node.role == "master"
  kubernetes = try(var.cluster.kubernetes, false)

  data_disk_size = try(local.class.dataDiskSize, local.is_master ? 20 : 0)
  kms_key_arn    = try(local.class.kmsKeyArn, null)

  tags = merge(module.tags.owned, {
    Name            = var.node.name
    "hullctl:group" = var.node.group
    "hullctl:role"  = var.node.role
  })
}

resource "aws_network_interface" "node" {
  subnet_id   = var.base.subnet_ids[var.node.zone]
  description = var.node.name
  tags        = merge(local.tags, { "hullctl:address" = "aws_network_interface.node" })

  security_groups = concat(
    [var.base.security_group_id],
    local.is_master ? [var.base.master_security_group_id] : [],
    local.class.additionalSecurityGroups,
  )

  lifecycle {
    # A Pod network that uses no tunnels turns it off.
    ignore_changes = [source_dest_check]
  }
}

resource "aws_instance" "node" {
  ami                  = local.class.ami
  instance_type        = local.class.instanceType
  iam_instance_profile = try(local.class.instanceProfile, null)
  key_name             = try(var.base.key_name, null)
  user_data            = var.secrets.cloudConfig != "" ? var.secrets.cloudConfig : null
  tags                 = merge(local.tags, { "hullctl:address" = "aws_instance.node" })

  primary_network_interface {
    network_interface_id = aws_network_interface.node.id
  }

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = local.class.metadataHopLimit
  }

  root_block_device {
    volume_size = local.class.diskSize
    volume_type = local.class.diskType
    encrypted   = true
    kms_key_id  = local.kms_key_arn
    tags        = local.tags
  }

  lifecycle {
    # The first two matter at first boot only, and a replacement takes the new values. The third is the interface's.
    ignore_changes = [user_data, key_name, source_dest_check]
  }

  # An address that arrived during the first boot would cut its downloads.
  depends_on = [aws_eip_association.node]
}

resource "aws_eip" "node" {
  count  = local.class.elasticIp ? 1 : 0
  domain = "vpc"
  tags   = merge(local.tags, { "hullctl:address" = "aws_eip.node/0" })

  lifecycle {
    precondition {
      condition     = var.cluster.layout != "with-nat"
      error_message = "instanceClass.elasticIp doesn't fit layout with-nat: these nodes are private. Remove it, and use settings.bastion for SSH."
    }
  }
}

resource "aws_eip_association" "node" {
  count                = local.class.elasticIp ? 1 : 0
  allocation_id        = aws_eip.node[0].id
  network_interface_id = aws_network_interface.node.id
}

resource "aws_ebs_volume" "data" {
  count             = local.data_disk_size > 0 ? 1 : 0
  availability_zone = var.node.zone
  size              = local.data_disk_size
  type              = local.class.diskType
  encrypted         = true
  kms_key_id        = local.kms_key_arn
  tags              = merge(local.tags, { Name = "${var.node.name}-data", "hullctl:address" = "aws_ebs_volume.data/0" })
}

resource "aws_volume_attachment" "data" {
  count       = local.data_disk_size > 0 ? 1 : 0
  device_name = "/dev/sdf"
  volume_id   = aws_ebs_volume.data[0].id
  instance_id = aws_instance.node.id

  # A mounted volume won't detach, and forcing it could corrupt etcd. hullctl starts a machine that this leaves off.
  stop_instance_before_detaching = true
}

resource "aws_lb_target_group_attachment" "api" {
  count            = local.is_master && can(var.base.api_target_group_arn) ? 1 : 0
  target_group_arn = var.base.api_target_group_arn
  target_id        = aws_network_interface.node.private_ip
}

resource "aws_lb_target_group_attachment" "internal_api" {
  count            = local.is_master && can(var.base.internal_api_target_group_arn) ? 1 : 0
  target_group_arn = var.base.internal_api_target_group_arn
  target_id        = aws_network_interface.node.private_ip
}
