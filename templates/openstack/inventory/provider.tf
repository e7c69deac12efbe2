terraform {
  required_version = ">= 1.5.7"

  required_providers {
    openstack = { source = "terraform-provider-openstack/openstack", version = ">= 1.31, < 4" }
  }
}

provider "openstack" {
  cloud    = try(var.settings.cloud, null)
  region   = try(var.settings.region, null)
  insecure = false
}
