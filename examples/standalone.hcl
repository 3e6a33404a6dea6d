# A server and a node on one machine, reachable only from it. See orch.hcl(5).
# `sudo orch acl bootstrap` prints the first management token.

data_dir  = "/var/lib/orch"
bind_addr = "127.0.0.1"

server {
  enabled = true
}

acl {
  enabled = true
}

client {
  enabled = true
}

# The exec driver isolates tasks. This one runs them on the host, as root.
plugin "raw_exec" {
  config {
    enabled = false
  }
}
