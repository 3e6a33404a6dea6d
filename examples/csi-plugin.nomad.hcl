# Runs a CSI plugin on every node: orch job run examples/csi-plugin.nomad.hcl
# Replace the command and its arguments with your plugin's.
job "storage" {
  type = "system"

  task "plugin" {
    driver = "raw_exec"

    config {
      command = "/usr/local/bin/csi-plugin"
      args    = ["--endpoint", "${CSI_ENDPOINT}", "--nodeid", "${node.unique.name}"]
    }

    csi_plugin {
      id   = "storage"
      type = "monolith"
    }
  }
}
