# orch volume create examples/data.volume.hcl
type      = "host"
name      = "data"
plugin_id = "mkdir"

# mkdir sets no limit; other plugins make a volume of a size in this range.
capacity_min = "10MiB"
capacity_max = "1.5GiB"

capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

constraint {
  attribute = "${attr.kernel.name}"
  value     = "linux"
}

# Owned by nobody, the user of the exec driver's tasks.
parameters {
  mode = "0755"
  uid  = "65534"
}
