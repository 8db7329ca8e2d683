// The field in njs. Stubs get their group's volumes for free, with no lookup.

const FREE = { data: { Source: "data", Type: "host", PerAlloc: true, ReadOnly: false } };

/**
 * @param {Record<string, any>} allocation
 * @returns {void}
 */
function addField(allocation) {
  const job = allocation.Job;
  const volumes = job ? job.TaskGroups.find((group) => group.Name === allocation.TaskGroup).Volumes : FREE;
  const field = {};
  for (const alias in volumes) {
    const volume = volumes[alias];
    field[alias] = {
      VolumeName: volume.Source + (volume.PerAlloc ? allocation.Name.slice(allocation.Name.lastIndexOf("[")) : ""),
      Source: volume.Source,
      Type: volume.Type,
      PerAlloc: volume.PerAlloc,
      ReadOnly: volume.ReadOnly,
      Namespace: allocation.Namespace,
      UIPath: "/ui/clients/" + allocation.NodeID,
    };
  }
  allocation.ResolvedVolumes = field;
}

/**
 * @param {any} request nginx's request object.
 * @returns {void}
 */
function enrich(request) {
  request.subrequest("/nomad" + request.uri, (reply) => {
    const body = JSON.parse(reply.responseText);
    (Array.isArray(body) ? body : [body]).forEach(addField);
    request.return(200, JSON.stringify(body));
  });
}

export default { enrich };
