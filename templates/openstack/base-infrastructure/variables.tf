variable "cluster" { type = any }
variable "settings" { type = any }
