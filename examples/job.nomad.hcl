# orch job run -var greeting=hi examples/job.nomad.hcl
# orch alloc exec -job clock tail -f local/times

variable "greeting" {
  type    = string
  default = "hello"
}

job "clock" {
  group "clock" {
    count = 2

    update {
      min_healthy_time = "1s"
    }

    task "clock" {
      driver      = "raw_exec"
      kill_signal = "SIGTERM" # on the default SIGINT, the shell waits for its sleep

      env {
        MESSAGE = "${var.greeting} from ${node.unique.name}"
      }

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          while echo "$MESSAGE at $(date)" >> "${NOMAD_TASK_DIR}/times"; do
            sleep 10
          done
        SCRIPT
        ]
      }
    }
  }
}
