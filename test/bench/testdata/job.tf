# The 20-server job, for MAAS's Terraform provider. It reads MAAS_API_URL and MAAS_API_KEY.
terraform {
  required_providers {
    maas = { source = "canonical/maas" }
  }
}

variable "servers" {
  description = "By hostname"
  type        = map(object({ mac = string, power_address = string }))
}

data "maas_vlan" "data" {
  fabric = "fabric-0"
  vlan   = 100
}

resource "maas_machine" "server" {
  for_each         = var.servers
  hostname         = each.key
  pxe_mac_address  = each.value.mac
  power_type       = "ipmi"
  power_parameters = jsonencode({ power_address = each.value.power_address, power_user = "u", power_pass = "p" })
}

resource "maas_network_interface_vlan" "data" {
  for_each = var.servers
  machine  = maas_machine.server[each.key].id
  parent   = "eth0"
  fabric   = "fabric-0"
  vlan     = data.maas_vlan.data.id
}

resource "maas_instance" "server" {
  for_each = var.servers
  allocate_params {
    system_id = maas_network_interface_vlan.data[each.key].machine
  }
}
