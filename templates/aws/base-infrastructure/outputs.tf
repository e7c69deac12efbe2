# An engine doesn't record a null output, so nodes read the optional ones with try() or can().

output "vpc_id" {
  value = local.vpc_id

  precondition {
    condition     = length(distinct([for subnet in data.aws_subnet.existing : subnet.vpc_id])) <= 1
    error_message = "The subnets of settings.existingSubnets and settings.existingPublicSubnets are in different VPCs. Take them all from one."
  }
}

output "subnet_ids" {
  description = "The nodes' subnet in each zone."
  value       = local.node_subnets

  precondition {
    condition     = alltrue([for zone in keys(var.cluster.zones) : can(regex("^${var.settings.region}[a-z-]", zone))])
    error_message = "zones has ${join(", ", keys(var.cluster.zones))}, and not all are in settings.region ${var.settings.region}. Use that region's, such as ${var.settings.region}a."
  }

  precondition {
    condition     = length(local.subnet_faults) == 0
    error_message = "${join(" ", local.subnet_faults)} List one for each of the cluster's zones."
  }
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
  value = try(var.settings.apiAddress, one(aws_lb.api[*].dns_name))
}

output "api_load_balancer_address" {
  description = "What a name given as settings.apiAddress must point to."
  value       = can(var.settings.apiAddress) ? one(aws_lb.api[*].dns_name) : null
}

output "api_target_group_arn" {
  value = one(aws_lb_target_group.api[*].arn)
}

output "internal_api_address" {
  description = "Where the nodes reach the API, if they can't at api_address."
  value       = one(aws_lb.internal_api[*].dns_name)
}

output "internal_api_target_group_arn" {
  value = one(aws_lb_target_group.internal_api[*].arn)
}

output "bastion_instance_id" {
  value = local.kubernetes ? local.bastion_id : null
}

output "bastion_address" {
  value = one(aws_eip.bastion[*].public_ip)
}

output "ssh_user" {
  value = try(var.settings.sshUser, null)
}
