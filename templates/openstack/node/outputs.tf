locals {
  internal_ip = openstack_networking_port_v2.node.all_fixed_ips[0]
}

output "instance_id" {
  value = openstack_compute_instance_v2.node.id
}

output "internal_ip" {
  value = local.internal_ip
}

output "ssh_address" {
  description = "The floating address, or else the private one."
  value       = coalesce(one(openstack_networking_floatingip_v2.node[*].address), local.internal_ip)
}

output "node_name" {
  value = var.node.name
}

output "data_volume_id" {
  value = local.data_volume_id
}

output "data_device" {
  description = "Where the machine finds its data volume: on virtio or SCSI, by its ID, which some hypervisors cut short."

  value = one([
    for id in openstack_blockstorage_volume_v3.data[*].id : [
      "/dev/disk/by-id/virtio-${substr(id, 0, 20)}",
      "/dev/disk/by-id/virtio-${id}",
      "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_${substr(id, 0, 20)}",
      "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_${id}",
      "/dev/disk/by-id/wwn-0x${replace(id, "-", "")}",
    ] if local.kubernetes
  ])
}

output "provider_id" {
  value = local.kubernetes ? "openstack:///${openstack_compute_instance_v2.node.id}" : null
}
