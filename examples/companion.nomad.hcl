# A companion on every Linux client. It needs:
#
# - orch on each client, with its service left off, and the raw_exec driver.
# - The variable nomad/jobs/orch-companion, with a client certificate of the gateways' CA:
#     nomad var put nomad/jobs/orch-companion ca=@ca.pem cert=@cert.pem key=@key.pem
#
# It runs as root. Whoever may exec in this job, or change it, is root on every client.

variable "gateways" {
  description = "The RPC address of at least one gateway. It learns the others."
  type        = list(string)
}

variable "nomad_data_dir" {
  type    = string
  default = "/opt/nomad/data"
}

variable "orch" {
  type    = string
  default = "/usr/bin/orch"
}

job "orch-companion" {
  type        = "system"
  datacenters = ["*"]
  node_pool   = "all"

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  group "companion" {
    # Sessions take Nomad's way meanwhile, so it may try for ever.
    restart {
      mode = "delay"
    }

    task "companion" {
      driver = "raw_exec"

      config {
        command = var.orch
        args    = ["agent", "-config", "${NOMAD_TASK_DIR}/companion.hcl"]
      }

      dynamic "template" {
        for_each = ["ca", "cert", "key"]

        content {
          data          = "{{ with nomadVar \"nomad/jobs/orch-companion\" }}{{ .${template.value} }}{{ end }}"
          destination   = "secrets/${template.value}.pem"
          perms         = "400"
          change_mode   = "signal"
          change_signal = "SIGHUP"
        }
      }

      template {
        destination = "local/companion.hcl"
        data        = <<-END
          {{ $secrets := env "NOMAD_SECRETS_DIR" -}}
          region = "{{ env "NOMAD_REGION" }}"

          companion {
            servers        = ${jsonencode(var.gateways)}
            nomad_data_dir = ${jsonencode(var.nomad_data_dir)}
          }

          tls {
            rpc       = true
            ca_file   = "{{ $secrets }}/ca.pem"
            cert_file = "{{ $secrets }}/cert.pem"
            key_file  = "{{ $secrets }}/key.pem"
          }
        END
      }

      resources {
        cpu    = 100
        memory = 128
      }
    }
  }
}
