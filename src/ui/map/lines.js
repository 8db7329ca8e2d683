// Sorts the rows into boxes and lines: by namespace and source, or by node.

import { rowKey } from "../shared/nomad.js";
import { drainControls } from "./drain.js";
import { naturalOrder, nodeLabel } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {{ key: string, rows: Row[], isStrip: boolean }} Line The indexes of one source, or one volume.
 * @typedef {{ key: string, title: string, lines: Line[], controls?: HTMLElement[] }} Box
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

/** @type {(rows: Row[]) => Row[]} */
const inOrder = (rows) =>
  rows.toSorted((a, b) => naturalOrder(a.Source, b.Source) || (a.Index ?? -1) - (b.Index ?? -1));

/**
 * @param {Row[]} rows
 * @returns {Box[]}
 */
export function byNamespace(rows) {
  // Static host volumes have no namespace, but their missing siblings have the job's. They belong
  // in one strip, or the gap would not show.
  const homes = new Map(
    rows
      .filter((row) => row.Type === "host" && !row.NodeID && row.Index !== null)
      .map((row) => [row.Source, row.Namespace]),
  );
  /** @type {(row: Row) => string} */
  const homeOf = (row) => row.Namespace ?? (row.Index === null ? null : homes.get(row.Source)) ?? "";
  return groups(rows, homeOf).map(([namespace, members]) => ({
    key: namespace,
    title: namespace ? `Namespace ${namespace}` : "Static host volumes",
    lines: groups(inOrder(members), (row) =>
      row.Index === null ? rowKey(row) : JSON.stringify([namespace, row.Type, row.Source]),
    ).map(([key, rows]) => ({
      key,
      rows,
      isStrip: rows[0].Index !== null,
    })),
  }));
}

/**
 * @param {import("../api").VolumeMap} map
 * @returns {Box[]}
 */
export function byNode({ Volumes, Drain }) {
  const rowsByNode = new Map(groups(Volumes, (row) => row.NodeID ?? ""));
  // A node without host volumes can still have CSI users, and one that is gone can still have volumes.
  const names = new Map(Drain?.Nodes.map(({ ID, Name }) => [ID, Name]));
  rowsByNode.forEach(([first], id) => names.set(id, nodeLabel(first)));
  const boxes = [...names].map(([key, name]) => {
    const rows = inOrder(rowsByNode.get(key) ?? []);
    const lines = rows.map((row) => ({ key: rowKey(row), rows: [row], isStrip: false }));
    return { key, title: `Node ${name}`, controls: drainControls(key, rows), lines };
  });
  return boxes.sort((a, b) => naturalOrder(a.title, b.title));
}
