# Without a key pair, the SSH key goes to cloud-init beside the group's cloud config, which stays as it is.

locals {
  adds_key = can(var.settings.sshPublicKey) && !try(var.settings.keyPair, false)

  # What cloud-init reads from an archive. A whole MIME message, an `#include` or Ignition's JSON is not among it.
  takes_key = local.kubernetes || can(regex("^\\s*($|#cloud-config(\\s|$)|#!|#cloud-boothook|## template: *jinja)", var.secrets.cloudConfig))

  key_config = jsonencode({
    ssh_authorized_keys = [trimspace(try(var.settings.sshPublicKey, ""))]
    merge_how           = "dict(no_replace,recurse_list)+list(append)"
  })

  # Where hullctl installs Kubernetes it gives an archive, and archives don't nest.
  given_parts = (
    local.kubernetes ? jsondecode(trimprefix(var.secrets.cloudConfig, "#cloud-config-archive\n")) :
    [trimspace(var.secrets.cloudConfig) == "" ? "" : var.secrets.cloudConfig]
  )

  parts     = compact(concat(local.given_parts, ["#cloud-config\n${local.key_config}"]))
  user_data = local.adds_key ? "#cloud-config-archive\n${jsonencode(local.parts)}\n" : var.secrets.cloudConfig
}
