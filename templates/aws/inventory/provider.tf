terraform {
  required_version = ">= 1.5.7"

  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.10" }
  }
}

provider "aws" {
  region              = var.settings.region
  allowed_account_ids = try([var.settings.accountId], null)

  # EC2 answers 500 when it has no capacity, which the default of 25 attempts would repeat for most of an hour.
  max_retries = 8
}
