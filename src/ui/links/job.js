// A job's pages: what a group's volumes really are, and which volume keeps the job from being placed.

import { element } from "../shared/dom.js";
import { address, read, readMap, rowKey } from "../shared/nomad.js";
import { cells } from "./markup.js";
import { anchor, originalText, relabel } from "./patches.js";

/**
 * @typedef {import("../api").Row} Row
 * @typedef {import("../api").VolumeRequest} VolumeRequest
 * @typedef {import("./visit.js").Visit} Visit
 * @typedef {import("./visit.js").Plan} Plan
 */

/** These never stop a placement, or are not the volume's fault. */
const HARMLESS_TO_PLACEMENT = ["shared", "duplicate", "same-disk", "unplaced"];
const MAX_BLAMED = 5;

/**
 * After Back, the address changes before the page does. Its links tell which page is drawn.
 * @param {string} selector
 * @param {string} id
 * @param {string} namespace
 * @param {string} [group]
 * @returns {boolean}
 */
function isDrawn(selector, id, namespace, group) {
  return [...document.querySelectorAll(`${selector} a`)].some((link) => {
    const [, , area, job = "", rest] = /** @type {HTMLAnchorElement} */ (link).pathname.split("/").map(decodeURIComponent);
    return area === "jobs" && rest === group && [id, `${id}@${namespace}`].includes(job);
  });
}

/**
 * @param {number[]} indexes
 * @returns {string} Such as `0…2, 5`.
 */
function ranges(indexes) {
  const all = new Set(indexes);
  const sorted = [...all].sort((a, b) => a - b);
  const ends = sorted.filter((index) => !all.has(index + 1));
  return sorted.filter((index) => !all.has(index - 1)).map((start, run) => (start === ends[run] ? start : `${start}…${ends[run]}`)).join(", ");
}

/**
 * @param {Row[]} rows
 * @returns {string}
 */
function trouble(rows) {
  const missing = rows.filter((row) => row.Status === "missing").length;
  const codes = new Set(rows.flatMap((row) => row.Problems.map((problem) => problem.Code)));
  return [...(missing ? [`${missing} missing`] : []), ...codes].join(", ");
}

/**
 * @param {Visit} visit
 * @param {string} id
 * @param {string} namespace
 * @param {string} group
 * @returns {Plan}
 */
export function taskGroupPlan(visit, id, namespace, group) {
  /** @type {[string, VolumeRequest][]} */
  let requests = [];
  /** @type {Row[]} */
  let rows = [];
  visit.attempt(async () => {
    /** @type {import("../api").Job} */
    const job = await read(`/v1/job/${encodeURIComponent(id)}`, { namespace });
    requests = Object.entries(job.TaskGroups.find(({ Name }) => Name === group)?.Volumes ?? {});
  });
  visit.attempt(async () => {
    const { Volumes } = await readMap({ namespace, job: id });
    rows = Volumes.filter((row) => row.WantedBy.some((want) => want.JobID === id && want.Namespace === namespace && want.TaskGroup === group));
  });

  const map = address("/_enrich/", { namespace, job: id });
  return () => {
    if (!isDrawn(".breadcrumb", id, namespace, group)) return [];
    return cells("Volume Requirements", "Name", "Source").flatMap(([nameCell, sourceCell]) => {
      const name = originalText(nameCell);
      const request = requests.find(([alias, { Name }]) => [alias, Name].includes(name))?.[1];
      if (!request) return [];
      const { Type, Source, PerAlloc } = request;
      const own = rows.filter((row) => row.Type === Type && (PerAlloc ? row.Index !== null && row.Source === Source : row.VolumeName === Source));
      const source = PerAlloc ? `${Source}[${ranges(own.flatMap((row) => row.Index ?? [])) || "…"}]` : Source;
      // A row has a page only if this token could read that volume or its node.
      const href = (!PerAlloc && own.length === 1 && own[0].UIPath) || map;
      const isLinkedByNomad = Type === "csi" && !PerAlloc;
      return [...(isLinkedByNomad ? [] : relabel(nameCell, { name, href })), ...relabel(sourceCell, { name: source, note: trouble(own) })];
    });
  };
}

/**
 * @param {Row} row
 * @returns {string} Empty if it stands in nobody's way.
 */
function obstacle(row) {
  if (row.Status === "missing") return `It does not exist. ${row.Hint ?? ""}`;
  return row.Problems.filter(({ Code }) => !HARMLESS_TO_PLACEMENT.includes(Code)).map(({ Message }) => Message).join(" ");
}

/**
 * @param {Visit} visit
 * @param {string} id
 * @param {string} namespace
 * @returns {Plan}
 */
export function jobPlan(visit, id, namespace) {
  /** @type {Row[]} */
  let blamed = [];
  let lastIndex = 0;
  visit.repeat(async () => {
    /** @type {{ ModifyIndex: number, Summary: Record<string, { Queued: number }> }} */
    const { ModifyIndex, Summary } = await read(`/v1/job/${encodeURIComponent(id)}/summary`, { namespace });
    /** @type {(each: { JobID: string, Namespace: string }) => boolean} */
    const isOurs = (each) => each.JobID === id && each.Namespace === namespace;
    // The map costs more, so it is read only for a job that waits, and again only while it says something.
    if (!Object.values(Summary).some((group) => group.Queued)) {
      blamed = [];
    } else if (blamed.length || ModifyIndex !== lastIndex) {
      const { Volumes } = await readMap({ namespace, job: id });
      const awaited = Volumes.filter((row) => row.WantedBy.some((want) => isOurs(want) && Summary[want.TaskGroup]?.Queued));
      blamed = awaited.filter((row) => obstacle(row) && !(row.Index !== null && row.Allocations.some(isOurs)));
    }
    lastIndex = ModifyIndex;
  });

  const build = () => {
    const view = { namespace, job: id };
    const items = blamed.slice(0, MAX_BLAMED).map((row) => {
      return element("li", {}, anchor(row.VolumeName, address("/_enrich/", { ...view, open: rowKey(row) })), `: ${obstacle(row)}`);
    });
    if (blamed.length > MAX_BLAMED) items.push(element("li", {}, anchor(`${blamed.length - MAX_BLAMED} more`, address("/_enrich/", view))));
    const head = element("div", { class: "boxed-section-head" }, "A volume keeps this job from being placed");
    return element("div", { class: "boxed-section is-danger", role: "status" }, head, element("ul", { class: "boxed-section-body" }, ...items));
  };
  return () => {
    const host = document.querySelector(".tabs.is-subnav ~ section.section");
    if (!host || !blamed.length || !isDrawn(".tabs.is-subnav", id, namespace)) return [];
    return [{ host, key: JSON.stringify(blamed.map((row) => [rowKey(row), obstacle(row)])), build, isFirst: true }];
  };
}
