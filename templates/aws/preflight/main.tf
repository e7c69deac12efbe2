# Whether EC2 can give a group's machines what their class asks for.

variable "settings" { type = any }
variable "machines" { type = any }

locals {
  class = var.machines.instanceClass

  # A machine that is only changed in place no longer needs its image.
  images = toset(var.machines.new ? [local.class.ami] : [])
}

data "aws_ec2_instance_type_offerings" "zones" {
  location_type = "availability-zone"

  filter {
    name   = "instance-type"
    values = [local.class.instanceType]
  }

  lifecycle {
    postcondition {
      condition     = length(self.locations) > 0
      error_message = "${var.settings.region} has no instance type ${local.class.instanceType}. Correct instanceClass.instanceType."
    }

    postcondition {
      condition     = length(self.locations) == 0 || length(setsubtract(var.machines.zones, self.locations)) == 0
      error_message = "${local.class.instanceType} is not offered in ${join(", ", setsubtract(var.machines.zones, self.locations))}, only in ${join(", ", sort(self.locations))}. Change instanceClass.instanceType or the zones."
    }
  }
}

data "aws_ec2_instance_type" "class" {
  for_each      = local.images
  instance_type = data.aws_ec2_instance_type_offerings.zones.instance_types[0]
}

data "aws_ami" "class" {
  for_each           = local.images
  include_deprecated = true

  filter {
    name   = "image-id"
    values = [each.key]
  }

  lifecycle {
    postcondition {
      condition     = self.state == "available"
      error_message = "The image ${each.key} is ${self.state}. Give instanceClass.ami one that is available."
    }
  }
}

locals {
  root_sizes = {
    for id, image in data.aws_ami.class : id => max(0, [
      for disk in image.block_device_mappings : try(tonumber(disk.ebs.volume_size), 0) if disk.device_name == image.root_device_name
    ]...)
  }
}

resource "terraform_data" "fit" {
  for_each = local.images

  lifecycle {
    precondition {
      condition     = contains(data.aws_ec2_instance_type.class[each.key].supported_architectures, data.aws_ami.class[each.key].architecture)
      error_message = "The image ${each.key} is for ${data.aws_ami.class[each.key].architecture}, which ${local.class.instanceType} can't run. Change instanceClass.ami or instanceClass.instanceType."
    }

    precondition {
      condition     = local.class.diskSize >= local.root_sizes[each.key]
      error_message = "The image ${each.key} needs a disk of ${local.root_sizes[each.key]} GiB. Raise instanceClass.diskSize."
    }
  }
}
