# The tags that say whose a resource is. The file's own can't override them.
# Each resource adds `hullctl:address`, its own with /KEY in place of [KEY], by which ../../inventory finds it.

variable "cluster" { type = any }
variable "extra" { type = map(string) }

variable "unit" {
  type    = string
  default = "base-infrastructure"
}

locals {
  common = merge(var.extra, {
    "hullctl:cluster" = var.cluster.prefix
    "hullctl:uuid"    = var.cluster.uuid
    "hullctl:unit"    = var.unit
  })
}

output "common" {
  description = "For what Kubernetes must not take for its own."
  value       = local.common
}

output "owned" {
  description = "With the tag by which Kubernetes' AWS controllers find the cluster's resources."
  value       = merge(local.common, { "kubernetes.io/cluster/${var.cluster.prefix}" = "owned" })
}
