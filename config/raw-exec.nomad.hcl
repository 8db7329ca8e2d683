# One proxy on each node, without Docker. Each node needs the binary, and the raw_exec driver enabled.

variable "binary" {
  default = "/usr/local/bin/nomad-enrich"
}

variable "user" {
  description = "Who runs the proxy, such as nobody. Without it, that is the agent's user, usually root."
  default     = ""
}

variable "upstream" {
  description = "The HTTP address of the agent on the same node"
  default     = "http://127.0.0.1:4646"
}

variable "port" {
  default = 4645
}

locals {
  tls_files     = ["ca_cert", "client_cert", "client_key", "listen_cert", "listen_key", "listen_client_ca"]
  with_variable = "{{ if nomadVarExists \"nomad/jobs/nomad-enrich\" }}{{ with nomadVar \"nomad/jobs/nomad-enrich\" }}"
}

job "nomad-enrich" {
  type      = "system"
  node_pool = "all"

  update {
    max_parallel = 1
  }

  group "proxy" {
    # Time to leave the service catalog.
    shutdown_delay = "2s"

    network {
      port "http" {
        static = var.port
      }

      # Health and metrics only. It never has TLS, so that the check needs no certificate.
      port "status" {}
    }

    service {
      name     = "nomad-enrich"
      provider = "nomad"
      port     = "http"

      check {
        type     = "http"
        port     = "status"
        path     = "/_enrich/ready"
        interval = "10s"
        timeout  = "5s"
      }
    }

    service {
      name     = "nomad-enrich-status"
      provider = "nomad"
      port     = "status"
    }

    task "proxy" {
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.binary
      }

      env {
        NOMAD_ENRICH_LISTEN        = "${NOMAD_ADDR_http}"
        NOMAD_ENRICH_STATUS_LISTEN = "${NOMAD_ADDR_status}"
        NOMAD_ENRICH_UPSTREAM      = var.upstream
        NOMAD_ENRICH_THREADS       = "2"
      }

      # TLS is optional, and comes from the variable nomad/jobs/nomad-enrich; see docs/install.md.
      dynamic "template" {
        for_each = local.tls_files

        content {
          destination   = "secrets/${template.value}"
          data          = "${local.with_variable}{{ range $name, $value := . }}{{ if eq $name \"${template.value}\" }}{{ $value }}{{ end }}{{ end }}{{ end }}{{ end }}"
          change_mode   = "signal"
          change_signal = "SIGHUP"
        }
      }

      # Each item of the variable becomes the setting of its name.
      template {
        destination = "secrets/settings"
        env         = true
        data        = <<-END
          ${local.with_variable}{{ range $name, $value := . }}
          {{ if "${join(" ", local.tls_files)}" | split " " | contains $name }}
          NOMAD_ENRICH_{{ $name | toUpper }}={{ env "NOMAD_SECRETS_DIR" }}/{{ $name }}
          {{ else }}
          NOMAD_ENRICH_{{ $name | toUpper }}={{ $value.Value | toJSON }}
          {{ end }}{{ end }}{{ end }}{{ end }}
        END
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
