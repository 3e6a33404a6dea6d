# A gateway to a Nomad cluster whose region is "global". Nomad judges the tokens.

data_dir = "/var/lib/orch-gateway"

server {
  enabled = true
}

# Nothing links to a gateway that is alone. For several, see gateways.hcl.
addresses {
  rpc = "127.0.0.1"
}

tls {
  http      = true
  cert_file = "/etc/orch/gateway.pem"
  key_file  = "/etc/orch/gateway-key.pem"
}

# Requests are passed to the same hosts on port 4646, unless http_servers names others.
remote_region "global" {
  kind      = "nomad"
  servers   = ["nomad1.example:4647", "nomad2.example:4647"]
  ca_file   = "/etc/orch/nomad-agent-ca.pem"
  cert_file = "/etc/orch/global-client-nomad.pem"
  key_file  = "/etc/orch/global-client-nomad-key.pem"
}
