terraform {
  required_providers {
    vsphere = {
      source  = "vmware/vsphere"
      version = ">= 2.14.0"
    }
  }
}

variable "datacenter" {
  type = string
}

variable "resource_pool" {
  description = "A name or a path. A cluster's own is CLUSTER/Resources."
  type        = string
}

variable "datastore" {
  description = "Give this or datastore_cluster."
  type        = string
  default     = null
}

variable "datastore_cluster" {
  type    = string
  default = null
}

variable "storage_policy" {
  type    = string
  default = null
}

variable "addresses" {
  description = "For a network with no DHCP: each machine's address, as 192.0.2.11/24, by its name."
  type        = map(string)
  default     = {}
}

variable "gateway" {
  type    = string
  default = null
}

variable "name_servers" {
  type    = list(string)
  default = []
}

variable "network" {
  type = string
}

variable "zones" {
  description = "Other places, by the name that a pool gives among its zones. The rest is as above."
  type = map(object({
    resource_pool = string
    datastore     = optional(string)
    network       = optional(string)
  }))
  default = {}
}

variable "folder" {
  description = "A path from the datacenter's folder of machines."
  type        = string
  default     = null
}

variable "ssh_keys" {
  description = "Public keys for the template's default user, on machines that get no user data."
  type        = list(string)
  default     = []
}

variable "flavors" {
  description = "A disk is never smaller than its template's."
  type = map(object({
    cpu        = number
    memory_gib = number
    disk_gib   = optional(number, 1)
  }))
}

data "vsphere_datacenter" "machines" {
  name = var.datacenter
}

data "vsphere_resource_pool" "machines" {
  name          = var.resource_pool
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_datastore" "machines" {
  count         = var.datastore_cluster == null ? 1 : 0
  name          = var.datastore
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_datastore_cluster" "machines" {
  count         = var.datastore_cluster == null ? 0 : 1
  name          = var.datastore_cluster
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_storage_policy" "machines" {
  count = var.storage_policy == null ? 0 : 1
  name  = var.storage_policy
}

data "vsphere_network" "machines" {
  name          = var.network
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_resource_pool" "zones" {
  for_each      = var.zones
  name          = each.value.resource_pool
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_datastore" "zones" {
  for_each      = { for name, zone in var.zones : name => zone.datastore if zone.datastore != null }
  name          = each.value
  datacenter_id = data.vsphere_datacenter.machines.id
}

data "vsphere_network" "zones" {
  for_each      = { for name, zone in var.zones : name => zone.network if zone.network != null }
  name          = each.value
  datacenter_id = data.vsphere_datacenter.machines.id
}

# An image is a template with one disk, VMware Tools and cloud-init.
data "vsphere_virtual_machine" "new" {
  for_each      = local.new_images
  name          = each.key
  datacenter_id = data.vsphere_datacenter.machines.id
}

locals {
  # Null for a machine that is whole. Its fallbacks below are only there to be ignored.
  templates = {
    for name, machine in var.machines :
    name => try(data.vsphere_virtual_machine.new[machine.image], null)
  }
  sizes = {
    for name, machine in var.machines :
    name => try(var.flavors[machine.flavor], { cpu = 1, memory_gib = 1, disk_gib = 1 })
  }
  places = {
    for name, machine in var.machines : name => {
      resource_pool     = try(data.vsphere_resource_pool.zones[machine.zone].id, data.vsphere_resource_pool.machines.id)
      datastore         = try(data.vsphere_datastore.zones[machine.zone].id, one(data.vsphere_datastore.machines[*].id))
      datastore_cluster = can(data.vsphere_datastore.zones[machine.zone]) ? null : one(data.vsphere_datastore_cluster.machines[*].id)
      network           = try(data.vsphere_network.zones[machine.zone].id, data.vsphere_network.machines.id)
    }
  }
  # A template that takes its vApp properties from an ISO, as Ubuntu's does, needs a drive for that.
  drives = {
    for name, template in local.templates :
    name => [for transport in try(template.vapp_transport, []) : transport if transport == "iso"]
  }
  metadata = {
    for name, machine in var.machines : name => merge(
      { instance-id = machine.machine, local-hostname = name },
      {
        for key in(contains(keys(var.addresses), name) ? ["network"] : []) : key => {
          version = 2
          ethernets = {
            first = {
              match       = { name = "e*" }
              addresses   = [var.addresses[name]]
              routes      = [for via in compact([var.gateway]) : { to = "0.0.0.0/0", via = via }]
              nameservers = { addresses = var.name_servers }
            }
          }
        }
      },
    )
  }
  plain_user_data = "#cloud-config\n${yamlencode({ ssh_authorized_keys = var.ssh_keys })}"
}

resource "vsphere_virtual_machine" "machine" {
  for_each = var.machines

  name             = each.key
  folder           = var.folder
  resource_pool_id = local.places[each.key].resource_pool
  num_cpus         = local.sizes[each.key].cpu
  memory           = local.sizes[each.key].memory_gib * 1024
  guest_id         = try(local.templates[each.key].guest_id, null)
  firmware         = try(local.templates[each.key].firmware, null)
  scsi_type        = try(local.templates[each.key].scsi_type, null)
  # The CSI driver needs it.
  enable_disk_uuid = true

  datastore_id         = local.places[each.key].datastore
  datastore_cluster_id = local.places[each.key].datastore_cluster
  storage_policy_id    = one(data.vsphere_storage_policy.machines[*].id)

  # The mark is in the notes, which can change without a restart.
  annotation = join("\n", compact([
    try(each.value.adopted.annotation, ""),
    "poolkeeper:cluster:${each.value.cluster}",
    "poolkeeper:machine:${each.value.machine}",
  ]))

  extra_config = {
    "guestinfo.metadata"          = base64encode(jsonencode(local.metadata[each.key]))
    "guestinfo.metadata.encoding" = "base64"
    "guestinfo.userdata"          = base64encode(lookup(var.user_data, each.key, local.plain_user_data))
    "guestinfo.userdata.encoding" = "base64"
  }

  network_interface {
    network_id   = local.places[each.key].network
    adapter_type = try(local.templates[each.key].network_interface_types[0], null)
  }

  disk {
    label            = "disk0"
    size             = max(coalesce(each.value.boot_volume_gib, local.sizes[each.key].disk_gib), try(local.templates[each.key].disks[0].size, 1))
    thin_provisioned = try(local.templates[each.key].disks[0].thin_provisioned, null)
    eagerly_scrub    = try(local.templates[each.key].disks[0].eagerly_scrub, null)
  }

  dynamic "cdrom" {
    for_each = local.drives[each.key]
    content {
      client_device = true
    }
  }

  dynamic "clone" {
    for_each = compact([try(local.templates[each.key].id, "")])
    content {
      template_uuid = clone.value
    }
  }

  lifecycle {
    # A machine keeps what it was made with, and its user data is given only once. The CSI driver
    # attaches disks of its own.
    ignore_changes = [
      name, folder, resource_pool_id, datastore_id, num_cpus, memory, guest_id, firmware, scsi_type,
      enable_disk_uuid, extra_config, network_interface, disk, cdrom, clone, vapp, tags,
      custom_attributes, datastore_cluster_id, storage_policy_id,
    ]

    precondition {
      condition     = each.value.id != null || length(var.addresses) == 0 || contains(keys(var.addresses), each.key)
      error_message = "Add an address for \"${each.key}\" to the module's addresses."
    }

    precondition {
      condition     = each.value.id != null || each.value.zone == null || can(var.zones[each.value.zone])
      error_message = "Add the zone of \"${each.key}\" to the module's zones."
    }

    precondition {
      condition     = each.value.id != null || (each.value.image != null && can(var.flavors[each.value.flavor]))
      error_message = "The pool of \"${each.key}\" needs an image, and a flavor out of: ${join(", ", keys(var.flavors))}."
    }
  }
}

output "machines" {
  value = {
    for name, vm in vsphere_virtual_machine.machine : name => {
      id          = vm.id
      address     = vm.default_ip_address
      provider_id = "vsphere://${lower(vm.id)}"
      zone        = try(var.machines[name].zone, null)
      # As vCenter has it, and not as it was asked for.
      cluster = try(regex("poolkeeper:cluster:(\\S+)", vm.annotation)[0], null)
      machine = try(regex("poolkeeper:machine:(\\S+)", vm.annotation)[0], null)
    }
  }
}
