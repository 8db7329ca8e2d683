# What the application in sidecar.nomad.hcl may read. Bind it to the job's identity:
#
#   nomad acl policy apply -namespace default -job app app-reads-volumes sidecar-policy.hcl

namespace "default" {
  # ResolvedVolumes needs only read-job. The rest, and the node block, are for the volume map.
  # Before Nomad 1.10, leave out host-volume-read.
  capabilities = ["read-job", "list-jobs", "csi-list-volume", "host-volume-read"]
}

node {
  policy = "read"
}
