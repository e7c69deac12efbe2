# The port, the floating address and the data volume are resources of their own, so they outlive the server.

variable "cluster" { type = any }
variable "settings" { type = any }
variable "base" { type = any }
variable "node" { type = any }

variable "secrets" {
  type      = any
  sensitive = true
}

locals {
  class       = var.node.instanceClass
  is_master   = var.node.role == "master"
  kubernetes  = try(var.cluster.kubernetes, false)
  description = "Node ${var.node.name} of Kubernetes cluster ${var.cluster.prefix} (${var.cluster.uuid})"

  image_is_id = can(regex("^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$", local.class.image))
  image_id    = local.image_is_id ? local.class.image : try(data.openstack_images_image_ids_v2.node[0].ids[0], "missing")

  root_size       = try(local.class.diskSize, null)
  volume_type     = try(local.class.diskType, null)
  data_volume_id  = one(openstack_blockstorage_volume_v3.data[*].id)
  server_group_id = local.is_master ? try(var.base.master_server_group_id, null) : null

  metadata = merge(var.settings.tags, local.class.tags, {
    "hullctl:cluster" = var.cluster.prefix
    "hullctl:uuid"    = var.cluster.uuid
    "hullctl:unit"    = var.node.name
    "hullctl:group"   = var.node.group
    "hullctl:role"    = var.node.role
  })
}

# A list, which may be empty: clouds rename and retire images, and a server that exists no longer needs its own.
data "openstack_images_image_ids_v2" "node" {
  count = local.image_is_id ? 0 : 1
  name  = local.class.image
  sort  = "created_at:desc"
}

resource "openstack_networking_port_v2" "node" {
  name           = var.node.name
  description    = local.description
  network_id     = var.base.network_id
  admin_state_up = true

  security_group_ids = concat(
    [var.base.security_group_id],
    local.is_master ? [var.base.master_security_group_id] : [],
    local.class.additionalSecurityGroups,
  )

  fixed_ip {
    subnet_id = var.base.subnet_id
  }

  dynamic "allowed_address_pairs" {
    for_each = compact([try(var.settings.podCidr, ""), local.is_master ? try(var.base.api_virtual_address, "") : ""])

    content {
      ip_address = allowed_address_pairs.value
    }
  }
}

resource "openstack_networking_floatingip_v2" "node" {
  count       = local.class.floatingIp ? 1 : 0
  description = local.description
  pool        = try(var.settings.floatingPool, "")
  port_id     = openstack_networking_port_v2.node.id

  lifecycle {
    precondition {
      condition     = can(var.settings.floatingPool)
      error_message = "instanceClass.floatingIp needs settings.floatingPool: give the name of the external network."
    }
  }
}

resource "openstack_lb_member_v2" "api" {
  count         = local.is_master && can(var.base.api_pool_id) ? 1 : 0
  name          = var.node.name
  pool_id       = var.base.api_pool_id
  subnet_id     = var.base.subnet_id
  address       = local.internal_ip
  protocol_port = 6443
}

# Asked for a zone that it doesn't have, Cinder may take another, and each plan would then replace the volume.
data "openstack_blockstorage_availability_zones_v3" "data" {
  count = can(local.class.dataDiskSize) && var.settings.zonalVolumes && var.node.zone != null ? 1 : 0
}

resource "openstack_blockstorage_volume_v3" "data" {
  count                = can(local.class.dataDiskSize) ? 1 : 0
  name                 = "${var.node.name}-data"
  description          = local.description
  size                 = local.class.dataDiskSize
  volume_type          = local.volume_type
  availability_zone    = one([for cinder in data.openstack_blockstorage_availability_zones_v3.data : var.node.zone if contains(cinder.names, var.node.zone)])
  enable_online_resize = true
  metadata             = merge(local.metadata, { "hullctl:address" = "openstack_blockstorage_volume_v3.data/0" })

  lifecycle {
    # Older plugins change the type by making an empty volume. Cinder adds the two keys itself.
    ignore_changes = [volume_type, metadata["attached_mode"], metadata["readonly"]]
  }
}

# What the file says about the server's disks. The server follows this and not the image's ID, so a newer image under the
# same name changes nothing, and another image is a replacement and never a rebuild, which a plan shows as a mere update.
resource "terraform_data" "disks" {
  triggers_replace = {
    image       = local.class.image
    root_size   = local.root_size
    volume_type = local.volume_type
    data_volume = local.data_volume_id
  }
}

resource "openstack_compute_instance_v2" "node" {
  name                = var.node.name
  flavor_name         = local.class.flavor
  image_id            = local.root_size == null ? local.image_id : null
  availability_zone   = var.node.zone
  key_pair            = var.base.key_name != "" ? var.base.key_name : null
  user_data           = local.user_data
  config_drive        = var.settings.configDrive
  metadata            = merge(local.metadata, { "hullctl:address" = "openstack_compute_instance_v2.node" })
  stop_before_destroy = true

  # A cloud that keeps deleted servers for a while leaves the port and the volume with them, where the next can't have them.
  force_delete = true

  network {
    port = openstack_networking_port_v2.node.id
  }

  block_device {
    boot_index            = 0
    source_type           = "image"
    uuid                  = local.image_id
    destination_type      = local.root_size == null ? "local" : "volume"
    volume_size           = local.root_size
    volume_type           = local.root_size == null ? null : local.volume_type
    delete_on_termination = true
  }

  # Not attached afterwards: this way it is there at first boot, and is never pulled from a running machine.
  dynamic "block_device" {
    for_each = openstack_blockstorage_volume_v3.data

    content {
      boot_index            = -1
      source_type           = "volume"
      uuid                  = block_device.value.id
      destination_type      = "volume"
      delete_on_termination = false
    }
  }

  dynamic "scheduler_hints" {
    for_each = compact([local.server_group_id])

    content {
      group = scheduler_hints.value
    }
  }

  lifecycle {
    # These matter at first boot only. A replacement takes the new values.
    ignore_changes       = [user_data, key_pair, config_drive, image_id, block_device]
    replace_triggered_by = [terraform_data.disks]

    precondition {
      condition     = !local.adds_key || local.takes_key
      error_message = "settings.sshPublicKey can't be added to this group's cloudConfig, which is neither a #cloud-config nor a script. Set settings.keyPair to true, or remove settings.sshPublicKey and put the key in the cloudConfig."
    }

    # Only a server that is to be made takes the new value, so this stops just that plan, before the old server is deleted.
    postcondition {
      condition     = !contains(self.block_device[*].uuid, "missing")
      error_message = "A new machine is needed, and no active image is named \"${local.class.image}\". Give instanceClass.image a current name or an ID."
    }
  }
}
