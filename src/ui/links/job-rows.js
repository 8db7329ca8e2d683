// What a row of the map means to one group of a job.

import { address, rowKey } from "../shared/nomad.js";

/**
 * @typedef {import("../api").Group} Group
 * @typedef {import("../api").Row} Row
 */

/** @type {(one: Group, other: Group) => boolean} */
const isSameGroup = (one, other) =>
  one.JobID === other.JobID && one.Namespace === other.Namespace && one.TaskGroup === other.TaskGroup;

/** @type {(row: Row, group: Group) => boolean} */
export const isWantedBy = (row, group) => row.WantedBy.some((want) => isSameGroup(want, group));

/**
 * @param {Row} row
 * @param {Group} group
 * @returns {{ Code: string, Message: string }[]} Its problems that concern this group. Being missing is one.
 */
export function troublesOf(row, group) {
  const own = row.Problems.filter((problem) => !problem.Group || isSameGroup(problem.Group, group));
  const absence = { Code: "missing", Message: `It does not exist. ${row.Hint ?? ""}`.trim() };
  return row.Status === "missing" ? [absence, ...own] : own;
}

/** @type {(id: string, namespace: string, row?: Row) => string} The job's map, with this row's panel open. */
export const jobMap = (id, namespace, row) =>
  address("/_enrich/", { namespace, job: id, open: row ? rowKey(row) : null });
