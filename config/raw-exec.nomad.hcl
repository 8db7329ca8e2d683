# One proxy on each node, without Docker. Each node needs the binary, and the raw_exec driver enabled.

variable "binary" {
  default = "/usr/local/bin/nomad-enrich"
}

variable "upstream" {
  description = "The HTTP address of the agent on the same node"
  default     = "http://127.0.0.1:4646"
}

variable "port" {
  default = 4645
}

job "nomad-enrich" {
  type      = "system"
  node_pool = "all"

  group "proxy" {
    network {
      port "http" {
        static = var.port
      }
    }

    task "proxy" {
      driver = "raw_exec"

      config {
        command = var.binary
        args    = ["--listen", "${NOMAD_ADDR_http}", "--upstream", var.upstream, "--threads", "2"]
      }

      # More than the drain timeout.
      kill_timeout = "15s"

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
