// The panel for one volume.

import { element } from "../shared/dom.js";
import { readMap } from "../shared/nomad.js";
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
 * @property {VolumeMap} [map]
 * @property {string} [failure]
 */

const dialog = /** @type {HTMLDialogElement} */ (byId("details"));

/** @type {CloseUp} */
let closeUp = { key: "", signature: "" };

/**
 * @param {CloseUp} wanted
 * @returns {Promise<void>}
 */
async function readCloseUp(wanted) {
  const { namespace, node, name } = splitKey(wanted.key);
  try {
    // The plan chooses the node of a new host volume. The node's filter finds a volume that the servers have forgotten.
    wanted.map = await readMap({
      namespace: namespace || "*",
      volume: name,
      exact: "true",
      node: namespace ? null : node,
      plan: "true",
    });
    wanted.failure = wanted.map.Warnings.find(({ Code }) => Code === "csi-details-unreadable")?.Message;
  } catch (error) {
    wanted.failure = `Its details could not be read: ${/** @type {Error} */ (error).message}`;
  }
}

/** @returns {void} */
function hidePanel() {
  if (!dialog.open) return;
  dialog.close();
  byId("details-body").replaceChildren();
  focusRow(closeUp.key);
  closeUp = { key: "", signature: "" };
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
  if (key !== closeUp.key || signature !== closeUp.signature) {
    closeUp = { key, signature };
    readCloseUp(closeUp).then(redraw);
  }
  const source = closeUp.map && findRow(closeUp.map.Volumes, key) ? closeUp.map : map;
  const row = findRow(source.Volumes, key);
  const whenRead = row ? "" : "This volume is no longer on the map.";
  const remark = closeUp.failure ?? (closeUp.map ? whenRead : "Loading…");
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
    target.after(
      element("span", { class: "quiet", role: "status" }, document.execCommand("copy") ? " Copied." : " Press Ctrl+C."),
    );
  });
}
