# One of several gateways to a Nomad cluster whose region is "global". Those that share an etcd are
# one service. Nomad judges the tokens.

data_dir = "/var/lib/orch-gateway"

server {
  enabled = true
}

# Where callers and the other gateways reach this one. Its certificate must have this name.
advertise {
  http = "gw1.example"
  rpc  = "gw1.example"
}

store "etcd" {
  endpoints = ["https://etcd1.example:2379", "https://etcd2.example:2379", "https://etcd3.example:2379"]
  ca_file   = "/etc/orch/etcd/ca.pem"
  cert_file = "/etc/orch/etcd/client.pem"
  key_file  = "/etc/orch/etcd/client-key.pem"
}

# HTTPS, and the links between gateways. This CA is orch's own, so Nomad does not trust these files.
tls {
  http      = true
  rpc       = true
  ca_file   = "/etc/orch/gateways/nomad-agent-ca.pem"
  cert_file = "/etc/orch/gateways/global-server-nomad.pem"
  key_file  = "/etc/orch/gateways/global-server-nomad-key.pem"
}

# The link to Nomad, with a client certificate of Nomad's CA. Requests are passed to the same hosts
# on port 4646, unless http_servers names others.
remote_region "global" {
  kind      = "nomad"
  servers   = ["nomad1.example:4647", "nomad2.example:4647"]
  ca_file   = "/etc/orch/nomad/nomad-agent-ca.pem"
  cert_file = "/etc/orch/nomad/global-client-nomad.pem"
  key_file  = "/etc/orch/nomad/global-client-nomad-key.pem"

  # Optional: with it, a gateway takes sessions over without waiting for their callers.
  token_file = "/etc/orch/nomad/token"
}
