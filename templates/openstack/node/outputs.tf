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
