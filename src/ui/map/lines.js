// Sorts the rows into boxes and lines: by namespace and source, or by node.

import { rowKey } from "../shared/nomad.js";
import { nodeLabel } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {{ key: string, rows: Row[], isStrip: boolean }} Line The indexes of one source, or one volume.
 * @typedef {{ key: string, title: string, lines: Line[], verdict?: { text: string, isBad: boolean } }} Box
 */

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string} keyOf
 * @returns {[string, T[]][]} In the order of first appearance.
 */
function groups(items, keyOf) {
  /** @type {Map<string, T[]>} */
  const all = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!all.get(key)?.push(item)) all.set(key, [item]);
  }
  return [...all];
}

/**
 * @param {Row[]} rows
 * @returns {Box[]}
 */
export function byNamespace(rows) {
  // Static host volumes have no namespace, but their missing siblings have the job's. They belong
  // in one strip, or the gap would not show.
  const homes = new Map(rows.filter((row) => row.Type === "host" && !row.NodeID && row.Index !== null).map((row) => [row.Source, row.Namespace]));
  /** @type {(row: Row) => string} */
  const homeOf = (row) => row.Namespace ?? (row.Index === null ? null : homes.get(row.Source)) ?? "";
  return groups(rows, homeOf).map(([namespace, members]) => ({
    key: namespace,
    title: namespace ? `Namespace ${namespace}` : "Static host volumes",
    lines: groups(members, (row) => (row.Index === null ? rowKey(row) : JSON.stringify([namespace, row.Type, row.Source]))).map(([key, rows]) => ({
      key,
      rows: rows.sort((a, b) => (a.Index ?? 0) - (b.Index ?? 0)),
      isStrip: rows[0].Index !== null,
    })),
  }));
}

/**
 * @param {Row[]} rows
 * @returns {Box[]}
 */
export function byNode(rows) {
  const boxes = groups(rows, (row) => row.NodeID ?? "").map(([key, members]) => {
    const stranded = members.filter((row) => row.DrainStrands);
    const victims = stranded.flatMap((row) => (row.Allocations.length ? row.Allocations.map((user) => user.Name) : row.WantedBy.map((want) => `job ${want.JobID}`)));
    const calm = "This view cannot tell whether a drain would strand a job.";
    return {
      key,
      title: `Node ${nodeLabel(members[0])}`,
      verdict: { text: victims.length ? `A drain would strand ${[...new Set(victims)].join(", ")}.` : calm, isBad: victims.length > 0 },
      lines: members.map((row) => ({ key: rowKey(row), rows: [row], isStrip: false })),
    };
  });
  return boxes.sort((a, b) => a.title.localeCompare(b.title, undefined, { numeric: true }));
}
