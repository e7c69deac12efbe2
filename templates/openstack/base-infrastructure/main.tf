# Serves both layouts. It is one flat module of two files, so that it also fits Gardener's configuration ConfigMap.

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

locals {
  prefix      = var.cluster.prefix
  description = "Kubernetes cluster ${local.prefix} (${var.cluster.uuid})"
  uuid        = "^[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$"

  own_network = var.cluster.layout == "standard"
  own_router  = local.own_network && !can(var.settings.existingRouterId)
  has_bastion = can(var.settings.bastion)
  kubernetes  = try(var.cluster.kubernetes, false)

  has_load_balancer = can(var.settings.apiLoadBalancer)
  api_is_public     = try(var.settings.apiLoadBalancer.scheme, "") == "internet-facing"
  api_port          = 6443

  # Gardener's outputs are always strings: "" stands for none.
  floating_pool       = try(var.settings.floatingPool, "")
  floating_network_id = local.floating_pool != "" ? data.openstack_networking_network_v2.floating[0].id : ""
  router_id           = local.own_router ? openstack_networking_router_v2.cluster[0].id : try(var.settings.existingRouterId, "")
  network_id          = local.own_network ? openstack_networking_network_v2.cluster[0].id : data.openstack_networking_subnet_v2.existing[0].network_id
  subnet_id           = local.own_network ? openstack_networking_subnet_v2.nodes[0].id : data.openstack_networking_subnet_v2.existing[0].id
  subnet_cidr         = local.own_network ? var.settings.cidr : data.openstack_networking_subnet_v2.existing[0].cidr
  key_name            = join("", openstack_compute_keypair_v2.cluster[*].name)
}

# Network

data "openstack_networking_network_v2" "floating" {
  count    = local.floating_pool != "" ? 1 : 0
  name     = local.floating_pool
  external = true
}

data "openstack_networking_subnet_v2" "existing" {
  count      = local.own_network ? 0 : 1
  subnet_id  = can(regex(local.uuid, var.settings.existingSubnet)) ? var.settings.existingSubnet : null
  name       = can(regex(local.uuid, var.settings.existingSubnet)) ? null : var.settings.existingSubnet
  ip_version = 4
}

resource "openstack_networking_network_v2" "cluster" {
  count          = local.own_network ? 1 : 0
  name           = local.prefix
  description    = local.description
  admin_state_up = true
}

resource "openstack_networking_subnet_v2" "nodes" {
  count           = local.own_network ? 1 : 0
  name            = local.prefix
  description     = local.description
  network_id      = openstack_networking_network_v2.cluster[0].id
  cidr            = var.settings.cidr
  ip_version      = 4
  dns_nameservers = var.settings.dnsServers
}

resource "openstack_networking_router_v2" "cluster" {
  count               = local.own_router ? 1 : 0
  name                = local.prefix
  description         = local.description
  admin_state_up      = true
  external_network_id = local.floating_network_id
}

resource "openstack_networking_router_interface_v2" "nodes" {
  count     = local.own_network ? 1 : 0
  router_id = local.router_id
  subnet_id = local.subnet_id
}

# Firewall. A new group lets everything out and nothing in.

resource "openstack_networking_secgroup_v2" "nodes" {
  name        = local.prefix
  description = local.description
}

resource "openstack_networking_secgroup_v2" "masters" {
  name        = "${local.prefix}-masters"
  description = local.description
}

resource "openstack_networking_secgroup_rule_v2" "between_nodes" {
  security_group_id = openstack_networking_secgroup_v2.nodes.id
  remote_group_id   = openstack_networking_secgroup_v2.nodes.id
  direction         = "ingress"
  ethertype         = "IPv4"
}

resource "openstack_networking_secgroup_rule_v2" "ssh" {
  for_each          = toset(var.settings.sshAllowList)
  security_group_id = local.has_bastion ? openstack_networking_secgroup_v2.bastion[0].id : openstack_networking_secgroup_v2.nodes.id
  remote_ip_prefix  = each.key
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
}

# A load balancer comes to the masters from the subnet, and applies the allow list itself.
resource "openstack_networking_secgroup_rule_v2" "api" {
  for_each          = toset(local.has_load_balancer ? [local.subnet_cidr] : var.settings.apiAllowList)
  security_group_id = openstack_networking_secgroup_v2.masters.id
  remote_ip_prefix  = each.key
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = local.api_port
  port_range_max    = local.api_port
}

# The API's address: a load balancer, or one that the masters pass among themselves

locals {
  # Nodes come to a floating address from their router's.
  router_addresses = flatten(openstack_networking_router_v2.cluster[*].external_fixed_ip[*].ip_address)
  router_ranges    = [for address in local.router_addresses : "${address}/32" if local.api_is_public && !strcontains(address, ":")]

  load_balancer_address = one(local.api_is_public ? openstack_networking_floatingip_v2.api[*].address : openstack_lb_loadbalancer_v2.api[*].vip_address)

  api_address_is_in_subnet = try(cidrsubnet("${var.settings.apiAddress}/${split("/", var.settings.cidr)[1]}", 0, 0) == var.settings.cidr, false)
  has_virtual_address      = local.own_network && local.api_address_is_in_subnet && !local.has_load_balancer
}

resource "openstack_lb_loadbalancer_v2" "api" {
  count         = local.has_load_balancer ? 1 : 0
  name          = "${local.prefix}-api"
  description   = local.description
  vip_subnet_id = local.subnet_id
}

resource "openstack_lb_listener_v2" "api" {
  count           = local.has_load_balancer ? 1 : 0
  name            = "${local.prefix}-api"
  loadbalancer_id = openstack_lb_loadbalancer_v2.api[0].id
  protocol        = "TCP"
  protocol_port   = local.api_port

  # Never empty, which would admit everyone.
  allowed_cidrs = sort(distinct(concat([local.subnet_cidr], local.router_ranges, var.settings.apiAllowList)))

  # An hour. The default of 50 seconds would cut a quiet watch or `kubectl exec`.
  timeout_client_data = 3600000
  timeout_member_data = 3600000
}

# Each master registers its own address, which outlives its machine.
resource "openstack_lb_pool_v2" "api" {
  count       = local.has_load_balancer ? 1 : 0
  name        = "${local.prefix}-api"
  listener_id = openstack_lb_listener_v2.api[0].id
  protocol    = "TCP"
  lb_method   = "ROUND_ROBIN"
}

# hullctl's API servers fail /readyz 15 seconds before they stop, which is time for two checks.
resource "openstack_lb_monitor_v2" "api" {
  count       = local.has_load_balancer ? 1 : 0
  name        = "${local.prefix}-api"
  pool_id     = openstack_lb_pool_v2.api[0].id
  type        = local.kubernetes ? "HTTPS" : "TCP"
  delay       = local.kubernetes ? 5 : 10
  timeout     = local.kubernetes ? 4 : 5
  max_retries = 2

  max_retries_down = local.kubernetes ? 2 : null
  url_path         = local.kubernetes ? "/readyz" : null
  expected_codes   = local.kubernetes ? "200" : null
}

resource "openstack_networking_floatingip_v2" "api" {
  count       = local.api_is_public ? 1 : 0
  description = local.description
  pool        = local.floating_pool
  port_id     = openstack_lb_loadbalancer_v2.api[0].vip_port_id

  lifecycle {
    precondition {
      condition     = local.floating_pool != ""
      error_message = "An internet-facing settings.apiLoadBalancer needs settings.floatingPool: give the name of the external network."
    }
  }

  depends_on = [openstack_networking_router_interface_v2.nodes]
}

# It only keeps Neutron from giving the address to a machine.
resource "openstack_networking_port_v2" "api" {
  count       = local.has_virtual_address ? 1 : 0
  name        = "${local.prefix}-api"
  description = local.description
  network_id  = local.network_id

  fixed_ip {
    subnet_id  = local.subnet_id
    ip_address = var.settings.apiAddress
  }
}

# What the machines share

# Only on request: a key pair belongs to one user, and to the project's others it looks deleted.
resource "openstack_compute_keypair_v2" "cluster" {
  count      = try(var.settings.keyPair, false) && can(var.settings.sshPublicKey) ? 1 : 0
  name       = local.prefix
  public_key = trimspace(var.settings.sshPublicKey)
}

resource "openstack_compute_servergroup_v2" "masters" {
  count    = var.settings.masterAntiAffinity == "none" ? 0 : 1
  name     = "${local.prefix}-masters"
  policies = [var.settings.masterAntiAffinity == "hard" ? "anti-affinity" : "soft-anti-affinity"]
}

# Bastion

locals {
  bastion_key        = trimspace(try(var.settings.sshPublicKey, ""))
  bastion_key_config = "#cloud-config\nssh_authorized_keys:\n  - ${jsonencode(local.bastion_key)}\n"

  # Archives don't nest, so the key joins the list in hullctl's. A conditional would make the plain text sensitive too.
  bastion_user_data = try(
    "#cloud-config-archive\n${jsonencode(concat(
      jsondecode(trimprefix(var.secrets.cloudConfig, "#cloud-config-archive\n")),
      local.bastion_key == "" ? [] : [local.bastion_key_config],
    ))}\n",
    local.bastion_key_config,
  )
}

resource "openstack_networking_secgroup_v2" "bastion" {
  count       = local.has_bastion ? 1 : 0
  name        = "${local.prefix}-bastion"
  description = local.description
}

resource "openstack_networking_secgroup_rule_v2" "ssh_from_bastion" {
  count             = local.has_bastion ? 1 : 0
  security_group_id = openstack_networking_secgroup_v2.nodes.id
  remote_group_id   = openstack_networking_secgroup_v2.bastion[0].id
  direction         = "ingress"
  ethertype         = "IPv4"
  protocol          = "tcp"
  port_range_min    = 22
  port_range_max    = 22
}

resource "openstack_networking_port_v2" "bastion" {
  count              = local.has_bastion ? 1 : 0
  name               = "${local.prefix}-bastion"
  description        = local.description
  network_id         = local.network_id
  admin_state_up     = true
  security_group_ids = [openstack_networking_secgroup_v2.bastion[0].id]

  fixed_ip {
    subnet_id = local.subnet_id
  }

  depends_on = [openstack_networking_port_v2.api]
}

# A list, which may be empty: clouds rename and retire images, and a server that exists no longer needs its own.
data "openstack_images_image_ids_v2" "bastion" {
  count = local.has_bastion && !can(regex(local.uuid, var.settings.bastion.image)) ? 1 : 0
  name  = var.settings.bastion.image
  sort  = "created_at:desc"
}

# Another key or image in the file makes a new bastion; a newer image under the same name doesn't.
resource "terraform_data" "bastion" {
  count            = local.has_bastion ? 1 : 0
  triggers_replace = [var.settings.bastion.image, local.bastion_key]

  lifecycle {
    precondition {
      condition     = local.kubernetes || local.bastion_key != ""
      error_message = "settings.bastion needs settings.sshPublicKey, or nobody could log in to it. Only a cluster with kubernetes.version does without."
    }
  }
}

resource "openstack_compute_instance_v2" "bastion" {
  count        = local.has_bastion ? 1 : 0
  name         = "${local.prefix}-bastion"
  flavor_name  = var.settings.bastion.flavor
  image_id     = try(regex(local.uuid, var.settings.bastion.image), data.openstack_images_image_ids_v2.bastion[0].ids[0], "missing")
  key_pair     = local.key_name != "" ? local.key_name : null
  user_data    = local.bastion_user_data
  config_drive = var.settings.configDrive
  force_delete = true

  metadata = merge(var.settings.tags, {
    "hullctl:cluster" = local.prefix
    "hullctl:uuid"    = var.cluster.uuid
    "hullctl:unit"    = "base-infrastructure"
    "hullctl:address" = "openstack_compute_instance_v2.bastion/0"
  })

  network {
    port = openstack_networking_port_v2.bastion[0].id
  }

  lifecycle {
    ignore_changes       = [image_id, config_drive, key_pair, user_data]
    replace_triggered_by = [terraform_data.bastion[count.index]]

    # Only a server that is to be made takes the new value, so this stops just that plan, before the old server is deleted.
    postcondition {
      condition     = self.image_id != "missing"
      error_message = "A new bastion is needed, and no active image is named \"${var.settings.bastion.image}\". Give settings.bastion.image a current name or an ID."
    }
  }

  # The router serves the metadata.
  depends_on = [openstack_networking_router_interface_v2.nodes]
}

resource "openstack_networking_floatingip_v2" "bastion" {
  count       = local.has_bastion ? 1 : 0
  description = local.description
  pool        = local.floating_pool
  port_id     = openstack_networking_port_v2.bastion[0].id

  depends_on = [openstack_networking_router_interface_v2.nodes]
}

# Outputs. The first seven are Gardener's. Its client reads none unless every one is a string.

output "router_id" {
  value = local.router_id
}

output "network_id" {
  value = local.network_id
}

output "subnet_id" {
  value = local.subnet_id
}

output "floating_network_id" {
  value = local.floating_network_id
}

output "security_group_id" {
  value = openstack_networking_secgroup_v2.nodes.id
}

output "security_group_name" {
  value = openstack_networking_secgroup_v2.nodes.name
}

output "key_name" {
  value = local.key_name
}

output "master_security_group_id" {
  value = openstack_networking_secgroup_v2.masters.id
}

output "master_server_group_id" {
  value = one(openstack_compute_servergroup_v2.masters[*].id)
}

output "api_address" {
  value = try(var.settings.apiAddress, local.load_balancer_address)
}

output "api_load_balancer_address" {
  description = "What a name given as settings.apiAddress must point to."
  value       = can(var.settings.apiAddress) ? local.load_balancer_address : null
}

output "internal_api_address" {
  description = "Where the nodes reach the API. The floating address admits only those that come through the cluster's own router."
  value       = local.kubernetes && local.api_is_public ? one(openstack_lb_loadbalancer_v2.api[*].vip_address) : null
}

output "api_pool_id" {
  value = one(openstack_lb_pool_v2.api[*].id)
}

output "api_virtual_address" {
  value = local.has_virtual_address ? var.settings.apiAddress : null
}

output "bastion_instance_id" {
  value = local.kubernetes ? one(openstack_compute_instance_v2.bastion[*].id) : null
}

output "bastion_address" {
  value = one(openstack_networking_floatingip_v2.bastion[*].address)
}

output "ssh_user" {
  value = try(var.settings.sshUser, null)
}

output "status" {
  description = "Gardener's InfrastructureStatus, as JSON."

  value = jsonencode({
    apiVersion = "openstack.provider.extensions.gardener.cloud/v1alpha1"
    kind       = "InfrastructureStatus"
    networks = {
      id           = local.network_id
      floatingPool = { id = local.floating_network_id, name = local.floating_pool }
      router       = { id = local.router_id }
      subnets      = [{ purpose = "nodes", id = local.subnet_id }]
    }
    securityGroups = [{
      purpose = "nodes"
      id      = openstack_networking_secgroup_v2.nodes.id
      name    = openstack_networking_secgroup_v2.nodes.name
    }]
    node = { keyName = local.key_name }
  })
}
