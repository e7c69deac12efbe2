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
