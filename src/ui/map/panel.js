// The panel for one volume.

import { element } from "../shared/dom.js";
import { Feed } from "../shared/feed.js";
import { hasStatus, read, readMap } from "../shared/nomad.js";
import { describe } from "./details.js";
import { focusRow } from "./list.js";
import { findRow, splitKey } from "./search.js";
import { byId, refill } from "./widgets.js";

/**
 * @typedef {import("../api").VolumeMap} VolumeMap
 *
 * @typedef {object} CloseUp The map of one name, with the details that take reads of their own.
 * @property {string} key
 * @property {string} signature What the whole map said of that name when this was asked for.
 * @property {Feed<VolumeMap>} feed
 * @property {AbortController} ending
 */

const PANEL_POLL_MS = 3000;
/** A warning may be a denial, which no retry cures, so these are rare. */
const WARNING_RETRY_MS = 30_000;

const dialog = /** @type {HTMLDialogElement} */ (byId("details"));

/** @type {CloseUp | null} */
let closeUp = null;

/** @returns {Promise<string>} It changes when a node stops or starts taking work. */
async function closedNodes() {
  const filter = 'Status != "ready" or SchedulingEligibility != "eligible"';
  /** @type {{ ID: string }[]} */
  const nodes = await read("/v1/nodes", { filter }).catch((error) =>
    hasStatus(error, 403) ? [] : Promise.reject(error),
  );
  return nodes.map(({ ID }) => ID).join();
}

/**
 * No poll may run Nomad's scheduler, so it reads anew only when there is a reason.
 * @param {string} key
 * @returns {() => Promise<VolumeMap>}
 */
function closeUpReader(key) {
  const { namespace, node, name } = splitKey(key);
  // The plan chooses the node of a new host volume. The node's filter finds a volume that the servers have forgotten.
  const parameters = {
    namespace: namespace || "*",
    volume: name,
    exact: "true",
    node: namespace ? null : node,
    plan: "true",
  };
  /** @type {{ map: VolumeMap, nodes: string, expiry: number } | null} */
  let last = null;
  return async () => {
    const nodes = key.startsWith("host/") && !node ? await closedNodes() : "";
    if (last?.nodes !== nodes || last.expiry < Date.now()) {
      const map = await readMap(parameters);
      last = { map, nodes, expiry: map.Warnings.length ? Date.now() + WARNING_RETRY_MS : Infinity };
    }
    return last.map;
  };
}

/** @returns {void} */
function hidePanel() {
  if (!closeUp) return;
  dialog.close();
  byId("details-body").replaceChildren();
  focusRow(closeUp.key);
  closeUp.ending.abort();
  closeUp = null;
}

/**
 * @param {string} key Empty to close it.
 * @param {VolumeMap | null} map
 * @param {() => void} redraw Called when more is known.
 * @returns {void}
 */
export function drawPanel(key, map, redraw) {
  if (!key || !map) return hidePanel();
  const { name } = splitKey(key);
  const signature = JSON.stringify(map.Volumes.filter((row) => row.VolumeName === name));
  if (key !== closeUp?.key || signature !== closeUp.signature) {
    closeUp?.ending.abort();
    const ending = new AbortController();
    const feed = new Feed(closeUpReader(key), { shortestRest: PANEL_POLL_MS, onChange: redraw, signal: ending.signal });
    closeUp = { key, signature, feed, ending };
  }
  const { current, error } = closeUp.feed;
  const source = current && findRow(current.Volumes, key) ? current : map;
  const row = findRow(source.Volumes, key);
  const unread = current?.Warnings.find(({ Code }) => Code === "csi-details-unreadable")?.Message ?? "";
  const whenRead = row ? unread : "This volume is no longer on the map.";
  const whenUnread = error instanceof Error ? `Its details could not be read yet. ${error.message}` : "Loading…";
  const remark = current ? whenRead : whenUnread;
  byId("details-title").textContent = name;
  refill(byId("details-body"), [...(row ? describe(row, source) : []), element("p", { class: "quiet" }, remark)]);
  if (!dialog.open) dialog.showModal();
}

/**
 * @param {() => void} close
 * @returns {void}
 */
export function startPanel(close) {
  byId("close").addEventListener("click", close);
  // The address decides whether the panel is open, so Escape changes the address.
  dialog.addEventListener("keydown", (event) => event.key === "Escape" && (event.preventDefault(), close()));
  dialog.addEventListener("cancel", close);
  dialog.addEventListener("click", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (target === dialog && event.offsetX < 0) close();
    if (!target.matches(".copy") || !target.previousElementSibling) return;
    // The clipboard's own API is absent on plain HTTP.
    getSelection()?.selectAllChildren(target.previousElementSibling);
    const outcome = document.execCommand("copy") ? " Copied." : " Press Ctrl+C.";
    target.nextElementSibling?.replaceChildren(outcome);
  });
}
