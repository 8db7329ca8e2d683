// An allocation's page and its tasks' pages: each volume's real name, linked where the token may go.

import { address, hasStatus, nodePage, read } from "../shared/nomad.js";
import { cells, linksTo, textOf } from "./markup.js";
import { relabel } from "./patches.js";

/**
 * @typedef {import("../api").Allocation} Allocation
 * @typedef {import("./patches.js").Label} Label
 * @typedef {{ HostVolumes?: Record<string, { ID?: string }> | null }} NodeVolumes
 */

/**
 * @template T
 * @param {Promise<T>} reading
 * @returns {Promise<T | null>} `null` if the token may not read it.
 */
const ifAllowed = (reading) => reading.catch((error) => (hasStatus(error, 403) ? null : Promise.reject(error)));

/**
 * @param {Allocation} allocation
 * @returns {Promise<(name: string) => Label>}
 */
async function hostLabels({ NodeID, Namespace }) {
  /** @type {Promise<NodeVolumes>} A node that is gone has no volumes. */
  const reading = read(`/v1/node/${encodeURIComponent(NodeID)}`).catch((error) => (hasStatus(error, 404) ? {} : Promise.reject(error)));
  /** @type {Promise<{ ID: string, Name: string }[] | null>} A Nomad without dynamic host volumes sends no JSON. */
  const listing = read("/v1/volumes", { type: "host", node_id: NodeID, namespace: Namespace }).catch((error) =>
    error instanceof SyntaxError ? [] : Promise.reject(error),
  );
  const [node, dynamic] = await Promise.all([ifAllowed(reading), ifAllowed(listing)]);
  return (name) => {
    const id = dynamic?.find((volume) => volume.Name === name)?.ID;
    if (id) return { name, href: address(`/ui/storage/volumes/dynamic/${id}@${encodeURIComponent(Namespace)}`) };
    if (!node) return { name };
    return Object.hasOwn(node.HostVolumes ?? {}, name) ? { name, href: nodePage(NodeID) } : { name, note: "gone" };
  };
}

/**
 * @param {string} id
 * @param {string} namespace
 * @returns {Promise<boolean>}
 */
async function isCsiGone(id, namespace) {
  // The volume's own record would hold every allocation that uses it. A prefix sorts first.
  /** @type {{ ID: string }[] | null} */
  const found = await ifAllowed(read("/v1/volumes", { type: "csi", prefix: id, per_page: "1", namespace }));
  return found !== null && found[0]?.ID !== id;
}

/**
 * @param {import("./visit.js").Visit} visit
 * @param {string} id
 * @returns {import("./visit.js").Plan}
 */
export function allocationPlan(visit, id) {
  /** @type {Map<string, Label>} By alias. */
  const labels = new Map();
  visit.attempt(async () => {
    /** @type {Allocation} */
    const allocation = await read(`/v1/allocation/${encodeURIComponent(id)}`);
    const volumes = Object.entries(allocation.ResolvedVolumes ?? {});
    for (const [alias, { Type, VolumeName: name, UIPath }] of volumes) {
      labels.set(alias, { name, href: Type === "csi" ? UIPath : null });
      if (Type === "csi") visit.attempt(async () => (await isCsiGone(name, allocation.Namespace)) && labels.set(alias, { name, note: "gone" }));
    }
    const hosts = volumes.filter(([, volume]) => volume.Type === "host");
    if (!hosts.length) return;
    visit.attempt(async () => {
      const labelOf = await hostLabels(allocation);
      hosts.forEach(([alias, { VolumeName }]) => labels.set(alias, labelOf(VolumeName)));
    });
  });

  /** @type {(item: Element) => string} */
  const aliasOf = (item) => textOf(item.querySelector("strong")).replace(/ ?:$/, "");
  return () => {
    if (!linksTo(document.querySelector(".tabs.is-subnav"), `/ui/allocations/${id}`)) return [];
    const items = cells("Tasks", "Volumes").flatMap(([cell]) => [...cell.querySelectorAll("li")]);
    return [
      ...items.flatMap((item) => relabel(item, labels.get(aliasOf(item)))),
      ...cells("Volumes", "Name", "Client Source").flatMap(([alias, source]) => relabel(source, labels.get(textOf(alias)))),
    ];
  };
}
