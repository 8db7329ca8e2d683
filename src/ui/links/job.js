// A job's page: which volume keeps the job from being placed.

import { element } from "../shared/dom.js";
import { mapPoller, read } from "../shared/nomad.js";
import { isWantedBy, jobMap, troublesOf } from "./job-rows.js";
import { isJobDrawn } from "./markup.js";
import { anchor } from "./patches.js";

/** @typedef {{ name: string, href: string, reason: string }} Obstacle */

/** These never stop a placement, or are not the volume's fault. It follows `stops_placement` in problems/problem.rs. */
const HARMLESS_TO_PLACEMENT = ["shared", "duplicate", "same-disk", "forgotten", "unplaced"];
const MAX_OBSTACLES = 5;

/**
 * @param {string} id
 * @param {string} namespace
 * @returns {Promise<string[]>} The names of the groups that wait to be placed.
 */
async function waitingGroups(id, namespace) {
  const path = `/v1/job/${encodeURIComponent(id)}`;
  /** @type {{ Summary: Record<string, { Queued: number, Starting: number, Running: number, Complete: number }> }} */
  const { Summary } = await read(`${path}/summary`, { namespace });
  const groups = Object.entries(Summary);
  const queued = groups.filter(([, { Queued }]) => Queued).map(([name]) => name);
  if (queued.length) return queued;

  // After a failed deployment, Nomad queues nothing more.
  /** @type {{ Status: string, TaskGroups: Record<string, { DesiredTotal: number, HealthyAllocs: number }> } | null} */
  const deployment = await read(`${path}/deployment`, { namespace });
  if (deployment?.Status === "failed") {
    const short = Object.entries(deployment.TaskGroups).filter(([, group]) => group.HealthyAllocs < group.DesiredTotal);
    return short.map(([name]) => name);
  }
  const absent = groups.filter(([, { Starting, Running }]) => !Starting && !Running);
  if (!absent.length) return [];

  // A system job queues nothing, so it waits if it runs nowhere.
  /** @type {import("../nomad").Job} */
  const { Type, Stop } = await read(path, { namespace });
  const waiting = absent.filter(([, { Complete }]) => Type === "system" || (Type === "sysbatch" && !Complete));
  return Stop ? [] : waiting.map(([name]) => name);
}

/**
 * @param {import("../api").Row} row
 * @param {import("../api").Group[]} groups Those of one job that wait.
 * @returns {Obstacle[]} One, or none.
 */
function obstaclesIn(row, groups) {
  const [{ JobID, Namespace }] = groups;
  const hasItsAllocation =
    row.Index !== null && row.Allocations.some((user) => user.JobID === JobID && user.Namespace === Namespace);
  const troubles = groups.filter((group) => isWantedBy(row, group)).flatMap((group) => troublesOf(row, group));
  const reasons = new Set(
    troubles.filter(({ Code }) => !HARMLESS_TO_PLACEMENT.includes(Code)).map(({ Message }) => Message),
  );
  if (hasItsAllocation || !reasons.size) return [];
  return [{ name: row.VolumeName, href: jobMap(JobID, Namespace, row), reason: [...reasons].join(" ") }];
}

/**
 * @param {Obstacle[]} obstacles
 * @param {string} mapHref
 * @returns {HTMLElement}
 */
function obstacleNote(obstacles, mapHref) {
  const items = obstacles
    .slice(0, MAX_OBSTACLES)
    .map(({ name, href, reason }) => element("li", {}, anchor(name, href), `: ${reason}`));
  if (obstacles.length > MAX_OBSTACLES)
    items.push(element("li", {}, anchor(`${obstacles.length - MAX_OBSTACLES} more`, mapHref)));
  const head = element("div", { class: "boxed-section-head" }, "A volume keeps this job from being placed");
  return element(
    "div",
    { class: "boxed-section is-danger", role: "status" },
    head,
    element("ul", { class: "boxed-section-body" }, ...items),
  );
}

/**
 * @param {import("./visit.js").Visit} visit
 * @param {string} id
 * @param {string} namespace
 * @returns {import("./visit.js").Plan}
 */
export function jobPlan(visit, id, namespace) {
  const poll = mapPoller({ namespace, job: id });
  const obstacles = visit.follow(async () => {
    const names = await waitingGroups(id, namespace);
    // The map costs more, so it is read only for a job that waits.
    if (!names.length) return [];
    const groups = names.map((TaskGroup) => ({ JobID: id, Namespace: namespace, TaskGroup }));
    return (await poll()).Volumes.flatMap((row) => obstaclesIn(row, groups));
  });

  return () => {
    const host = document.querySelector(".tabs.is-subnav ~ section.section");
    const known = obstacles.current;
    if (!host || !known?.length || !isJobDrawn(".tabs.is-subnav", id, namespace)) return [];
    return [
      { host, key: JSON.stringify(known), build: () => obstacleNote(known, jobMap(id, namespace)), isFirst: true },
    ];
  };
}
