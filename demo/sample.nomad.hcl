job "sample" {
  group "sample" {
    task "sample" {
      driver = "raw_exec"

      config {
        command = "sleep"
        args    = ["infinity"]
      }
    }
  }
}
