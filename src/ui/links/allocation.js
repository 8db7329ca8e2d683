// An allocation's page and its tasks' pages: each volume's real name, linked where the token may go.

import { address, hasStatus, nodePage, read } from "../shared/nomad.js";
import { cells, linksTo, textOf } from "./markup.js";
import { relabel } from "./patches.js";

/**
 * @typedef {import("../nomad").Allocation} Allocation
 * @typedef {import("./patches.js").Label} Label
 * @typedef {{ HostVolumes?: Record<string, { ID?: string }> | null }} NodeVolumes
 * @typedef {{ ID: string, Name: string, CreateIndex: number }} DynamicVolume
 */

const GONE = { text: "gone", reason: "This volume has been deleted." };

/**
 * @template T
 * @param {Promise<T>} reading
 * @returns {Promise<T | null>} `null` if the token may not read it.
 */
const ifAllowed = (reading) => reading.catch((error) => (hasStatus(error, 403) ? null : Promise.reject(error)));

/**
 * A token that may not gets an empty list, so only the answer for one that doesn't exist tells.
 * @param {string} namespace
 * @returns {Promise<boolean>}
 */
const mayReadHostVolumes = (namespace) =>
  read("/v1/volume/host/00000000-0000-0000-0000-000000000000", { namespace }).catch((error) => hasStatus(error, 404));

/**
 * @param {Allocation} allocation
 * @returns {Promise<(name: string) => Label>}
 */
async function hostLabels({ NodeID, Namespace, CreateIndex, ClientStatus }) {
  /** @type {Promise<NodeVolumes>} A node that is gone has no volumes. */
  const reading = read(`/v1/node/${encodeURIComponent(NodeID)}`).catch((error) =>
    hasStatus(error, 404) ? {} : Promise.reject(error),
  );
  /** @type {Promise<DynamicVolume[] | null>} A Nomad without dynamic host volumes sends no JSON. */
  const listing = read("/v1/volumes", { type: "host", node_id: NodeID, namespace: Namespace }).catch((error) =>
    error instanceof SyntaxError ? [] : Promise.reject(error),
  );
  const [node, dynamic] = await Promise.all([ifAllowed(reading), ifAllowed(listing)]);
  const isWhole = dynamic?.length || (ClientStatus !== "running" && (await mayReadHostVolumes(Namespace)));

  return (name) => {
    // A volume that was made after the allocation is another one with the same name.
    const id = dynamic?.find((volume) => volume.Name === name && volume.CreateIndex < CreateIndex)?.ID;
    if (id) return { name, href: address(`/ui/storage/volumes/dynamic/${id}@${encodeURIComponent(Namespace)}`) };
    if (!node) return { name };
    const onNode = new Map(Object.entries(node.HostVolumes ?? {})).get(name);
    if (!onNode) return { name, mark: GONE };
    // A running allocation has whatever its node has under that name, even another namespace's volume.
    if (!onNode.ID || ClientStatus === "running") return { name, href: nodePage(NodeID) };
    return isWhole ? { name, mark: GONE } : { name };
  };
}

/**
 * @param {string} id
 * @param {string} namespace
 * @returns {Promise<boolean>}
 */
async function isCsiGone(id, namespace) {
  // The list is cheaper than the volume's own document, and an exact match is its first entry.
  /** @type {{ ID: string }[] | null} */
  const found = await ifAllowed(read("/v1/volumes", { type: "csi", prefix: id, per_page: "1", namespace }));
  return found !== null && found[0]?.ID !== id;
}

/**
 * @param {Allocation} allocation
 * @returns {Promise<Map<string, Label>>} By alias.
 */
async function checkedLabels(allocation) {
  const volumes = Object.entries(allocation.ResolvedVolumes ?? {});
  const hasHostVolume = volumes.some(([, { Type }]) => Type === "host");
  const hostLabel = hasHostVolume ? await hostLabels(allocation) : null;
  /** @type {Map<string, Label>} */
  const labels = new Map();
  for (const [alias, { Type, VolumeName: name }] of volumes) {
    if (Type === "host" && hostLabel) labels.set(alias, hostLabel(name));
    if (Type === "csi" && (await isCsiGone(name, allocation.Namespace))) labels.set(alias, { name, mark: GONE });
  }
  return labels;
}

/**
 * @param {import("./visit.js").Visit} visit
 * @param {string} id
 * @returns {import("./visit.js").Plan}
 */
export function allocationPlan(visit, id) {
  /** @type {import("../shared/feed.js").Feed<Map<string, Label>> | undefined} */
  let checked;
  /** @type {Allocation} */
  let latest;
  const allocation = visit.follow(async () => {
    latest = await read(`/v1/allocation/${encodeURIComponent(id)}`);
    checked ??= visit.follow(() => checkedLabels(latest));
    return latest;
  });

  /** @type {(alias: string) => Label | undefined} An allocation's names never change, so they don't go stale. */
  const labelOf = (alias) => {
    const volume = new Map(Object.entries(allocation.value?.ResolvedVolumes ?? {})).get(alias);
    if (!volume) return undefined;
    return (
      checked?.current?.get(alias) ?? { name: volume.VolumeName, href: volume.Type === "csi" ? volume.UIPath : null }
    );
  };
  /** @type {(item: Element) => string} */
  const aliasOf = (item) => textOf(item.querySelector("strong")).replace(/ ?:$/, "");
  return () => {
    if (!linksTo(document.querySelector(".tabs.is-subnav"), `/ui/allocations/${id}`)) return [];
    const items = cells("Tasks", "Volumes").flatMap(([cell]) => [...cell.querySelectorAll("li")]);
    return [
      ...items.flatMap((item) => relabel(item, labelOf(aliasOf(item)))),
      ...cells("Volumes", "Name", "Client Source").flatMap(([alias, source]) =>
        relabel(source, labelOf(textOf(alias))),
      ),
    ];
  };
}
