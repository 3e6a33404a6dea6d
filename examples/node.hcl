# A node. It dials the servers and listens on nothing.
# Make its certificate with `orch tls cert create -client`.

data_dir = "/var/lib/orch"

client {
  enabled = true
  servers = ["orch.example.com:4647"]

  meta {
    rack = "r1"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

tls {
  rpc       = true
  ca_file   = "/etc/orch/nomad-agent-ca.pem"
  cert_file = "/etc/orch/global-client-nomad.pem"
  key_file  = "/etc/orch/global-client-nomad-key.pem"
}
