# The proxy beside one application, reaching Nomad through the Task API socket (Nomad 1.5+).
# That needs no address and no TLS files. docs/operations.md says what 64 MB of memory allows.
# The application sends its own token; sidecar-policy.hcl says what that may read.
# The socket refuses the UI's page, so browsers need system.nomad.hcl instead.

variable "image" {
  description = "An image built from the project's Dockerfile"
  type        = string
}

job "app" {
  group "app" {
    # The tasks share one loopback interface, which nothing outside can reach.
    network {
      mode = "bridge"
    }

    task "nomad-enrich" {
      driver = "docker"

      lifecycle {
        hook    = "prestart"
        sidecar = true
      }

      config {
        image = var.image
      }

      env {
        NOMAD_ENRICH_LISTEN   = "127.0.0.1:4645"
        NOMAD_ENRICH_UPSTREAM = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        NOMAD_ENRICH_THREADS  = "1"
      }

      kill_timeout = "15s"

      # The proxy fits its buffers and caches to this limit.
      resources {
        cpu    = 100
        memory = 64
      }
    }

    # Replace this task with your own.
    task "app" {
      driver = "docker"

      identity {
        env = true
      }

      env {
        NOMAD_ADDR = "http://127.0.0.1:4645"
      }

      config {
        image   = "curlimages/curl"
        command = "/bin/sh"
        args = [
          "-c",
          "while sleep 1; do curl -sS -H \"X-Nomad-Token: $NOMAD_TOKEN\" \"$NOMAD_ADDR/v1/allocations\"; echo; sleep 59; done",
        ]
      }
    }
  }
}
