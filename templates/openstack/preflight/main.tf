# Whether the cloud can give a group's machines what their class asks for.

variable "settings" { type = any }
variable "machines" { type = any }

locals {
  class = var.machines.instanceClass

  # An administrator may write ZONE:HOST.
  zones = compact([for zone in var.machines.zones : split(":", zone)[0] if zone != null])

  # A machine that is only changed in place no longer needs its image.
  image_is_id = can(regex("^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$", local.class.image))
  checks_name = var.machines.new && !local.image_is_id
  checks_id   = var.machines.new && local.image_is_id && !try(local.class.hiddenImage, false)
}

data "openstack_compute_availability_zones_v2" "all" {
  count = var.machines.new && length(local.zones) > 0 ? 1 : 0

  lifecycle {
    postcondition {
      condition     = length(setsubtract(local.zones, self.names)) == 0
      error_message = "The cloud has no zone ${join(", ", setsubtract(local.zones, self.names))}. Take zones from these: ${join(", ", self.names)}."
    }
  }
}

data "openstack_compute_flavor_v2" "class" {
  for_each = toset([local.class.flavor])
  name     = each.key
}

# The plugin can't ask for an image by its ID, and Glance lists other projects' community images only on request.
data "openstack_images_image_ids_v2" "listed" {
  for_each      = toset(local.checks_id ? ["usual", "community"] : [])
  visibility    = each.key == "community" ? "community" : null
  member_status = "all"
}

data "openstack_images_image_ids_v2" "named" {
  count = local.checks_name ? 1 : 0
  name  = local.class.image

  lifecycle {
    postcondition {
      condition     = length(self.ids) > 0
      error_message = "A new machine is needed, and no active image is named \"${local.class.image}\". Give instanceClass.image a current name or an ID."
    }
  }
}

data "openstack_images_image_v2" "named" {
  count       = length(data.openstack_images_image_ids_v2.named)
  name        = local.class.image
  most_recent = true
}

locals {
  listed_ids = [for id in flatten(values(data.openstack_images_image_ids_v2.listed)[*].ids) : replace(id, "-", "")]
  flavor     = data.openstack_compute_flavor_v2.class[local.class.flavor]
  disk_size  = try(local.class.diskSize, local.flavor.disk)
  least_disk = max(1, data.openstack_images_image_v2.named[*].min_disk_gb...)
  least_ram  = max(0, data.openstack_images_image_v2.named[*].min_ram_mb...)
}

resource "terraform_data" "fit" {
  count = var.machines.new ? 1 : 0

  lifecycle {
    precondition {
      condition     = !local.checks_id || contains(local.listed_ids, replace(local.class.image, "-", ""))
      error_message = "A new machine is needed, and the cloud lists no active image with the ID ${local.class.image}. Correct instanceClass.image, or set instanceClass.hiddenImage if the cloud hides it."
    }

    precondition {
      condition     = local.disk_size >= local.least_disk
      error_message = "The image ${local.class.image} needs a disk of at least ${local.least_disk} GiB, and would get ${local.disk_size}. Give a larger instanceClass.diskSize, or change instanceClass.flavor."
    }

    precondition {
      condition     = local.flavor.ram >= local.least_ram
      error_message = "The image ${local.class.image} needs ${local.least_ram} MiB of memory, and ${local.class.flavor} has ${local.flavor.ram}. Change instanceClass.flavor."
    }
  }
}
