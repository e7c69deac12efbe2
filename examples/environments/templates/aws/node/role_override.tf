# The engine merges a file whose name ends in _override.tf into the built-in resource.

resource "aws_instance" "node" {
  iam_instance_profile = var.base.node_profile
}
