# An engine doesn't record a null output, so nodes read the optional ones with try() or can().

output "vpc_id" {
  value = local.vpc_id
}

output "subnet_ids" {
  description = "The nodes' subnet in each zone."
  value       = { for zone, subnet in aws_subnet.nodes : zone => subnet.id }
}

output "security_group_id" {
  value = aws_security_group.nodes.id
}

output "master_security_group_id" {
  value = aws_security_group.masters.id
}

output "key_name" {
  value = one(aws_key_pair.cluster[*].key_name)
}

output "nat_addresses" {
  description = "Where each zone's traffic to the internet comes from."
  value       = local.with_nat ? { for zone, address in aws_eip.nat : zone => address.public_ip } : null
}

output "api_address" {
  value = one(aws_lb.api[*].dns_name)
}

output "api_target_group_arn" {
  value = one(aws_lb_target_group.api[*].arn)
}

output "bastion_address" {
  value = one(aws_eip.bastion[*].public_ip)
}

output "ssh_user" {
  value = try(var.settings.sshUser, null)
}
