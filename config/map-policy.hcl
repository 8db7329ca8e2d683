# Reads the whole volume map, and changes nothing.

namespace "*" {
  # Before Nomad 1.10, leave out host-volume-read. parse-job is for job files in HCL.
  capabilities = ["list-jobs", "read-job", "parse-job", "csi-list-volume", "host-volume-read"]
}

# For `--plugin`, which looks for a CSI plugin of that name.
plugin {
  policy = "read"
}

node {
  policy = "read"
}
