# orch volume create examples/csi.volume.hcl
# To register storage that exists instead, add its external_id.
type      = "csi"
id        = "database"
name      = "database"
plugin_id = "storage"

capacity_min = "10MiB"
capacity_max = "1.5GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type     = "ext4"
  mount_flags = ["noatime"]
}

# The plugin's manual says which secrets, parameters and segments it takes.
secrets {
  password = "change-me"
}

parameters {
  tier = "fast"
}

topology_request {
  required {
    topology {
      segments { rack = "r1" }
    }
  }
}
