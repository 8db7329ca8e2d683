// Changes the cluster under an open page. Each test has a namespace of its own.

import { setTimeout } from "node:timers/promises";
import { lab, nomad } from "./session.js";

export const perAlloc = (Source, Type = "host") => ({ ...shared(Source, Type), PerAlloc: true });

export const shared = (
  Source,
  Type = "host",
  AccessMode = Type === "csi" ? "multi-node-multi-writer" : "single-node-writer",
) => ({
  Type,
  Source,
  AccessMode,
  AttachmentMode: "file-system",
});

export async function eventually(check) {
  for (let tries = 0; tries < 450; tries++) {
    const found = await check();
    if (found) return found;
    await setTimeout(200);
  }
  throw new Error(`gave up waiting for ${check}`);
}

export async function namespaceCalled(Namespace) {
  await nomad("PUT", `/v1/namespace/${Namespace}`, { Name: Namespace });
  const api = (method, path, body) =>
    nomad(method, `/v1/${path}${path.includes("?") ? "&" : "?"}namespace=${Namespace}`, body);
  const allocations = (id) => api("GET", `job/${encodeURIComponent(id)}/allocations`);
  const space = {
    api,
    register(ID, Count, volumes, extra = {}, Update = extra.Type ? null : { MaxParallel: 0 }) {
      const Volumes = Object.fromEntries(
        Object.entries(volumes).map(([Name, request]) => [Name, { Name, ...request }]),
      );
      const VolumeMounts = Object.keys(volumes).map((Volume) => ({ Volume, Destination: `/mnt/${Volume}` }));
      const task = {
        Name: "main",
        Driver: "exec",
        Config: lab.taskConfig,
        VolumeMounts,
        Resources: { CPU: 20, MemoryMB: 32 },
        LogConfig: { Disabled: true },
      };

      const group = { Name: "app", Count, Volumes, Update, Tasks: [task], EphemeralDisk: { SizeMB: 200 } };
      return api("PUT", "jobs", { Job: { ID, Namespace, Datacenters: ["dc1"], TaskGroups: [group], ...extra } });
    },
    running: (id) => eventually(async () => (await allocations(id)).find((stub) => stub.ClientStatus === "running")),
    async stop(id) {
      await api("DELETE", `job/${encodeURIComponent(id)}`);
      await eventually(async () => (await allocations(id)).every((stub) => stub.ClientStatus === "complete"));
    },
    async hostVolume(Name, NodeID = lab.node) {
      const modes = ["single-node-writer", "single-node-single-writer"];
      const RequestedCapabilities = modes.map((AccessMode) => ({ AccessMode, AttachmentMode: "file-system" }));
      const { Volume } = await api("PUT", "volume/host/create", {
        Volume: { Name, Namespace, NodeID, PluginID: "mkdir", RequestedCapabilities },
      });
      await eventually(async () => (await api("GET", `volume/host/${Volume.ID}`)).State === "ready");
      return Volume.ID;
    },
    async deleteHostVolume(id) {
      await api("DELETE", `volume/host/${id}`);
      await eventually(
        async () => !JSON.stringify((await nomad("GET", `/v1/node/${lab.node}`)).HostVolumes).includes(id),
      );
    },
    async csiVolume(ID) {
      const model = await nomad("GET", "/v1/volume/csi/big?namespace=ops");
      await api("PUT", `volume/csi/${ID}`, {
        Volumes: [{ ...model, ID, Name: ID, Namespace, ExternalID: `${Namespace}-${ID}` }],
      });
    },
    async token(rules) {
      await nomad("PUT", `/v1/acl/policy/${Namespace}`, { Name: Namespace, Rules: rules });
      return (await nomad("PUT", "/v1/acl/token", { Type: "client", Policies: [Namespace] })).SecretID;
    },
  };
  return space;
}
