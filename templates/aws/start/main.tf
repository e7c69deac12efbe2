# Not a part of the node: there, every bootstrap would wait for it.

variable "settings" { type = any }
variable "outputs" { type = any }

# It waits for an instance that is still stopping.
resource "aws_ec2_instance_state" "node" {
  instance_id = var.outputs.instance_id
  state       = "running"
}
