# A server. Make the certificates with `orch tls ca create` and `orch tls cert create -server`,
# and run `orch acl bootstrap` as root on its machine.

data_dir = "/var/lib/orch"

server {
  enabled = true
}

acl {
  enabled = true
}

tls {
  http      = true
  rpc       = true
  ca_file   = "/etc/orch/nomad-agent-ca.pem"
  cert_file = "/etc/orch/global-server-nomad.pem"
  key_file  = "/etc/orch/global-server-nomad-key.pem"
}
