// Draws the volumes: a strip for each indexed source, and a row for each other volume.

import { badge, element } from "./map-dom.js";

/**
 * @typedef {import("./api").Row} Row
 * @typedef {{ namespace: string | null, rows: Row[] }} Line One strip, or one plain volume.
 * @typedef {(row: Row) => void} Open
 */

/** @type {(row: Row) => HTMLElement[]} */
const codes = (row) => row.Problems.map(({ Code, Message }) => element("small", { class: "problem", title: Message }, Code));

/**
 * Static host volumes have no namespace, but their missing siblings have the job's. They belong
 * in one strip, or the gap would not show.
 * @param {Row[]} rows
 * @returns {Line[]} In the order of the rows.
 */
export function toLines(rows) {
  /** @type {Map<string, Line>} */
  const lines = new Map();
  /** @type {Map<string, string>} */
  const namespaceByWant = new Map();
  for (const [position, row] of rows.entries()) {
    const wants = row.WantedBy.map((want) => JSON.stringify([row.Type, row.Source, want.JobID, want.TaskGroup]));
    const adopted = row.Index === null ? null : wants.map((want) => namespaceByWant.get(want)).find(Boolean);
    const namespace = row.Namespace ?? adopted ?? null;
    if (namespace) wants.forEach((want) => namespaceByWant.set(want, namespace));
    const key = row.Index === null ? `${position}` : JSON.stringify([namespace, row.Type, row.Source]);
    const line = lines.get(key) ?? { namespace, rows: [] };
    line.rows.push(row);
    lines.set(key, line);
  }
  lines.forEach((line) => line.rows.sort((a, b) => (a.Index ?? 0) - (b.Index ?? 0)));
  return [...lines.values()];
}

/**
 * @param {Row[]} rows
 * @param {boolean} isComplete A gap in a strip that a filter has thinned out would say nothing.
 * @param {Open} open
 * @returns {HTMLElement}
 */
function strip(rows, isComplete, open) {
  // A static host volume that no job wants has no row, though it may exist.
  const isPerAlloc = rows.some((row) => row.WantedBy.some((want) => want.Index !== null));
  const showsGaps = isComplete && isPerAlloc && rows.every((row) => row.Namespace !== null);
  const list = element("div", { class: "strip" });
  let next = 0;
  for (const [position, row] of rows.entries()) {
    const index = row.Index ?? 0;
    if (showsGaps && index > next) {
      const range = index - next > 1 ? `${next}–${index - 1}` : `${next}`;
      list.append(element("span", { class: "cell gap" }, element("b", {}, range), "none"));
    }
    next = index + 1;
    const hasTwin = [rows[position - 1], rows[position + 1]].some((other) => other?.Index === index);
    const node = hasTwin && row.NodeID ? ` on ${row.NodeID.slice(0, 8)}` : "";
    const attributes = { class: `cell ${row.Status}`, "aria-label": `${row.VolumeName} ${row.Status}${node}` };
    const cell = element("button", attributes, element("b", {}, `${index}`), row.Status + node, ...codes(row));
    cell.addEventListener("click", () => open(row));
    list.append(cell);
  }
  return list;
}

/**
 * @param {Row[]} rows
 * @param {boolean} isComplete
 * @param {Open} open
 * @returns {HTMLElement}
 */
function line(rows, isComplete, open) {
  const [first] = rows;
  const jobs = new Set(rows.flatMap((row) => [...row.WantedBy, ...row.Allocations].map((each) => each.JobID)));
  const kind = first.Type === "csi" ? "CSI" : "host";
  const node = first.Index === null && first.NodeID ? [`node ${first.NodeID.slice(0, 8)}`] : [];
  const about = element("small", {}, [kind, ...node, jobs.size ? [...jobs].join(", ") : "no job"].join(" · "));
  if (first.Index !== null) {
    const name = element("div", {}, element("strong", {}, first.Source), about);
    return element("li", { class: "line" }, name, strip(rows, isComplete, open));
  }
  const name = element("button", { class: "link" }, first.VolumeName);
  name.addEventListener("click", () => open(first));
  return element("li", { class: "line" }, element("div", {}, name, about), element("div", {}, badge(first.Status), ...codes(first)));
}

/**
 * @param {Line[]} lines
 * @param {boolean} isComplete
 * @param {Open} open
 * @returns {HTMLElement[]} A box for each namespace.
 */
export function sections(lines, isComplete, open) {
  /** @type {Map<string | null, HTMLElement>} */
  const lists = new Map();
  for (const { namespace, rows } of lines) {
    const list = lists.get(namespace) ?? element("ul", {});
    list.append(line(rows, isComplete, open));
    lists.set(namespace, list);
  }
  return [...lists].map(([namespace, list]) => {
    const title = namespace === null ? "Static host volumes" : `Namespace ${namespace}`;
    return element("section", { class: "box" }, element("h2", {}, title), list);
  });
}
