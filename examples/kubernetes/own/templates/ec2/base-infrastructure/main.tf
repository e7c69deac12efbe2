variable "cluster" { type = any }
variable "settings" { type = any }

provider "aws" {
  region = var.settings.region
}

resource "aws_vpc" "cluster" {
  cidr_block = "10.0.0.0/16"
  tags       = { Name = var.cluster.prefix }
}

resource "aws_internet_gateway" "cluster" {
  vpc_id = aws_vpc.cluster.id
}

resource "aws_route" "internet" {
  route_table_id         = aws_vpc.cluster.main_route_table_id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.cluster.id
}

resource "aws_subnet" "nodes" {
  vpc_id                  = aws_vpc.cluster.id
  availability_zone       = var.settings.zone
  cidr_block              = "10.0.0.0/20"
  map_public_ip_on_launch = true
}

resource "aws_security_group" "nodes" {
  vpc_id = aws_vpc.cluster.id

  ingress {
    protocol  = "-1"
    from_port = 0
    to_port   = 0
    self      = true
  }

  ingress {
    protocol    = "tcp"
    from_port   = 22
    to_port     = 22
    cidr_blocks = var.settings.sshAllowList
  }

  egress {
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }
}

output "subnet_id" { value = aws_subnet.nodes.id }
output "security_group_id" { value = aws_security_group.nodes.id }
