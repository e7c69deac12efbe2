output "instance_id" {
  value = aws_instance.node.id
}

output "internal_ip" {
  value = aws_network_interface.node.private_ip
}

output "ssh_address" {
  description = "The public address, or else the private one."
  value       = coalesce(one(aws_eip.node[*].public_ip), aws_instance.node.public_ip, aws_network_interface.node.private_ip)
}

output "node_name" {
  value = local.class.nodeName == "private-dns" ? aws_instance.node.private_dns : var.node.name
}

output "data_volume_id" {
  value = one(aws_ebs_volume.data[*].id)
}

output "data_device" {
  description = "Where the machine finds its data volume: on Nitro, and on Xen."

  value = one([
    for id in aws_ebs_volume.data[*].id : ["/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_${replace(id, "-", "")}", "/dev/xvdf"]
    if local.kubernetes
  ])
}

output "provider_id" {
  value = local.kubernetes ? "aws:///${var.node.zone}/${aws_instance.node.id}" : null
}
