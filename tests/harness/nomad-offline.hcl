# Every Nomad agent gets these settings first. They keep it from contacting cloud metadata
# addresses, an update server, Consul, Vault and Docker.

bind_addr                   = "127.0.0.1"
disable_update_check        = true
disable_anonymous_signature = true

advertise {
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

client {
  network_interface = "lo"
  cpu_total_compute = 4000

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.denylist"      = "docker,java,qemu"

    # The harness sets TMPDIR for the agent's own sockets. A task should not inherit it.
    "env.denylist" = "TMPDIR"
  }
}
