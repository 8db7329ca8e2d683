// The panel for one volume.

import { element } from "../shared/dom.js";
import { address, allocationPage, readMap, rowKey } from "../shared/nomad.js";
import { focusRow } from "./list.js";
import { HIDDEN_USER, MEANINGS, badge, byId, mayHaveHiddenUser, nodeLabel, notice, refill } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 */

const dialog = /** @type {HTMLDialogElement} */ (byId("details"));

/** @type {{ key: string, signature: string, row?: Row, failure?: string }} What the whole map leaves out, because it takes reads of its own. */
let closeUp = { key: "", signature: "" };

/** @type {(text: string, href: string) => HTMLElement} */
const link = (text, href) => element("a", { href }, text);

/** @type {(job: { JobID: string, Namespace: string, TaskGroup: string }) => HTMLElement} */
const jobItem = ({ JobID, Namespace, TaskGroup }) =>
  element("li", {}, link(JobID, address(`/ui/jobs/${encodeURIComponent(JobID)}@${encodeURIComponent(Namespace)}`)), `, group ${TaskGroup}, in ${Namespace}`);

/**
 * @param {[string, Node | string | null | undefined][]} pairs Those without a value are left out.
 * @returns {HTMLElement}
 */
function facts(pairs) {
  return element("dl", {}, ...pairs.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])));
}

/**
 * @param {string} title
 * @param {HTMLElement[]} items
 * @param {string} [whenEmpty] Without it, an empty listing is left out.
 * @returns {HTMLElement[]}
 */
function listing(title, items, whenEmpty) {
  const list = element("ul", {});
  items.forEach((item) => list.append(item));
  if (items.length) return [element("h3", {}, title), list];
  return whenEmpty ? [element("h3", {}, title), element("p", { class: "quiet" }, whenEmpty)] : [];
}

/**
 * @param {import("../api").User} user
 * @returns {HTMLElement}
 */
function userItem(user) {
  const mounts = user.Mounts.map(({ Task, Destination, ReadOnly }) =>
    element("small", {}, element("code", {}, Destination), ` in task ${Task}, ${ReadOnly ? "read-only" : "read-write"}`),
  );
  const text = ` ${user.ID.slice(0, 8)}, ${user.ClientStatus} on ${user.NodeName ?? user.NodeID.slice(0, 8)}, as ${user.Alias}`;
  return element("li", {}, link(user.Name, allocationPage(user.ID)), text, ...mounts);
}

/**
 * @param {Row} row
 * @param {VolumeMap} map
 * @returns {HTMLElement[]}
 */
function describe(row, map) {
  const hostKind = row.VolumeID || row.Problems.some(({ Code }) => Code === "forgotten") ? "Dynamic host volume" : row.NodeID ? "Static host volume" : "Host volume";
  const nothing = row.Status === "unknown" || mayHaveHiddenUser(row, map) ? "None that this token can see." : "None.";
  const last = row.LastUser ? [element("li", {}, link(row.LastUser.Name, allocationPage(row.LastUser.ID)), `, until ${new Date(row.LastUser.EndedAt).toLocaleString()}`)] : [];
  return [
    element("p", {}, badge(row.Status), ` ${MEANINGS[row.Status]} ${mayHaveHiddenUser(row, map) ? HIDDEN_USER : ""}`),
    ...row.Problems.map(({ Code, Message }) => notice("error", Code, Message)),
    ...(row.Hint ? [notice("warning", "Hint", row.Hint)] : []),
    ...(row.KeptBecause ? [notice("info", "Why it is kept", row.KeptBecause)] : []),
    facts([
      ["Type", row.Type === "csi" ? "CSI volume" : hostKind],
      ["Namespace", row.Namespace],
      ["ID", row.VolumeID],
      ["Name", row.Name],
      ["External ID", row.ExternalID],
      ["Node", row.NodeUIPath ? link(nodeLabel(row), row.NodeUIPath) : nodeLabel(row)],
      ["Host path", row.HostPath && element("code", {}, row.HostPath)],
      ["Capacity", row.CapacityBytes ? `${(row.CapacityBytes / 2 ** 30).toLocaleString(undefined, { maximumSignificantDigits: 4 })} GiB` : null],
      ["Made", row.CreatedAt && new Date(row.CreatedAt).toLocaleString()],
      ["Page", row.UIPath && link("Open in Nomad", row.UIPath)],
    ]),
    ...listing("Used by", row.Allocations.map(userItem), nothing),
    ...listing("Last used by", last),
    ...listing("Wanted by", row.WantedBy.map(jobItem), nothing),
    ...listing("Left by", row.LeftBy ? [jobItem(row.LeftBy)] : []),
    ...(row.CSI ? [element("h3", {}, "CSI details"), facts([["Plugin", row.CSI.PluginID], ["Schedulable", row.CSI.Schedulable ? "yes" : "no"], ...Object.entries(row.CSI.Context)])] : []),
    ...(row.Command ? [element("h3", {}, row.Status === "missing" ? "Create it" : "Remove it"), element("pre", {}, row.Command), element("button", { class: "copy" }, "Copy")] : []),
  ];
}

/**
 * @param {string} key Empty to close it.
 * @param {VolumeMap | null} map
 * @param {() => void} redraw Called when more is known.
 * @returns {void}
 */
export function drawPanel(key, map, redraw) {
  if (!key || !map) {
    if (!dialog.open) return;
    dialog.close();
    byId("details-body").replaceChildren();
    focusRow(closeUp.key);
    closeUp = { key: "", signature: "" };
    return;
  }
  const [, namespace, node, ...parts] = key.split("/");
  const [name, listed] = [parts.join("/"), map.Volumes.find((row) => rowKey(row) === key)];
  const signature = JSON.stringify([key, listed]);
  if (signature !== closeUp.signature) {
    const current = (closeUp = /** @type {typeof closeUp} */ ({ key, signature }));
    // The plan chooses the node of a new host volume. The node's filter finds a volume that the servers have forgotten.
    readMap({ namespace: namespace || "*", volume: name, exact: "true", node: namespace ? null : node, plan: "true" })
      .then(({ Volumes, Warnings }) => {
        current.row = Volumes.find((row) => rowKey(row) === key) ?? listed;
        current.failure = current.row ? Warnings.find(({ Code }) => Code === "csi-details-unreadable")?.Message : "This volume is no longer on the map.";
      })
      .catch((error) => (current.failure = `Its details could not be read: ${error.message}`))
      .then(redraw);
  }
  const row = closeUp.row ?? listed;
  const pending = closeUp.failure ?? (closeUp.row ? "" : "Loading…");
  byId("details-title").textContent = name;
  refill(byId("details-body"), [...(row ? describe(row, map) : []), element("p", { class: "quiet" }, pending)]);
  if (!dialog.open) dialog.showModal();
}

/**
 * @param {() => void} close
 * @returns {void}
 */
export function startPanel(close) {
  byId("close").addEventListener("click", close);
  // The address says whether it is open, so Escape goes that way too.
  dialog.addEventListener("keydown", (event) => event.key === "Escape" && (event.preventDefault(), close()));
  dialog.addEventListener("cancel", close);
  dialog.addEventListener("click", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    if (target === dialog && event.offsetX < 0) close();
    if (!target.matches(".copy") || !target.previousElementSibling) return;
    // The clipboard's own API is absent on plain HTTP.
    getSelection()?.selectAllChildren(target.previousElementSibling);
    target.after(element("span", { class: "quiet", role: "status" }, document.execCommand("copy") ? " Copied." : " Press Ctrl+C."));
  });
}
