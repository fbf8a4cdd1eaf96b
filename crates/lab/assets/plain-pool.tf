variable "poolkeeper_machines" {
  type    = any
  default = {}
}

variable "poolkeeper_user_data" {
  type      = map(string)
  default   = {}
  sensitive = true
}

resource "terraform_data" "port" {
  for_each = { for name, machine in var.poolkeeper_machines : name => machine if machine.adopted == null }
}

resource "terraform_data" "machine" {
  for_each = var.poolkeeper_machines

  input = {
    name    = each.key
    address = cidrhost("192.0.2.0/24", tonumber(regex("[0-9]+$", each.key)))
    cluster = each.value.cluster
    machine = each.value.machine
  }
  triggers_replace = [
    try(terraform_data.port[each.key].id, null),
    sha256(lookup(var.poolkeeper_user_data, each.key, "")),
  ]

  provisioner "local-exec" {
    command = <<-END
      echo $PPID >../began-${each.key}
      while [ -e ../hold ] && [ ! -e ../pass-${each.key} ]; do sleep 0.1; done
      ! cat ../fail-${each.key} 2>/dev/null
    END
  }

  lifecycle {
    ignore_changes = [triggers_replace]
  }
}

resource "terraform_data" "record" {
  for_each = terraform_data.port
  input    = terraform_data.machine[each.key].id
}

output "poolkeeper_machines" {
  value = {
    for name, machine in terraform_data.machine : name => {
      id          = machine.id
      address     = machine.input.address
      provider_id = "plain://${machine.id}"
      cluster     = try(machine.input.cluster, null)
      machine     = try(machine.input.machine, null)
    }
  }
}
