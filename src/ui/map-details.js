// The panel for one volume.

import { MEANINGS, address, badge, element, readMap } from "./map-dom.js";

/** @typedef {import("./api").Row} Row */

/**
 * @param {string} text
 * @param {string} path
 * @returns {HTMLElement}
 */
const link = (text, path) => element("a", { href: address(path) }, text);

/**
 * @param {[string, Node | string | null][]} pairs Those without a value are left out.
 * @returns {HTMLElement}
 */
function facts(pairs) {
  const entries = pairs.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : []));
  return element("dl", {}, ...entries);
}

/**
 * @param {string} title
 * @param {HTMLElement[]} items
 * @param {string} whenEmpty
 * @returns {HTMLElement[]}
 */
function listing(title, items, whenEmpty) {
  const list = element("ul", {});
  items.forEach((item) => list.append(item));
  return [element("h3", {}, title), items.length ? list : element("p", { class: "quiet" }, whenEmpty)];
}

/**
 * @param {import("./api").User} user
 * @returns {HTMLElement}
 */
function userItem(user) {
  const mounts = user.Mounts.map(({ Task, Destination, ReadOnly }) =>
    element("small", {}, element("code", {}, Destination), ` in task ${Task}, ${ReadOnly ? "read-only" : "read-write"}`),
  );
  const about = ` ${user.ID.slice(0, 8)}, ${user.ClientStatus}, as ${user.Alias}`;
  return element("li", {}, link(user.Name, `/ui/allocations/${encodeURIComponent(user.ID)}`), about, ...mounts);
}

/**
 * @param {Row["WantedBy"][number]} want
 * @param {string} namespace `*` where the row doesn't tell the job's.
 * @returns {HTMLElement}
 */
function wantItem({ JobID, TaskGroup }, namespace) {
  const href =
    namespace === "*"
      ? address("/ui/jobs", { namespace, search: JobID })
      : address(`/ui/jobs/${encodeURIComponent(JobID)}@${encodeURIComponent(namespace)}`);
  return element("li", {}, element("a", { href }, JobID), `, group ${TaskGroup}`);
}

/**
 * The whole map leaves CSI details out, because each takes a request to Nomad.
 * @param {Row} row
 * @returns {Promise<HTMLElement>}
 */
async function csiFacts(row) {
  const map = await readMap({ namespace: row.Namespace, volume: row.VolumeID });
  const csi = map.Volumes.find((other) => other.Type === "csi" && other.VolumeID === row.VolumeID)?.CSI;
  if (!csi) throw new Error(map.Warnings.at(-1)?.Message ?? "The volume is gone.");
  const schedulable = csi.Schedulable ? "yes" : "no";
  return facts([["Plugin", csi.PluginID], ["External ID", csi.ExternalID], ["Schedulable", schedulable], ...Object.entries(csi.Context)]);
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {Row} row
 * @param {string} view The namespace that the page shows.
 * @returns {void}
 */
export function showDetails(dialog, row, view) {
  const close = element("button", {}, "Close");
  close.addEventListener("click", () => dialog.close());
  const hostKind = row.VolumeID ? "Dynamic host volume" : row.NodeID ? "Static host volume" : "Host volume";
  const nothing = row.Status === "unknown" ? "None that this token can see." : "None.";
  dialog.replaceChildren(
    element("div", { class: "title" }, element("h2", { id: "details-title" }, row.VolumeName), close),
    element("p", {}, badge(row.Status), ` ${MEANINGS[row.Status]}`),
    ...(row.Hint ? [element("p", { class: "notice warning" }, row.Hint)] : []),
    ...row.Problems.map(({ Code, Message }) => element("p", { class: "notice error" }, element("strong", {}, Code), Message)),
    facts([
      ["Type", row.Type === "csi" ? "CSI volume" : hostKind],
      ["Namespace", row.Namespace],
      ["ID", row.VolumeID],
      ["Node", row.NodeID && link(row.NodeID, `/ui/clients/${encodeURIComponent(row.NodeID)}`)],
      ["Page", row.UIPath && element("a", { href: row.UIPath }, "Open in Nomad")],
    ]),
    ...listing("Used by", row.Allocations.map(userItem), nothing),
    ...listing("Wanted by", row.WantedBy.map((want) => wantItem(want, row.Namespace ?? view)), nothing),
  );
  if (row.Type === "csi" && row.VolumeID) {
    const pending = element("p", { class: "quiet" }, "Loading…");
    dialog.append(element("h3", {}, "CSI details"), pending);
    csiFacts(row).then(
      (list) => pending.replaceWith(list),
      (error) => pending.replaceChildren(error.message),
    );
  }
  dialog.showModal();
}
