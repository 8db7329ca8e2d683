// Draws the boxes: a strip for each indexed source, and a row for each other volume.

import { element } from "../shared/dom.js";
import { rowKey } from "../shared/nomad.js";
import { findRow } from "./search.js";
import { arrange, badge, byId, nodeLabel, refill } from "./widgets.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeMap} VolumeMap
 * @typedef {import("./lines.js").Line} Line
 *
 * @typedef {object} Drawing
 * @property {VolumeMap} map
 * @property {(row: Row) => boolean} isShown
 * @property {(line: Line) => boolean} isWhole No filter of the proxy's has left any of its indexes out.
 * @property {boolean} showsEmptyBoxes
 */

/** @type {Record<string, string>} The panel has each problem's own message. */
const PROBLEMS = {
  "node-down": "the node is down or gone",
  "node-draining": "the node is draining",
  "node-ineligible": "the node takes no new work",
  "plugin-unhealthy": "the plugin is not healthy",
  "stale-claim": "a claim was never released",
  duplicate: "the same name is on several nodes",
  shared: "another job or group wants it too",
  "mode-mismatch": "a job asks for modes that it cannot get",
  held: "an allocation waits for the only writer",
  "same-disk": "another volume has the same storage",
  forgotten: "only the node still knows it",
  unplaced: "Nomad cannot place a job that needs it",
  "not-ready": "it is not ready",
  "deployment-failed": "the job's deployment has failed",
};

/** @type {Map<string, { signature: string, node: HTMLElement }>} */
let drawnLines = new Map();
/** @type {Map<string, HTMLElement>} */
let drawnBoxes = new Map();
/** @type {Row[]} */
let drawnRows = [];

/**
 * @param {Line} line
 * @param {Drawing} drawing
 * @returns {HTMLElement}
 */
function strip(line, { isShown, isWhole }) {
  const list = element("div", { class: "strip", role: "toolbar", "aria-label": `Indexes of ${line.rows[0].Source}` });
  const showsGaps = isWhole(line) && line.rows.every(isShown);
  let next = 0;
  for (const [position, row] of line.rows.entries()) {
    if (!isShown(row)) continue;
    const index = row.Index ?? 0;
    if (showsGaps && index > next) {
      list.append(
        element(
          "span",
          { class: "cell gap" },
          element("b", {}, index - next > 1 ? `[${next}–${index - 1}]` : `[${next}]`),
          "none",
        ),
      );
    }
    next = index + 1;
    const hasTwin = [line.rows[position - 1], line.rows[position + 1]].some((other) => other?.Index === index);
    const status = row.Status + (hasTwin && row.NodeID ? ` on ${nodeLabel(row)}` : "");
    const codes = row.Problems.map(({ Code }) => Code);
    const attributes = {
      class: `cell ${row.Status}${codes.length ? " troubled" : ""}`,
      "aria-label": [`${row.VolumeName} ${status}`, ...codes].join(", "),
      "data-key": rowKey(row),
      tabindex: "-1",
    };
    list.append(
      element(
        "button",
        attributes,
        element("b", {}, `[${index}]`),
        status,
        ...codes.map((code) => element("small", { class: "problem" }, code)),
      ),
    );
  }
  list.querySelector("button")?.setAttribute("tabindex", "0");
  return list;
}

/**
 * @param {Line} line
 * @returns {string}
 */
function about({ rows, isStrip }) {
  const [first] = rows;
  const jobs = [...new Set(rows.flatMap((row) => [...row.WantedBy, ...row.Allocations].map((each) => each.JobID)))];
  const owners = [...new Set(rows.flatMap((row) => (row.LeftBy ? `left by ${row.LeftBy.JobID}` : [])))];
  const whose = (jobs.length ? jobs : owners).join(", ") || (first.Doubt ? "no job that is known" : "no job");
  return [
    first.Type === "csi" ? "CSI" : "host",
    ...(!isStrip && first.NodeID ? [`node ${nodeLabel(first)}`] : []),
    whose,
  ].join(" · ");
}

/**
 * @param {Line} line
 * @param {Drawing} drawing
 * @returns {HTMLElement}
 */
function lineItem(line, drawing) {
  const [[first], shown] = [line.rows, line.rows.filter(drawing.isShown)];
  const name = line.isStrip
    ? element("strong", {}, first.Source)
    : element("button", { class: "link", "data-key": rowKey(first) }, first.VolumeName);
  const body = element("div", {}, line.isStrip ? strip(line, drawing) : badge(first.Status));
  const codes = new Set(shown.flatMap((row) => row.Problems.map(({ Code }) => Code)));
  body.append(
    ...[...codes].map((code) =>
      element("small", { class: "problem" }, PROBLEMS[code] ? `${code}: ${PROBLEMS[code]}` : code),
    ),
  );

  return element(
    "li",
    { class: "line" },
    element("div", { class: "name" }, name, element("small", {}, about(line))),
    body,
  );
}

/**
 * Draws only the lines that have changed, since thousands are slow to draw.
 * @param {import("./lines.js").Box[]} boxes
 * @param {Drawing} drawing
 * @returns {void}
 */
export function drawBoxes(boxes, drawing) {
  const focused = byId("volumes").querySelector(":focus")?.getAttribute("data-key");
  const [oldLines, oldBoxes] = [drawnLines, drawnBoxes];
  [drawnLines, drawnBoxes] = [new Map(), new Map()];
  drawnRows = drawing.map.Volumes;

  for (const { key, title, controls = [], lines } of boxes) {
    const items = lines
      .filter((line) => line.rows.some(drawing.isShown))
      .map((line) => {
        const signature = JSON.stringify([line.rows, line.rows.map(drawing.isShown), drawing.isWhole(line)]);
        const old = oldLines.get(line.key);
        const node = old?.signature === signature ? old.node : lineItem(line, drawing);
        drawnLines.set(line.key, { signature, node });
        return node;
      });
    if (!items.length && !drawing.showsEmptyBoxes) continue;
    const box =
      oldBoxes.get(key) ?? element("section", { class: "box" }, element("div", { class: "head" }), element("ul", {}));
    refill(box.children[0], [element("h2", {}, title), ...controls]);
    arrange(box.children[1], items);
    drawnBoxes.set(key, box);
  }
  arrange(byId("volumes"), [...drawnBoxes.values()]);
  if (focused) focusRow(focused);
}

/** @returns {void} */
export function clearBoxes() {
  [drawnLines, drawnBoxes] = [new Map(), new Map()];
  drawnRows = [];
  byId("volumes").replaceChildren();
}

/**
 * The list itself takes the focus for a row that has gone.
 * @param {string} key
 * @returns {void}
 */
export function focusRow(key) {
  const row = findRow(drawnRows, key);
  /** @type {HTMLElement | null} */
  const button = byId("volumes").querySelector(`[data-key="${CSS.escape(row ? rowKey(row) : key)}"]`);
  (button ?? byId("volumes")).focus({ preventScroll: true });
}

/**
 * A strip is one tab stop, with the arrow keys inside.
 * @param {(key: string) => void} open
 * @returns {void}
 */
export function startList(open) {
  /** @type {(event: Event) => HTMLElement | null} */
  const buttonOf = (event) => /** @type {Element} */ (event.target).closest("[data-key]");
  /** @type {(button: HTMLElement | null) => HTMLElement[]} */
  const siblingsOf = (button) => [...(button?.closest(".strip")?.querySelectorAll("button") ?? [])];
  const list = byId("volumes");
  list.addEventListener("click", (event) => {
    const key = buttonOf(event)?.dataset.key;
    if (key) open(key);
  });
  list.addEventListener("focusin", (event) =>
    siblingsOf(buttonOf(event)).forEach((cell) => (cell.tabIndex = cell === event.target ? 0 : -1)),
  );
  list.addEventListener("keydown", (event) => {
    const cells = siblingsOf(buttonOf(event));
    const at = cells.findIndex((cell) => cell === event.target);
    const target =
      cells[
        { ArrowLeft: at - 1, ArrowUp: at - 1, ArrowRight: at + 1, ArrowDown: at + 1, Home: 0, End: cells.length - 1 }[
          event.key
        ] ?? -1
      ];
    if (!target || event.altKey) return;
    event.preventDefault();
    target.focus();
  });
}
