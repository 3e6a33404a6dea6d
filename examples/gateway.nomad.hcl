# Two gateways, as a job in the Nomad cluster that they stand in front of. It needs:
#
# - The image of packaging/Dockerfile, in a registry.
# - On two clients, a host volume "orch-gateway" that user 4646 owns. It holds the recordings.
# - The variable nomad/jobs/orch-gateway, with a PEM text for each of the nine `files` below:
#     nomad var put nomad/jobs/orch-gateway gateway_ca=@ca.pem gateway_cert=@cert.pem ...
#   gateway_cert must also have those clients' addresses, at which the gateways reach each other.
# - The policy for a token_file (see docs/deployment.md), given to the job's own identity:
#     nomad acl policy apply -namespace default -job orch-gateway orch-gateway policy.hcl
#
# Whoever may exec in this job, or change it, gets all of that: keep both from ordinary users.

variable "image" {
  type = string
}

variable "nomad_servers" {
  description = "The RPC addresses of Nomad's servers."
  type        = list(string)
}

variable "nomad_http_servers" {
  description = "Their HTTP addresses, unless those are the same hosts on port 4646."
  type        = list(string)
  default     = []
}

variable "etcd_endpoints" {
  type = list(string)
}

variable "trusted_proxies" {
  description = "The load balancer's addresses."
  type        = list(string)
  default     = []
}

locals {
  files = [
    "gateway_ca", "gateway_cert", "gateway_key",
    "nomad_ca", "nomad_cert", "nomad_key",
    "etcd_ca", "etcd_cert", "etcd_key",
  ]
}

job "orch-gateway" {
  group "gateway" {
    count = 2

    constraint {
      distinct_hosts = true
    }

    # Sessions move to the other gateway while one is replaced.
    update {
      max_parallel = 1
      auto_revert  = true
    }

    # Nomad's client has 4646.
    network {
      port "http" {
        static = 4700
      }
      port "rpc" {
        static = 4701
      }
    }

    volume "data" {
      type   = "host"
      source = "orch-gateway"
    }

    service {
      name     = "orch-gateway"
      provider = "nomad"
      port     = "http"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "gateway" {
      driver = "docker"
      user   = "4646:4646"

      config {
        image           = var.image
        args            = ["agent", "-config", "${NOMAD_TASK_DIR}/gateway.hcl"]
        network_mode    = "host"
        readonly_rootfs = true
        cap_drop        = ["all"]
      }

      volume_mount {
        volume      = "data"
        destination = "/var/lib/orch-gateway"
      }

      # Writes secrets/nomad_token.
      identity {
        file = true
      }

      dynamic "template" {
        for_each = local.files

        content {
          data          = "{{ with nomadVar \"nomad/jobs/orch-gateway\" }}{{ .${template.value} }}{{ end }}"
          destination   = "secrets/${template.value}.pem"
          perms         = "400"
          uid           = 4646
          gid           = 4646
          change_mode   = "signal"
          change_signal = "SIGHUP"
        }
      }

      template {
        destination = "local/gateway.hcl"
        data        = <<-END
          {{ $secrets := env "NOMAD_SECRETS_DIR" -}}
          name      = "{{ env "node.unique.name" }}"
          region    = "{{ env "NOMAD_REGION" }}"
          data_dir  = "/var/lib/orch-gateway"
          bind_addr = "{{ env "NOMAD_IP_http" }}"

          trusted_proxies = ${jsonencode(var.trusted_proxies)}

          server { enabled = true }
          audit { file = "/dev/stdout" }

          ports {
            http = {{ env "NOMAD_PORT_http" }}
            rpc  = {{ env "NOMAD_PORT_rpc" }}
          }

          tls {
            http      = true
            rpc       = true
            ca_file   = "{{ $secrets }}/gateway_ca.pem"
            cert_file = "{{ $secrets }}/gateway_cert.pem"
            key_file  = "{{ $secrets }}/gateway_key.pem"
          }

          store "etcd" {
            endpoints = ${jsonencode(var.etcd_endpoints)}
            ca_file   = "{{ $secrets }}/etcd_ca.pem"
            cert_file = "{{ $secrets }}/etcd_cert.pem"
            key_file  = "{{ $secrets }}/etcd_key.pem"
          }

          remote_region "{{ env "NOMAD_REGION" }}" {
            kind         = "nomad"
            servers      = ${jsonencode(var.nomad_servers)}
            http_servers = ${jsonencode(var.nomad_http_servers)}
            ca_file      = "{{ $secrets }}/nomad_ca.pem"
            cert_file    = "{{ $secrets }}/nomad_cert.pem"
            key_file     = "{{ $secrets }}/nomad_key.pem"
            token_file   = "{{ $secrets }}/nomad_token"
          }
        END
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
