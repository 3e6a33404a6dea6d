# A companion on every Linux client. It needs:
#
# - orch on each client, with its service left off, and the raw_exec driver.
# - In `tls_dir` on each client, which only root can write: ca.pem of the gateways' CA, and cert.pem
#   and key.pem from `orch tls cert create -client`.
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

variable "tls_dir" {
  type    = string
  default = "/etc/orch/companion"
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

      # Not a template, because any user of the client can replace a file in a task's folders.
      env {
        SETTINGS = <<-END
          region = "${NOMAD_REGION}"

          companion {
            servers        = ${jsonencode(var.gateways)}
            nomad_data_dir = ${jsonencode(var.nomad_data_dir)}
          }

          tls {
            rpc       = true
            ca_file   = "${var.tls_dir}/ca.pem"
            cert_file = "${var.tls_dir}/cert.pem"
            key_file  = "${var.tls_dir}/key.pem"
          }
        END
      }

      config {
        command = "/bin/sh"
        args    = ["-c", "exec \"$0\" agent -config /dev/stdin <<END\n$SETTINGS\nEND", var.orch]
      }

      # Each task with no shell that has been entered counts 1.5 MiB.
      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
