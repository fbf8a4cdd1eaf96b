module "poolkeeper" {
  source    = "./FOLDER"
  machines  = var.poolkeeper_machines
  user_data = var.poolkeeper_user_data

  # Yours to set. The module's main.tf has the rest.
  # SETTINGS
}

variable "poolkeeper_machines" {
  description = "Set by poolkeeper, in poolkeeper.auto.tfvars.json."
  type        = any
  default     = {}
}

variable "poolkeeper_user_data" {
  description = "Set by poolkeeper, only while it makes machines."
  type        = map(string)
  default     = {}
  sensitive   = true
}

output "poolkeeper_machines" {
  value = module.poolkeeper.machines
}
