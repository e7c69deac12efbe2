variable "cluster" { type = any }
variable "settings" { type = any }

# Given only where hullctl installs Kubernetes: `cloudConfig` is the bastion's user data.
variable "secrets" {
  type      = any
  sensitive = true
  default   = {}
}
