# One proxy on each node, in front of that node's agent. It serves browsers and scripts alike,
# and needs no ACL policy: callers bring their own tokens.

variable "image" {
  description = "An image built from the project's Dockerfile"
  type        = string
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

  update {
    max_parallel = 1
  }

  group "proxy" {
    network {
      port "http" {
        static = var.port
      }
    }

    service {
      name     = "nomad-enrich"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        path     = "/_enrich/ready"
        interval = "10s"
        timeout  = "5s"
      }
    }

    task "proxy" {
      driver = "docker"

      config {
        image        = var.image
        network_mode = "host"
      }

      env {
        NOMAD_ENRICH_LISTEN     = "${NOMAD_ADDR_http}"
        NOMAD_ENRICH_UPSTREAM   = var.upstream
        NOMAD_ENRICH_LOG_FORMAT = "json"
        NOMAD_ENRICH_THREADS    = "2"
      }

      # Time to leave the service catalog, then more than the drain timeout.
      shutdown_delay = "2s"
      kill_timeout   = "15s"

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
