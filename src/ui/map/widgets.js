// The small parts that the page's list and panel share.

import { element } from "../shared/dom.js";

/** @typedef {import("../api").Status} Status */

/** @type {Record<Status, string>} In the order shown. */
export const MEANINGS = {
  missing: "A job needs it or an allocation uses it, and it doesn't exist.",
  "in-use": "An allocation uses it, or Nomad still holds a claim on it.",
  idle: "It exists and a job wants it, but nothing uses it now.",
  unused: "It exists and no job wants it. That doesn't make its data disposable.",
  unknown: "This token can't tell, or the volume is not ready.",
};

/** @type {(row: import("../api").Row) => string} */
export const nodeLabel = (row) => row.NodeName ?? row.NodeID?.slice(0, 8) ?? "";

/** Compares as people do: `pvc-2` comes before `pvc-10`. */
export const naturalOrder = new Intl.Collator(undefined, { numeric: true }).compare;

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(status: Status) => HTMLElement} */
export const badge = (status) => element("span", { class: `badge ${status}` }, status);

/** @type {(kind: "info" | "warning" | "error", title: string, ...text: (Node | string)[]) => HTMLElement} */
export const notice = (kind, title, ...text) =>
  element("div", { class: `notice ${kind}` }, element("strong", {}, title), ...text);

/**
 * Gives a parent these children, and leaves in place each old one that looks the same. So a
 * redraw keeps focus, selection and scroll wherever nothing has changed.
 * @param {Element} parent
 * @param {Element[]} children
 * @returns {void}
 */
export function refill(parent, children) {
  const old = [...parent.children];
  arrange(
    parent,
    children.map((child, position) => (child.isEqualNode(old[position] ?? null) ? old[position] : child)),
  );
}

/**
 * Gives a parent these children, and moves only those that are out of place.
 * @param {Element} parent
 * @param {Element[]} children
 * @returns {void}
 */
export function arrange(parent, children) {
  const kept = new Set(children);
  [...parent.children].filter((child) => !kept.has(child)).forEach((child) => child.remove());
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}
