terraform {
  required_version = ">= 1.5.7"

  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.10" }
  }
}

provider "aws" {
  region              = var.settings.region
  allowed_account_ids = try([var.settings.accountId], null)
}
