// What a node's drain would strand: what the map knows by itself, and what Nomad's scheduler says when asked.

import { element } from "../shared/dom.js";
import { readMap } from "../shared/nomad.js";
import { byId, notice } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 * @typedef {{ kind: "info" | "warning" | "error", title: string, lines: string[], signature?: string }} DrainAnswer
 * Its signature is what the live map said of the node when the answer came.
 */

/** @type {Map<string, DrainAnswer>} By node. They are not kept current, because no poll may plan. */
let drainAnswers = new Map();

/** @returns {void} */
export function forgetDrainChecks() {
  drainAnswers = new Map();
}

/**
 * @param {VolumeMap} map
 * @param {string} node
 * @returns {DrainAnswer}
 */
function drainAnswer({ Volumes, Warnings, NamespacesMayBeHidden, Drain }, node) {
  const stranded = Drain?.Stranded.map(({ Message }) => Message) ?? [];
  const lacking = Warnings.map(({ Message }) => Message);
  if (NamespacesMayBeHidden) lacking.push("Namespaces may be hidden from this token, and their jobs were not checked.");
  const csiUsers = Volumes.filter((row) => row.Type === "csi").flatMap((row) =>
    row.Allocations.filter((user) => user.NodeID === node).map((user) => `${user.Name} (${row.VolumeName})`),
  );
  const lines = [...stranded, ...lacking, ...(csiUsers.length ? [`CSI users here: ${csiUsers.join(", ")}.`] : [])];
  const time = `Checked at ${new Date().toLocaleString()}`;
  if (stranded.length) return { kind: "error", title: `${time}: a drain would strand a job`, lines };
  if (!Drain?.Planned || lacking.length)
    return { kind: "warning", title: `${time}: it cannot be told whether a drain is safe`, lines };
  lines.unshift("Each job was judged alone, so together they may still not fit.");
  return { kind: "info", title: `${time}: Nomad's scheduler finds a place for each job with volumes here`, lines };
}

/**
 * @param {string} node
 * @param {Row[]} rows Its host volumes.
 * @returns {HTMLElement[]}
 */
export function drainControls(node, rows) {
  const victims = rows
    .filter((row) => row.DrainStrands)
    .flatMap((row) =>
      row.Allocations.length
        ? row.Allocations.map((user) => user.Name)
        : row.WantedBy.map((want) => `job ${want.JobID}`),
    );
  const known = victims.length
    ? [element("small", { class: "problem" }, `A drain would strand ${[...new Set(victims)].join(", ")}.`)]
    : [];
  const signature = JSON.stringify([victims, rows.map((row) => [row.VolumeName, row.Status])]);
  let answer = drainAnswers.get(node);
  if (answer && (answer.signature ??= signature) !== signature) {
    answer = {
      kind: "warning",
      title: "This node's volumes have changed since its check. Check again.",
      lines: [],
      signature,
    };
    drainAnswers.set(node, answer);
  }
  const items = answer?.lines.map((line) => element("li", {}, line)) ?? [];
  return [
    element("button", { "data-drain": node }, "Check a drain"),
    ...known,
    element(
      "div",
      { role: "status" },
      ...(answer ? [notice(answer.kind, answer.title, element("ul", {}, ...items))] : []),
    ),
  ];
}

/**
 * @param {() => void} redraw
 * @returns {void}
 */
export function startDrainChecks(redraw) {
  byId("volumes").addEventListener("click", async (event) => {
    const node = /** @type {HTMLElement} */ (event.target).dataset.drain;
    if (!node) return;
    // If the token changes meanwhile, the answer lands in the old collection and is never shown.
    const answers = drainAnswers;
    answers.set(node, { kind: "info", title: "Asking Nomad's scheduler…", lines: [] });
    redraw();
    try {
      answers.set(node, drainAnswer(await readMap({ drain: node, plan: "true" }), node));
    } catch (error) {
      answers.set(node, {
        kind: "warning",
        title: "The drain could not be checked",
        lines: [/** @type {Error} */ (error).message],
      });
    }
    redraw();
  });
}
