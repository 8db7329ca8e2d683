# Beside map-policy.hcl, lets `--drain` and `--check --strict --job-file` ask Nomad's scheduler.
# A plan stores nothing.

namespace "*" {
  # A Nomad that doesn't know plan-job asks for submit-job, which also lets the token run jobs.
  capabilities = ["plan-job"]
}
