terraform {
  required_providers {
    digitalocean = {
      source  = "digitalocean/digitalocean"
      version = ">= 1.20.0"
    }
  }
}

variable "region" {
  type = string
}

variable "ssh_keys" {
  description = "IDs or fingerprints."
  type        = list(string)
  default     = []
}

variable "vpc_id" {
  description = "The default is the region's own VPC."
  type        = string
  default     = null
}

variable "tags" {
  type    = list(string)
  default = []
}

variable "ssh_over_vpc" {
  description = "Reach droplets at their private address."
  type        = bool
  default     = false
}

data "digitalocean_sizes" "new" {
  for_each = local.new_flavors

  filter {
    key    = "slug"
    values = [each.key]
  }

  lifecycle {
    postcondition {
      condition     = anytrue([for size in self.sizes : contains(size.regions, var.region)])
      error_message = "There is no size \"${each.key}\" in ${var.region}."
    }
  }
}

# An image is a slug, or the ID of a snapshot or a custom image.
data "digitalocean_image" "new" {
  for_each = local.new_images
  id       = can(tonumber(each.key)) ? each.key : null
  slug     = can(tonumber(each.key)) ? null : each.key
}

resource "digitalocean_droplet" "machine" {
  for_each = var.machines

  name      = each.key
  size      = coalesce(each.value.flavor, "unknown")
  image     = coalesce(each.value.image, "unknown")
  region    = var.region
  vpc_uuid  = var.vpc_id
  ssh_keys  = var.ssh_keys
  user_data = lookup(var.user_data, each.key, null)

  tags = concat(try(each.value.adopted.tags, var.tags), [
    "poolkeeper:cluster:${each.value.cluster}",
    "poolkeeper:machine:${each.value.machine}",
  ])

  lifecycle {
    # A machine keeps what it was made with, and its user data is given only once.
    ignore_changes = [
      name, size, image, region, vpc_uuid, ssh_keys, user_data, backups, ipv6, monitoring,
      resize_disk,
    ]

    precondition {
      condition     = each.value.id != null || (each.value.flavor != null && each.value.image != null)
      error_message = "The pool of \"${each.key}\" needs a flavor and an image."
    }

    precondition {
      condition     = each.value.boot_volume_gib == null
      error_message = "A droplet's disk comes with its size, so the pool of \"${each.key}\" can have no bootVolumeGiB."
    }
  }
}

output "machines" {
  value = {
    for name, droplet in digitalocean_droplet.machine : name => {
      id           = droplet.id
      address      = var.ssh_over_vpc ? droplet.ipv4_address_private : droplet.ipv4_address
      node_address = droplet.ipv4_address_private
      provider_id  = "digitalocean://${droplet.id}"
      # As the cloud has it, and not as it was asked for.
      cluster = try(regex("poolkeeper:cluster:(\\S+)", join(" ", droplet.tags))[0], null)
      machine = try(regex("poolkeeper:machine:(\\S+)", join(" ", droplet.tags))[0], null)
    }
  }
}
