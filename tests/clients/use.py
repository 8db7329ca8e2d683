"""Reads the map and an allocation's field through the generated client."""

import sys

from enrich import AuthenticatedClient
from enrich.api.default import get_job_allocations, get_volume_map, get_volume_metrics
from enrich.models import Status

client = AuthenticatedClient(base_url=sys.argv[1], token=sys.argv[2])

found = get_volume_map.sync(
    client=client, namespace="prod", status=[Status.MISSING, Status.IN_USE]
)
for row in found.volumes:
    print(row.volume_name, row.status)
for allocation in get_job_allocations.sync("web", client=client, namespace="prod"):
    print(allocation.name, allocation.resolved_volumes["data"].volume_name)
metrics = get_volume_metrics.sync(client=client, namespace="prod")
print(metrics.split()[2])
